//! Reduction operations: the predefined ones, and the program's. All work on packed elements.

use std::ffi::{c_int, c_void};
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use mpi_datatype::{Datatype, Scratch};
use mpi_runtime::{Element, Operation, Reduction, Region};

use super::datatype::predefined::Arithmetic;
use super::datatype::{Pinned, Type};
use crate::abi::*;
use crate::arg::{Arg, Int, Out};
use crate::callback;
use crate::directory::Directory;
use crate::error::Result;
use crate::sync::lock;

pub(crate) type Op = Arg<MPI_Op>;
/// Sets each `right[i] = left[i] · right[i]`.
pub(crate) type Function = Arc<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;
type Callback<N> = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut N, *mut MPI_Datatype);

/// Calls the program on so many items of a datatype, at two addresses.
type Call = dyn Fn(*const u8, *mut u8, usize, MPI_Datatype) + Send + Sync;

#[derive(Clone)]
pub(crate) struct UserOp {
    call: Arc<Call>,
    commutative: bool,
}

pub(crate) static OPS: Directory<MPI_Op, UserOp> = Directory::new();

/// An operation on one datatype.
pub(crate) enum Operator {
    Native(Reduction<'static>),
    Foreign {
        function: Function,
        size: usize,
        commutative: bool,
    },
}

#[inline]
pub(crate) fn predefined(op: MPI_Op) -> Option<Operation> {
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

/// The kernel of a predefined operation on a plain type that Rust has.
#[inline]
pub(crate) fn native(op: MPI_Op, datatype: MPI_Datatype) -> Option<Reduction<'static>> {
    let Arithmetic::Native(element) = Type::new("datatype", datatype).plain()?.arithmetic else {
        return None;
    };
    Reduction::builtin(element, predefined(op)?).ok()
}

impl Operator {
    #[inline]
    pub(crate) fn new(op: Op, datatype: Type) -> Result<Self> {
        match native(op.value, datatype.value) {
            Some(reduction) => Ok(Self::Native(reduction)),
            None => Self::uncommon(op, datatype),
        }
    }

    fn uncommon(op: Op, datatype: Type) -> Result<Self> {
        let (layout, element) = (datatype.layout()?, datatype.element()?);
        let name = element.map_or("a mixture of datatypes", |element| element.name);
        if matches!(op.value, MPI_REPLACE | MPI_NO_OP) {
            return Err(op.error(MPI_ERR_OP, format_args!("cannot reduce {name}")));
        }
        let Some(operation) = predefined(op.value) else {
            let UserOp { call, commutative } = OPS.with(op, UserOp::clone)?;
            let size = layout.size().max(1);
            let function = user_function(call, Pinned::new(datatype)?, layout)?;
            return Ok(Self::Foreign {
                function,
                size,
                commutative,
            });
        };
        let native = |element| {
            Reduction::builtin(element, operation)
                .ok()
                .map(Self::Native)
        };
        let found = element.and_then(|element| {
            match (wide_kernels(element.handle), element.arithmetic, operation) {
                (Some(kernels), ..) => kernels[operation as usize].map(|kernel| Self::Foreign {
                    // SAFETY: the operands are equally many whole elements.
                    function: Arc::new(move |left, right| unsafe {
                        kernel(left.as_ptr(), right.as_mut_ptr(), left.len())
                    }),
                    size: element.size(),
                    commutative: true,
                }),
                (_, Arithmetic::Native(element), _) => native(element),
                (_, Arithmetic::Bits, Operation::BitAnd | Operation::BitOr | Operation::BitXor) => {
                    native(Element::U8)
                }
                (
                    _,
                    Arithmetic::Logical(element),
                    Operation::LogicalAnd | Operation::LogicalOr | Operation::LogicalXor,
                ) => native(element),
                _ => None,
            }
        });
        found.ok_or_else(|| {
            op.error(
                MPI_ERR_OP,
                format_args!("is {operation}, which is not defined on {name}"),
            )
        })
    }

