//! The short paths of an access that is contiguous on every side.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::access::LONG;
use crate::direct::Direct;
use crate::window::Target;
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
        let accessed = match plain.action {
            Action::Get | Action::Fetch(Op::Keep) => &self.view.used,
            _ => &self.view.stored,
        };
        accessed.store(true, Relaxed);
        // SAFETY: the caller's promise, and the bytes are in a part that its windows keep mapped.
        unsafe { bytes.perform(plain.action, plain.data.as_ptr(), plain.result) }
    }

    /// The `len` bytes at a displacement in `rank`'s part, if there are any, they are mapped here,
    /// and an epoch gives access to them.
    #[inline(always)]
    fn direct(&self, rank: u32, displacement: isize, len: usize) -> Option<Direct> {
        let target = self.view.targets.get(rank as usize)?;
        let start = (displacement as usize).checked_mul(target.part.unit)?;
        let room = target.open.load(Acquire).checked_sub(start)?;
        (len.wrapping_sub(1) < room).then(|| Direct {
            // SAFETY: a part is open only if it is mapped, and mapped only with its control.
            control: unsafe { target.control.unwrap_unchecked() },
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
        let is_short = (1..LONG).contains(&len) && action.accepts(len) && !action.is_foreign();
        if !(is_short && inside && part.base.is_none() && state.holds(rank)) {
            return false;
        }
        let link = state.link(rank);
        window.view.used.store(true, Relaxed);
        // SAFETY: the caller's promise.
        if unsafe { link.try_alone(network, shared, plain, at as u64) } {
            return true;
        }
        if !link.has_room(shared) || link.has_device() && !action.is_atomic() {
            return false;
        }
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
