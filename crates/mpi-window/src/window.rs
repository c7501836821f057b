//! A window's handle, and the accesses that need nothing else: loads and stores.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};

use collectives::{Element, Operation};
use mpi_group::Group;

use crate::action::copy;
use crate::control::Control;
use crate::{Action, Error, Op, Result};

/// A window, until it is given to [`Windows::close`](crate::Windows::close).
///
/// Its own methods take no lock, and any number of threads may call them.
#[must_use]
pub struct Window {
    pub(crate) slot: u32,
    pub(crate) view: Arc<View>,
}

/// One member's memory in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Where it is in this process, if it is mapped here.
    pub base: Option<NonNull<u8>>,
    /// Its size in bytes.
    pub len: usize,
    /// How many bytes a displacement counts in.
    pub unit: usize,
}

/// What the handle shares with the protocol.
pub(crate) struct View {
    pub(crate) targets: Box<[Target]>,
    pub(crate) group: Group,
    pub(crate) rank: u32,
    pub(crate) is_dynamic: bool,
    /// Whether every part is mapped here.
    pub(crate) all_mapped: bool,
    /// Whether, besides, one is locked.
    pub(crate) flushes_directly: AtomicBool,
    /// Whether there were stores since the last fence instruction.
    pub(crate) stored: AtomicBool,
    /// Whether there were other accesses in this epoch.
    pub(crate) used: AtomicBool,
    /// With threads, `stored` may have been cleared on behalf of another.
    pub(crate) threads: bool,
    pub(crate) ticks: AtomicU32,
}

pub(crate) struct Target {
    pub(crate) part: Part,
    /// There whenever the part is mapped.
    pub(crate) control: Option<Control>,
    /// The part's length while it is mapped and an epoch gives access to it, and otherwise zero.
    pub(crate) open: AtomicUsize,
    /// Whether it is mapped and locked.
    pub(crate) locked: AtomicBool,
}

// SAFETY: its pointers are to memory that other processes change too, and only unsafe calls use them.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

/// How many direct calls may pass between polls, if this window needs no messages and if it does.
const TICKS: [u32; 2] = [1024, 16];

impl View {
    pub(crate) fn new(
        group: Group,
        rank: u32,
        targets: Box<[Target]>,
        threads: bool,
        is_dynamic: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            all_mapped: targets.iter().all(|target| target.part.base.is_some()),
            targets,
            group,
            rank,
            is_dynamic,
            flushes_directly: false.into(),
            stored: false.into(),
            used: false.into(),
            threads,
            ticks: 0.into(),
        })
    }

    #[inline(always)]
    pub(crate) fn target(&self, rank: u32) -> Result<&Target> {
        match self.targets.get(rank as usize) {
            Some(target) => Ok(target),
            None => Err(Error::Rank {
                rank,
                size: self.group.size(),
            }),
        }
    }

    /// Completes the loads and stores of this thread.
    #[inline(always)]
    pub(crate) fn complete(&self) {
        if self.stored.load(Relaxed) | self.threads {
            fence(SeqCst);
            self.stored.store(false, Relaxed);
        } else {
            fence(Acquire);
        }
    }
}

impl Window {
    /// The members, by their numbers as peers.
    pub fn group(&self) -> &Group {
        &self.view.group
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.view.rank
    }

    /// Whether memory is attached to it, and its displacements are addresses.
    pub fn is_dynamic(&self) -> bool {
        self.view.is_dynamic
    }

    /// The memory of `rank`. That of a dynamic window is empty.
    pub fn part(&self, rank: u32) -> Result<Part> {
        Ok(self.view.target(rank)?.part)
    }

    /// The `len` bytes at a displacement in `rank`'s part, if there are any, they are mapped here,
    /// and an epoch gives access to them. [`Windows::access`](crate::Windows::access) does all else.
    #[inline(always)]
    pub fn direct(&self, rank: u32, displacement: isize, len: usize) -> Option<Direct<'_>> {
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

    /// Flushes `rank`, or for `None` all ranks, if that takes no message. Returns whether it did.
    /// If not, use [`Windows::flush`](crate::Windows::flush).
    #[inline(always)]
    pub fn flush_directly(&self, rank: Option<u32>) -> bool {
        let possible = self.can_flush_directly(rank);
        if possible {
            self.view.complete();
        }
        possible
    }

    /// Whether [`flush_directly`](Self::flush_directly) would succeed. If so, a local flush has
    /// nothing to do.
    #[inline(always)]
    pub fn can_flush_directly(&self, rank: Option<u32>) -> bool {
        match rank {
            None => self.view.flushes_directly.load(Relaxed),
            Some(rank) => (self.view.targets.get(rank as usize))
                .is_some_and(|target| target.locked.load(Relaxed)),
        }
    }

    /// Counts a direct call that a program may spin on. Returns `true` when it is time to make
    /// progress, since what the program waits for may need this process to answer a message.
    #[inline(always)]
    pub fn tick(&self) -> bool {
        let view = &*self.view;
        let (left, due) = view.ticks.load(Relaxed).overflowing_sub(1);
        if due {
            std::hint::cold_path();
            view.ticks
                .store(TICKS[usize::from(!view.all_mapped)], Relaxed);
        } else {
            view.ticks.store(left, Relaxed);
        }
        due
    }
}

/// Bytes of a window that this process may load and store. The accesses are complete here when
/// they return, and at the target after a flush.
///
/// # Safety
/// For every method: the window's [`Windows`](crate::Windows) is alive, each pointer is valid for
/// as many bytes as this has, and accesses that conflict are atomic or synchronised.
#[derive(Clone, Copy)]
pub struct Direct<'a> {
    view: &'a View,
    target: &'a Target,
    at: *mut u8,
    len: usize,
}

#[expect(clippy::missing_safety_doc, reason = "the type has it")]
impl<'a> Direct<'a> {
    #[inline(always)]
    fn control(self) -> &'a Control {
        // SAFETY: a part is mapped only with its control.
        unsafe { self.target.control.as_ref().unwrap_unchecked() }
    }

    /// Writes them.
    #[inline(always)]
    pub unsafe fn put(self, from: *const u8) {
        self.view.stored.store(true, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { copy(from, self.at, self.len) }
    }

    /// Reads them.
    #[inline(always)]
    pub unsafe fn get(self, into: *mut u8) {
        self.view.used.store(true, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { copy(self.at, into, self.len) }
    }

    /// Reads them into `old` and combines `data` with them, atomically. Returns `false`, having
    /// done nothing, where it takes [`Windows::access`](crate::Windows::access).
    #[inline(always)]
    #[must_use]
    pub unsafe fn accumulate(self, op: Op, data: *const u8, old: Option<NonNull<u8>>) -> bool {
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
    #[must_use]
    pub unsafe fn compare_swap(self, new: *const u8, expected: *const u8, old: *mut u8) -> bool {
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
