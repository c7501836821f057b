//! The operations of accumulates, in a form that a target can be told.

use mpi_datatype::Basic;
use mpi_runtime::window as rma;
use mpi_runtime::{Operation, Reduction};

use crate::abi::*;
use crate::api::datatype::Type;
use crate::api::datatype::predefined::{Arithmetic, Predefined};
use crate::api::op::{self, Op, Operator};
use crate::arg::{Arg, Count};
use crate::error::Result;

/// The reductions that an accumulate may use. The number of a foreign operation is a place here,
/// above the 8 bits of a predefined datatype's slot.
const REDUCTIONS: [MPI_Op; Operation::ALL.len()] = [
    MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR,
    MPI_MINLOC, MPI_MAXLOC,
];

/// `op` on a type without padding, if it is defined there and the window needs no help with it.
#[inline(always)]
pub(super) fn native(op: MPI_Op, element: &Predefined) -> Option<rma::Op> {
    let builtin = |operation| match element.arithmetic {
        Arithmetic::Native(element) if Reduction::builtin(element, operation).is_ok() => {
            Some(rma::Op::Builtin(element, operation))
        }
        _ => None,
    };
    match op {
        MPI_SUM => builtin(Operation::Sum),
        MPI_REPLACE => Some(rma::Op::Replace),
        MPI_NO_OP => Some(rma::Op::Keep),
        _ => builtin(op::predefined(op)?),
    }
}

/// `op` on the elements of `count` items of `datatype`.
pub(super) fn find(op: Op, count: Count, datatype: Type) -> Result<rma::Op> {
    let index = match (
        op.value,
        REDUCTIONS.iter().position(|&known| known == op.value),
    ) {
        (MPI_REPLACE, _) => return Ok(rma::Op::Replace),
        (MPI_NO_OP, _) => return Ok(rma::Op::Keep),
        (_, Some(index)) => index,
        (_, None) => return Err(op.error(MPI_ERR_OP, "is not a predefined operation")),
    };
    // Programs pass any datatype with no data.
    if datatype.packed_len(count)? == 0 {
        return Ok(rma::Op::Replace);
    }
    let mixed = || datatype.error(MPI_ERR_TYPE, "is made of more than one predefined datatype");
    let element = datatype.element()?.ok_or_else(mixed)?;
    match native(op.value, element).filter(|_| element.size() == element.extent()) {
        Some(found) => Ok(found),
        None => Operator::new(op, datatype.with(element.handle))
            .map(|_| rma::Op::Foreign((index << 8 | element.handle.slot()) as u16)),
    }
}

/// Carries out a foreign operation.
pub(super) fn apply(number: u16, origin: &[u8], target: &mut [u8]) {
    let operator = || {
        let op = Arg::new("op", *REDUCTIONS.get(usize::from(number >> 8))?);
        let element = Predefined::of(Basic {
            id: number & 0xff,
            size: 0,
        });
        let operator = Operator::new(op, op.with(element.handle)).ok();
        operator.filter(|_| origin.len().is_multiple_of(element.size()))
    };
    // The origin has checked it.
    if let Some(operator) = operator() {
        operator.reduction().apply(origin, target);
    }
}
