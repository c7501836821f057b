//! The short paths of an access that is contiguous on every side.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use collectives::{Element, Operation};

use crate::access::LONG;
use crate::action::copy;
use crate::control::Control;
use crate::window::{Target, View};
use crate::wire::{Request, Run};
use crate::{Access, Action, Error, Network, Op, Shape, Window, Windows};

/// An access whose bytes lie in a row on every side.
#[derive(Clone, Copy)]
pub struct Plain {
    /// What it does.
    pub action: Action,
    /// The target.
    pub rank: u32,
    /// The displacement there.
    pub displacement: isize,
    /// How many bytes.
    pub len: usize,
    /// What an action that writes takes there, as for [`Access::new`].
    pub data: NonNull<u8>,
    /// Where what an action reads goes.
    pub result: NonNull<u8>,
}

impl TryFrom<Plain> for Access<'_> {
    type Error = Error;

    fn try_from(plain: Plain) -> Result<Self, Error> {
        let Plain { action, len, .. } = plain;
        let region = |start, len| NonNull::slice_from_raw_parts(start, len).into();
        let data = Some(region(plain.data, action.operands() * len));
        let result = action.reads().then(|| region(plain.result, len));
        Self::new(
            action,
            (plain.rank, plain.displacement, Shape::Bytes(len)),
            data,
            result,
        )
    }
}

impl Window {
    /// Does an access by loads and stores. It is then complete here, and at the target after a flush.
    /// Returns `false`, having done nothing, where it takes [`Windows::access`], which also names
    /// any error.
    ///
    /// # Safety
    /// As for that, and the window's [`Windows`] must be alive.
    #[inline(always)]
    #[must_use]
    pub unsafe fn perform(&self, plain: Plain) -> bool {
        let Some(bytes) = self.direct(plain.rank, plain.displacement, plain.len) else {
            return false;
        };
        let (data, result) = (plain.data.as_ptr(), plain.result);
        // SAFETY: the caller's promise.
        unsafe {
            match plain.action {
                Action::Put => bytes.put(data),
                Action::Get => bytes.get(result.as_ptr()),
                Action::Accumulate(op) => return bytes.accumulate(op, data, None),
                Action::Fetch(op) => return bytes.accumulate(op, data, Some(result)),
                Action::CompareSwap => {
                    return bytes.compare_swap(data, data.add(plain.len), result.as_ptr());
                }
            }
        }
        true
    }

    /// The `len` bytes at a displacement in `rank`'s part, if there are any, they are mapped here,
    /// and an epoch gives access to them.
    #[inline(always)]
    fn direct(&self, rank: u32, displacement: isize, len: usize) -> Option<Direct<'_>> {
        let view = &*self.view;
        let target = view.targets.get(rank as usize)?;
        let start = (displacement as usize).checked_mul(target.part.unit)?;
        let room = target.open.load(Acquire).checked_sub(start)?;
        (len.wrapping_sub(1) < room).then(|| Direct {
            view,
            target,
            at: (target
                .part
                .base
                .map_or(std::ptr::null_mut(), NonNull::as_ptr))
            .wrapping_add(start),
            len,
        })
    }
}

impl Windows {
    /// Adds a short access to the batch for a target that takes messages. Returns `false`, having
    /// done nothing, where it takes [`access`](Self::access), which also names any error.
    ///
    /// # Safety
    /// As for `access`.
    #[inline(always)]
    #[must_use]
    pub unsafe fn try_batch(
        &mut self,
        network: &mut dyn Network,
        window: &Window,
        plain: Plain,
    ) -> bool {
        let Plain {
            action, rank, len, ..
        } = plain;
        let (state, shared) = self.state(window);
        let Some(Target { part, .. }) = window.view.targets.get(rank as usize) else {
            return false;
        };
        let at = (plain.displacement as usize).saturating_mul(part.unit);
        let inside = window.view.is_dynamic || at.saturating_add(len) <= part.len;
        let is_short = (1..LONG).contains(&len) && action.accepts(len);
        if !(is_short && inside && part.base.is_none() && state.holds(rank)) {
            return false;
        }
        let link = state.link_for_access(shared, rank);
        if !link.has_room(shared) || link.has_device() && !action.is_atomic() {
            return false;
        }
        window.view.used.store(true, Relaxed);
        let batch = link.push(
            shared,
            Request::Access(action),
            &[Run::single(at as u64, len)],
        );
        let data = NonNull::slice_from_raw_parts(plain.data, action.operands() * len);
        // SAFETY: the caller's promise.
        batch.extend_from_slice(unsafe { data.as_ref() });
        if action.reads() {
            link.expect(
                NonNull::slice_from_raw_parts(plain.result, len).into(),
                0,
                len,
            );
        }
        link.send_if_full(network, shared);
        true
    }
}

/// Bytes of a window that this process may load and store. The accesses are complete here when
/// they return, and at the target after a flush.
///
/// # Safety
/// For every method: the window's [`Windows`] is alive, each pointer is valid for
/// as many bytes as this has, and accesses that conflict are atomic or synchronised.
#[derive(Clone, Copy)]
struct Direct<'a> {
    view: &'a View,
    target: &'a Target,
    at: *mut u8,
    len: usize,
}

impl<'a> Direct<'a> {
    #[inline(always)]
    fn control(self) -> &'a Control {
        // SAFETY: a part is mapped only with its control.
        unsafe { self.target.control.as_ref().unwrap_unchecked() }
    }

    /// Writes them.
    #[inline(always)]
    unsafe fn put(self, from: *const u8) {
        self.view.stored.store(true, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { copy(from, self.at, self.len) }
    }

    /// Reads them.
    #[inline(always)]
    unsafe fn get(self, into: *mut u8) {
        self.view.used.store(true, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { copy(self.at, into, self.len) }
    }

    /// Reads them into `old` and combines `data` with them, atomically. Returns `false`, having
    /// done nothing, where it takes [`Windows::access`].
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
        let Some(_updating) = self.control().update() else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe {
            let value = self.at.cast::<T>().read_unaligned();
            let sum = add(value, data.cast::<T>().read_unaligned());
            self.at.cast::<T>().write_unaligned(sum);
            old.inspect(|old| old.cast::<T>().write_unaligned(value));
        }
        self.view.stored.store(true, Relaxed);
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
        let Some(_updating) = self.control().update() else {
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
                    |_, _, _| {},
                ),
            }
        }
        match op {
            Op::Keep => self.view.used.store(true, Relaxed),
            _ => self.view.stored.store(true, Relaxed),
        }
        true
    }

    /// Reads them into `old` and, if they equal `expected`, replaces them with `new`, atomically.
    /// Returns `false` as [`accumulate`](Self::accumulate) does.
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
        let Some(_updating) = self.control().update() else {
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
        self.view.stored.store(true, Relaxed);
        true
    }
}
