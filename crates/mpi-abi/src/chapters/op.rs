//! Reduction operations: the predefined ones, and the program's.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use mpi_facade::raw::{Element, Operation, Reduction};

use super::datatype::{Arithmetic, Datatype, Type};
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::error::Result;
use crate::handles::Handles;

pub(crate) type Op = Arg<MPI_Op>;
/// Sets each `right[i] = left[i] · right[i]`.
pub(crate) type Function = Arc<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;
type Callback<N> = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut N, *mut MPI_Datatype);

#[derive(Clone)]
pub(crate) struct UserOp {
    /// Makes the function for a datatype and its extent.
    for_type: Arc<dyn Fn(MPI_Datatype, usize) -> Function + Send + Sync>,
    commutative: bool,
}

pub(crate) static OPS: Handles<MPI_Op, UserOp> = Handles::new();

/// An operation on one datatype.
pub(crate) enum Operator {
    Native(Reduction<'static>),
    Foreign {
        function: Function,
        extent: usize,
        commutative: bool,
    },
}

#[inline(always)]
fn predefined(op: MPI_Op) -> Option<Operation> {
    Some(match op {
        MPI_MAX => Operation::Max,
        MPI_MIN => Operation::Min,
        MPI_SUM => Operation::Sum,
        MPI_PROD => Operation::Product,
        MPI_LAND => Operation::LogicalAnd,
        MPI_BAND => Operation::BitAnd,
        MPI_LOR => Operation::LogicalOr,
        MPI_BOR => Operation::BitOr,
        MPI_LXOR => Operation::LogicalXor,
        MPI_BXOR => Operation::BitXor,
        MPI_MINLOC => Operation::MinLoc,
        MPI_MAXLOC => Operation::MaxLoc,
        _ => return None,
    })
}

impl Operator {
    #[inline(always)]
    pub(crate) fn new(op: Op, datatype: Type) -> Result<Self> {
        let found = datatype.get()?;
        if let (Some(operation), Arithmetic::Native(element)) =
            (predefined(op.value), found.arithmetic)
            && let Ok(reduction) = Reduction::builtin(element, operation)
        {
            return Ok(Self::Native(reduction));
        }
        Self::uncommon(op, datatype.value, found)
    }

    fn uncommon(op: Op, handle: MPI_Datatype, datatype: &Datatype) -> Result<Self> {
        let (extent, name) = (datatype.extent(), datatype.name);
        if matches!(op.value, MPI_REPLACE | MPI_NO_OP) || extent == 0 {
            return Err(op.error(MPI_ERR_OP, format_args!("cannot reduce {name}")));
        }
        let Some(operation) = predefined(op.value) else {
            let UserOp {
                for_type,
                commutative,
            } = OPS.get(op)?;
            return Ok(Self::Foreign {
                function: for_type(handle, extent),
                extent,
                commutative,
            });
        };
        let native = |element| {
            Reduction::builtin(element, operation)
                .ok()
                .map(Self::Native)
        };
        let found = match (datatype.arithmetic, operation) {
            (Arithmetic::Bits, Operation::BitAnd | Operation::BitOr | Operation::BitXor) => {
                native(Element::U8)
            }
            (
                Arithmetic::Logical(element),
                Operation::LogicalAnd | Operation::LogicalOr | Operation::LogicalXor,
            ) => native(element),
            (arithmetic, _) => wide_kernel(arithmetic, operation).map(|kernel| Self::Foreign {
                // SAFETY: the operands are equally many whole elements.
                function: Arc::new(move |left, right| unsafe {
                    kernel(left.as_ptr(), right.as_mut_ptr(), left.len())
                }),
                extent,
                commutative: true,
            }),
        };
        found.ok_or_else(|| {
            op.error(
                MPI_ERR_OP,
                format_args!("is {operation}, which is not defined on {name}"),
            )
        })
    }

    #[inline(always)]
    pub(crate) fn reduction(&self) -> Reduction<'_> {
        match self {
            Self::Native(reduction) => *reduction,
            Self::Foreign {
                function,
                extent,
                commutative,
            } => Reduction::user(*extent, *commutative, &**function),
        }
    }

    /// What must live for as long as the reduction is in use.
    pub(crate) fn function(&self) -> Option<Function> {
        match self {
            Self::Native(_) => None,
            Self::Foreign { function, .. } => Some(function.clone()),
        }
    }
}

macro_rules! wide_kernels {
    ($($arithmetic:ident $operation:ident => $kernel:ident,)+) => {
        /// The kernel in `wide.c`, if there is one.
        fn wide_kernel(arithmetic: Arithmetic, operation: Operation) -> Option<unsafe extern "C" fn(*const u8, *mut u8, usize)> {
            unsafe extern "C" {
                $(fn $kernel(left: *const u8, right: *mut u8, bytes: usize);)+
            }
            match (arithmetic, operation) {
                $((Arithmetic::$arithmetic, Operation::$operation) => Some($kernel),)+
                _ => None,
            }
        }
    };
}

wide_kernels! {
    LongDouble Sum => tenon_real_sum,
    LongDouble Product => tenon_real_product,
    LongDouble Min => tenon_real_min,
    LongDouble Max => tenon_real_max,
    LongDoubleComplex Sum => tenon_complex_sum,
    LongDoubleComplex Product => tenon_complex_product,
    LongDoubleInt MinLoc => tenon_pair_min,
    LongDoubleInt MaxLoc => tenon_pair_max,
}

pub(crate) fn create<N: From<c_int> + 'static>(
    callback: Arg<Option<Callback<N>>>,
    commutative: Int,
    op: Out<MPI_Op>,
) -> Result {
    let callback = callback.callback()?;
    let for_type = move |datatype: MPI_Datatype, extent: usize| -> Function {
        // A callback's count may be an `int`.
        let most = c_int::MAX as usize * extent;
        Arc::new(move |left, right| {
            for (left, right) in left.chunks(most).zip(right.chunks_mut(most)) {
                let (mut count, mut datatype) = (N::from((left.len() / extent) as c_int), datatype);
                // SAFETY: the program gave us this function to be called so, and it only reads `left`.
                unsafe {
                    callback(
                        left.as_ptr().cast_mut().cast(),
                        right.as_mut_ptr().cast(),
                        &mut count,
                        &mut datatype,
                    )
                }
            }
        })
    };
    op.put(OPS.insert(UserOp {
        for_type: Arc::new(for_type),
        commutative: commutative.value != 0,
    })?)
}

pub(crate) fn free(op: Out<MPI_Op>) -> Result {
    OPS.remove(op.get())?;
    op.put(MPI_OP_NULL)
}

pub(crate) fn commutative(op: Op, flag: Out<c_int>) -> Result {
    flag.put(match op.value {
        MPI_REPLACE | MPI_NO_OP => false,
        _ => predefined(op.value).is_some() || OPS.get(op)?.commutative,
    })
}
