//! Carrying out an action on memory. Every path ends here, at the origin or at the target.

use std::ops::Add;
use std::ptr::NonNull;
use std::slice;

use collectives::Reduction;

use crate::access::PIECE;
use crate::action::Counter;
use crate::control::Control;
use crate::copy::{copy, copy_for};
use crate::place::Place;
use crate::{Action, Foreign, Op};

/// The memory of one action, each side of which is contiguous.
///
/// It is *valid* for an action if the `len` bytes at `target` allow it, `data` has the action's
/// operands, `result` has room for what it reads, and no conflicting access is under way.
#[derive(Clone, Copy)]
pub(crate) struct Sides {
    pub(crate) target: *mut u8,
    pub(crate) len: usize,
    pub(crate) data: *const u8,
    pub(crate) result: *mut u8,
}

impl Action {
    /// Carries it out, under the lock in `control` if it is atomic. Returns `false`, having done
    /// nothing, if it is foreign, undefined or more than one turn's work, or the lock is not to be had.
    ///
    /// # Safety
    /// `sides` must be valid for it, and `control` be that of their target.
    #[inline(always)]
    pub(crate) unsafe fn try_apply(self, sides: Sides, control: &Control) -> bool {
        let mut _updating = None;
        if self.is_atomic() {
            if sides.len > PIECE || self.is_foreign() || !self.accepts(sides.len) {
                return false;
            }
            _updating = control.update();
            if _updating.is_none() {
                return false;
            }
        }
        // SAFETY: the caller vouches for the sides, and the rest was just seen to.
        unsafe { self.apply(sides, None) };
        true
    }

    /// Carries it out.
    ///
    /// # Safety
    /// `sides` must be valid for it, and of a length that it accepts. An atomic action needs the
    /// right to update.
    #[inline(always)]
    pub(crate) unsafe fn apply(self, sides: Sides, foreign: Option<Foreign>) {
        let Sides {
            target,
            len,
            data,
            result,
        } = sides;
        // SAFETY: each arm touches only the bytes that the caller vouches for.
        unsafe {
            match self {
                Self::Put => copy_for::<true>(data, target, len),
                Self::Get => copy_for::<false>(target, result, len),
                Self::Accumulate(op) | Self::Fetch(op) => match op.counter(len) {
                    Some(Counter::U64) => sides.add(self.reads(), u64::wrapping_add),
                    Some(Counter::U32) => sides.add(self.reads(), u32::wrapping_add),
                    Some(Counter::F64) => sides.add(self.reads(), f64::add),
                    None => combine(
                        op,
                        target,
                        len,
                        data,
                        self.reads().then_some(result),
                        foreign,
                    ),
                },
                Self::CompareSwap => match len {
                    8 => sides.compare_swap(8),
                    4 => sides.compare_swap(4),
                    _ => sides.compare_swap(len),
                },
            }
        }
    }

    /// Carries it out on the `len` bytes of any `place`. If those are scattered, it may pack them
    /// into `scratch`.
    ///
    /// # Safety
    /// The same as [`apply`](Self::apply) asks, with `place` for the target. `operands` and `old`
    /// have the sizes that go with the action, so one that it does not use is empty.
    pub(crate) unsafe fn apply_to(
        self,
        place: &impl Place,
        operands: &[u8],
        old: &mut [u8],
        foreign: Option<Foreign>,
        scratch: &mut Vec<u8>,
    ) {
        let len = if self.reads() {
            old.len()
        } else {
            operands.len()
        };
        let (data, result) = (operands.as_ptr(), old.as_mut_ptr());
        let sides = |target| Sides {
            target,
            len,
            data,
            result,
        };
        // SAFETY: the caller vouches for the place, and the scratch buffer is made as long.
        unsafe {
            match (place.contiguous().map(NonNull::as_ptr), self) {
                (Some(target), _) => self.apply(sides(target), foreign),
                (None, Self::Put | Self::Accumulate(Op::Replace)) => place.scatter(operands),
                (None, Self::Accumulate(Op::Keep)) => {}
                (None, _) if !self.writes() => place.gather(old),
                (None, _) => {
                    scratch.resize(len, 0);
                    place.gather(scratch);
                    self.apply(sides(scratch.as_mut_ptr()), foreign);
                    place.scatter(scratch);
                }
            }
        }
    }
}

impl Sides {
    /// # Safety
    /// They must be valid for an accumulate of one `T`, which `reads` or not.
    #[inline]
    unsafe fn add<T: Copy>(self, reads: bool, add: impl Fn(T, T) -> T) {
        // SAFETY: each side that is used has a `T`, at any alignment.
        unsafe {
            let old = self.target.cast::<T>().read_unaligned();
            let sum = add(old, self.data.cast::<T>().read_unaligned());
            self.target.cast::<T>().write_unaligned(sum);
            if reads {
                self.result.cast::<T>().write_unaligned(old);
            }
        }
    }

    /// # Safety
    /// They must be valid for a compare-and-swap, and `len` be theirs.
    #[inline(always)]
    unsafe fn compare_swap(self, len: usize) {
        // SAFETY: the data is the new element and then the expected one, each of `len` bytes.
        unsafe {
            let expected = slice::from_raw_parts(self.data.add(len), len);
            let is_expected = slice::from_raw_parts(self.target, len) == expected;
            copy(self.target, self.result, len);
            if is_expected {
                copy(self.data, self.target, len);
            }
        }
    }
}

/// Reads `target` into `old`, and combines `data` with it.
///
/// # Safety
/// Each pointer that `op` uses must be valid for `len` bytes, and `data` lie apart from `target`.
#[inline(never)]
unsafe fn combine(
    op: Op,
    target: *mut u8,
    len: usize,
    data: *const u8,
    old: Option<*mut u8>,
    foreign: Option<Foreign>,
) {
    // SAFETY: the caller vouches for all three.
    let (origin, target) = unsafe {
        old.inspect(|&old| copy(target, old, len));
        match op {
            Op::Keep => return,
            Op::Replace => return copy(data, target, len),
            _ => (
                slice::from_raw_parts(data, len),
                slice::from_raw_parts_mut(target, len),
            ),
        }
    };
    match op {
        Op::Builtin(element, operation) => {
            let reduction = Reduction::builtin(element, operation).expect("it was accepted");
            reduction.apply(origin, target);
        }
        Op::Foreign(number) => foreign.expect("it was checked")(number, origin, target),
        Op::Keep | Op::Replace => {}
    }
}
