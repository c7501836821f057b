//! What an access does to the target's memory.

use collectives::{Element, Operation, Reduction};

/// How an accumulate combines the origin's data with the target's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Leaves the target's.
    Keep,
    /// Stores the origin's.
    Replace,
    /// A built-in operation.
    Builtin(Element, Operation),
    /// The operation that [`define_foreign`](crate::Windows::define_foreign)'s function knows by this number.
    Foreign(u16),
}

/// Called as `function(number, origin, target)` on equally many bytes at any alignment, to combine
/// `origin` into `target`. The size of an element must divide [`WHOLE`].
pub type Foreign = fn(u16, &[u8], &mut [u8]);

/// Accesses are cut only at multiples of this many bytes, which the size of an element must divide.
pub const WHOLE: usize = 960;

/// What an access does. All but the first two are atomic, and keep their order from one origin to
/// one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Writes.
    Put,
    /// Reads.
    Get,
    /// Combines.
    Accumulate(Op),
    /// Reads, and then combines.
    Fetch(Op),
    /// Reads one element, and replaces it if it equals another.
    CompareSwap,
}

/// The sum of one element, which is what most accumulates are. A kernel's call would cost as much as
/// all the rest of such an access.
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    U32,
    U64,
    F64,
}

impl Op {
    /// What it counts on `len` bytes, if it is such a sum.
    #[inline]
    pub(crate) fn counter(self, len: usize) -> Option<Counter> {
        use Element::{F64, I32, I64, U32, U64};
        match (self, len) {
            (Self::Builtin(I64 | U64, Operation::Sum), 8) => Some(Counter::U64),
            (Self::Builtin(I32 | U32, Operation::Sum), 4) => Some(Counter::U32),
            (Self::Builtin(F64, Operation::Sum), 8) => Some(Counter::F64),
            _ => None,
        }
    }
}

impl Action {
    #[inline]
    pub(crate) fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }

    #[inline]
    pub(crate) fn reads(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        self.operands() > 0
    }

    #[inline]
    pub(crate) fn is_foreign(self) -> bool {
        matches!(
            self,
            Self::Accumulate(Op::Foreign(_)) | Self::Fetch(Op::Foreign(_))
        )
    }

    /// How many bytes go to the target for each that is accessed.
    #[inline]
    pub(crate) fn operands(self) -> usize {
        match self {
            Self::Get | Self::Accumulate(Op::Keep) | Self::Fetch(Op::Keep) => 0,
            Self::CompareSwap => 2,
            _ => 1,
        }
    }

    /// Whether it is defined on `len` bytes.
    #[inline(always)]
    pub(crate) fn accepts(self, len: usize) -> bool {
        match self {
            Self::Accumulate(op) | Self::Fetch(op) if op.counter(len).is_some() => true,
            Self::Accumulate(Op::Builtin(element, operation))
            | Self::Fetch(Op::Builtin(element, operation)) => {
                Reduction::builtin(element, operation).is_ok() && len.is_multiple_of(element.size())
            }
            Self::CompareSwap => len <= WHOLE,
            _ => true,
        }
    }
}
