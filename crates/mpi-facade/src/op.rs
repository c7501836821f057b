//! Reduction operations: the built-in ones, and any `Fn(T, T) -> T`.
//!
//! An operation must be associative, and is applied in rank order, so it need not
//! commute. The bits of a result depend only on the inputs, the number of ranks
//! and their layout on hosts. If a function panics, its collective fails, and the
//! panic goes on from the call that waits for it.

use bytemuck::Pod;
use collectives::{Operation, Reducible, Reduction};

use crate::{Error, ErrorKind};

pub(crate) use sealed::Combiner;

/// A way to combine two `T`.
pub trait Op<T>: sealed::Op<T> {}

impl<T, O: sealed::Op<T>> Op<T> for O {}

/// A built-in operation that is defined on `T`, which is all that a window's target can apply.
pub trait Builtin<T>: sealed::Builtin<T> {}

impl<T, O: sealed::Builtin<T>> Builtin<T> for O {}

mod sealed {
    pub trait Builtin<T> {
        const OP: mpi_window::Op;
    }

    pub trait Op<T> {
        type Function: Fn(T, T) -> T + Send + Sync;

        fn combiner(self) -> Combiner<Self::Function>;
    }

    pub enum Combiner<F> {
        Builtin(collectives::Reduction<'static>),
        User(F),
    }
}

// `Send + Sync`, since any thread that makes progress may call it.
impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> sealed::Op<T> for F {
    type Function = F;

    fn combiner(self) -> Combiner<F> {
        Combiner::User(self)
    }
}

#[inline]
fn builtin<T: Reducible, F>(operation: Operation) -> Combiner<F> {
    Combiner::Builtin(Reduction::of::<T>(operation).expect("implemented only where it is defined"))
}

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident for $types:tt;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;
        operations!(@each $name $types);
    )+};
    (@each $name:ident [$($more:ty),*]) => {
        operations!(@impl $name: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize $(, $more)*);
    };
    (@impl $name:ident: $($type:ty),+) => {$(
        impl sealed::Builtin<$type> for $name {
            const OP: mpi_window::Op = mpi_window::Op::Builtin(<$type>::ELEMENT, Operation::$name);
        }

        impl sealed::Op<$type> for $name {
            type Function = fn($type, $type) -> $type;

            #[inline]
            fn combiner(self) -> Combiner<Self::Function> {
                builtin::<$type, _>(Operation::$name)
            }
        }
    )+};
}

// All are defined on the integers, and on the types listed.
operations! {
    /// Addition. Integers wrap.
    Sum for [f32, f64];
    /// Multiplication. Integers wrap.
    Product for [f32, f64];
    /// The least.
    Min for [f32, f64];
    /// The greatest.
    Max for [f32, f64];
    /// Bitwise and.
    BitAnd for [];
    /// Bitwise or.
    BitOr for [];
    /// Bitwise exclusive or.
    BitXor for [];
}

/// Goes on with the panic of a user's function, which the runtime has turned into `error`.
#[cold]
pub(crate) fn resume_panic(error: &Error) {
    if let ErrorKind::Panicked(panic) = error.kind() {
        panic.resume();
    }
}

/// `function` on vectors of bytes, as [`Reduction::user`] wants it.
pub(crate) fn on_bytes<T: Pod>(function: impl Fn(T, T) -> T) -> impl Fn(&[u8], &mut [u8]) {
    move |left, right| {
        let size = size_of::<T>();
        for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
            let result = function(
                bytemuck::pod_read_unaligned(left),
                bytemuck::pod_read_unaligned(right),
            );
            right.copy_from_slice(bytemuck::bytes_of(&result));
        }
    }
}
