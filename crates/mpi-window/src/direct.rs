//! Loads and stores of contiguous bytes, by an origin that maps them or by their target.

use std::ptr::NonNull;

use collectives::{Element, Operation};

use crate::control::Control;
use crate::copy::{copy, copy_away};
use crate::{Action, Op};

/// Bytes of a window that this process may load and store.
///
/// # Safety
/// For every method: these bytes are valid, each pointer that the action uses is valid for as many,
/// and accesses that conflict are atomic or synchronised.
#[derive(Clone, Copy)]
pub(crate) struct Direct {
    pub(crate) control: Control,
    pub(crate) at: *mut u8,
    pub(crate) len: usize,
}

impl Direct {
    /// Acts on them. Returns `false`, having done nothing, where it takes [`Action::perform`].
    #[inline(always)]
    pub(crate) unsafe fn perform(
        self,
        action: Action,
        data: *const u8,
        result: NonNull<u8>,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            match action {
                Action::Put => copy_away(data, self.at, self.len),
                Action::Get => copy(self.at, result.as_ptr(), self.len),
                Action::Accumulate(op) => return self.accumulate(op, data, None),
                Action::Fetch(op) => return self.accumulate(op, data, Some(result)),
                Action::CompareSwap => {
                    return self.compare_swap(data, data.add(self.len), result.as_ptr());
                }
            }
        }
        true
    }

    /// Reads them into `old` and combines `data` with them, atomically. Returns `false`, having
    /// done nothing, as [`perform`](Self::perform) does.
    #[inline(always)]
    unsafe fn accumulate(self, op: Op, data: *const u8, old: Option<NonNull<u8>>) -> bool {
        use Element::{F64, I32, I64, U32, U64};
        // SAFETY: the caller's promise.
        unsafe {
            match (op, self.len) {
                (Op::Builtin(I64 | U64, Operation::Sum), 8) => {
                    self.add(data, old, u64::wrapping_add)
                }
                (Op::Builtin(I32 | U32, Operation::Sum), 4) => {
                    self.add(data, old, u32::wrapping_add)
                }
                (Op::Builtin(F64, Operation::Sum), 8) => {
                    self.add(data, old, <f64 as std::ops::Add>::add)
                }
                _ => self.combine(op, data, old),
            }
        }
    }

    /// Counters are what most accumulates are for, and a kernel's call would cost as much as the rest.
    #[inline(always)]
    unsafe fn add<T: Copy>(
        self,
        data: *const u8,
        old: Option<NonNull<u8>>,
        add: fn(T, T) -> T,
    ) -> bool {
        let Some(_updating) = self.control.update() else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe {
            let value = self.at.cast::<T>().read_unaligned();
            let sum = add(value, data.cast::<T>().read_unaligned());
            self.at.cast::<T>().write_unaligned(sum);
            old.inspect(|old| old.cast::<T>().write_unaligned(value));
        }
        true
    }

    #[inline(never)]
    unsafe fn combine(self, op: Op, data: *const u8, old: Option<NonNull<u8>>) -> bool {
        /// Longer accesses give others a turn between their pieces.
        const LONGEST: usize = 64 << 10;
        let simple = self.len <= LONGEST && !matches!(op, Op::Foreign(_));
        if !simple || !Action::Accumulate(op).accepts(self.len) {
            return false;
        }
        let Some(_updating) = self.control.update() else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe {
            old.inspect(|old| copy(self.at, old.as_ptr(), self.len));
            match op {
                Op::Keep => {}
                Op::Replace => copy(data, self.at, self.len),
                _ => op.combine(
                    std::slice::from_raw_parts(data, self.len),
                    std::slice::from_raw_parts_mut(self.at, self.len),
                    None,
                ),
            }
        }
        true
    }

    /// Reads them into `old` and, if they equal `expected`, replaces them with `new`, atomically.
    /// Returns `false` as [`perform`](Self::perform) does.
    #[inline(always)]
    unsafe fn compare_swap(self, new: *const u8, expected: *const u8, old: *mut u8) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            match self.len {
                8 => self.swap::<u64>(new, expected, old),
                4 => self.swap::<u32>(new, expected, old),
                _ => false,
            }
        }
    }

    #[inline(always)]
    unsafe fn swap<T: Copy + Eq>(self, new: *const u8, expected: *const u8, old: *mut u8) -> bool {
        let Some(_updating) = self.control.update() else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe {
            let value = self.at.cast::<T>().read_unaligned();
            if value == expected.cast::<T>().read_unaligned() {
                copy(new, self.at, size_of::<T>());
            }
            old.cast::<T>().write_unaligned(value);
        }
        true
    }
}