    #[inline]
    pub(crate) fn reduction(&self) -> Reduction<'_> {
        match self {
            Self::Native(reduction) => *reduction,
            Self::Foreign {
                function,
                size,
                commutative,
            } => Reduction::user(*size, *commutative, &**function),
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

type Kernels = [Option<unsafe extern "C" fn(*const u8, *mut u8, usize)>; Operation::ALL.len()];

macro_rules! wide_kernels {
    ($($table:ident: $($handle:ident)|+,)+) => {
        /// The kernels in `wide.c`, by operation, if the datatype's are there.
        fn wide_kernels(datatype: MPI_Datatype) -> Option<&'static Kernels> {
            unsafe extern "C" {
                $(safe static $table: Kernels;)+
            }
            match datatype {
                $($($handle)|+ => Some(&$table),)+
                _ => None,
            }
        }
    };
}

wide_kernels! {
    tenon_extended: MPI_LONG_DOUBLE,
    tenon_extended_complex: MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX,
    tenon_quad: MPI_REAL16,
    tenon_quad_complex: MPI_COMPLEX32,
    tenon_half: MPI_REAL2,
    tenon_half_complex: MPI_COMPLEX4,
    tenon_integer16: MPI_INTEGER16,
    tenon_logical16: MPI_LOGICAL16,
    tenon_short_int: MPI_SHORT_INT,
    tenon_long_int: MPI_LONG_INT,
    tenon_double_int: MPI_DOUBLE_INT,
    tenon_extended_int: MPI_LONG_DOUBLE_INT,
}

/// The program's operation on packed items, which it must see in the `layout` of the handle.
fn user_function(call: Arc<Call>, pinned: Pinned, layout: Datatype) -> Result<Function> {
    /// About how many bytes are laid out at a time, which keeps them in the cache.
    const BATCH: usize = 64 << 10;
    /// Up to this extent, a struct may be longer than its datatype says, as when that is not resized.
    const SMALL: usize = 4 << 10;

    let (size, stride) = (layout.size().max(1), layout.extent().unsigned_abs());
    if layout.is_contiguous(2) {
        // A callback's count may be an `int`.
        let (most, start) = (
            size.saturating_mul(c_int::MAX as usize),
            layout.true_lower_bound().wrapping_neg(),
        );
        return Ok(Arc::new(move |left, right| {
            for (left, right) in left.chunks(most).zip(right.chunks_mut(most)) {
                call(
                    left.as_ptr().wrapping_offset(start),
                    right.as_mut_ptr().wrapping_offset(start),
                    left.len() / size,
                    pinned.handle(),
                );
            }
        }));
    }
    let items = (BATCH / stride.max(size)).max(1);
    let span = layout.span(items)?;
    // A callback may copy whole structs, and what the datatype leaves out may lie on either side.
    let left_out = stride.saturating_sub(layout.true_extent());
    let margin = left_out.max(stride.min(SMALL));
    // A multiple of the copies' alignment, so that fields are as aligned as in the program's buffer.
    let first = span.start.saturating_sub_unsigned(margin) & !(Scratch::ALIGN as isize - 1);
    let bytes = span.end.abs_diff(first).saturating_add(margin);
    let copies = Mutex::new([Scratch::new(bytes)?, Scratch::new(bytes)?]);
    Ok(Arc::new(move |left, right| {
        let mut copies = lock(&copies);
        let bases = copies.each_mut().map(|copy| {
            let start = copy.bytes().cast::<u8>().as_ptr();
            start.wrapping_offset(first.wrapping_neg())
        });
        for (left, right) in left
            .chunks(items * size)
            .zip(right.chunks_mut(items * size))
        {
            let count = left.len() / size;
            let laid_out =
                bases.map(|base| Region::new(base, count, &layout).expect("at most `items`"));
            // SAFETY: each copy spans that many items, and the lock makes them ours.
            unsafe {
                laid_out[0].unpack(0, left);
                laid_out[1].unpack(0, right);
                call(bases[0], bases[1], count, pinned.handle());
                laid_out[1].pack(0, right);
            }
        }
    }))
}

pub(crate) fn create<N: From<c_int> + 'static>(
    callback: Arg<Option<Callback<N>>>,
    commutative: Int,
    op: Out<MPI_Op>,
) -> Result {
    let callback = callback.callback()?;
    let call = move |left: *const u8, right: *mut u8, count: usize, mut datatype: MPI_Datatype| {
        let mut count = N::from(count as c_int);
        // SAFETY: the program gave us this function to be called so, and it only reads `left`.
        let called = callback::catch(|| unsafe {
            callback(
                left.cast_mut().cast(),
                right.cast(),
                &mut count,
                &mut datatype,
            )
        });
        // Unwinding is how a reduction tells the runtime that it has no result.
        called.unwrap_or_else(|exception| resume_unwind(Box::new(exception)));
    };
    op.put(OPS.insert(|_| UserOp {
        call: Arc::new(call),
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
