//! A single-producer, single-consumer ring of frames.
//!
//! Each frame takes one slot, a cache line that holds its header, its ready
//! stamp and a short payload. A longer payload takes the next lines of the data
//! area. Stamps count frames, so nothing is ever cleared, and a payload can never
//! be mistaken for a stamp. The consumer reports what it has freed only now and
//! then, and the producer looks only when it runs out.

use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable};
use eager_rndv::{GRAIN, Header};

use super::cache::{Distance, prefetch, prefetch_to_write};
use super::sync::{AtomicU32, AtomicU64, Plain};

/// The longest payload that lies in its slot.
pub(super) const INLINE: usize = 32;

/// How far ahead the producer takes slots from the consumer's cache, so that a
/// burst does not wait for each. Past the slots that the consumer looks at.
const AHEAD: u32 = 4;

/// How many of the next lines a waiting consumer watches, so that a short
/// payload crosses together with its slot and not after it.
const WATCHED: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line([u8; GRAIN]);

#[repr(C, align(64))]
pub(super) struct Slot {
    pub(super) content: [Plain<Content>; 1],
    /// One more than the number of the frame in the slot.
    pub(super) stamp: AtomicU32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(super) struct Content {
    inline: [u8; INLINE],
    header: Header,
    len: u32,
}

/// A ring's memory, which starts zeroed. Both lengths are powers of two, from 4 up.
#[derive(Clone, Copy)]
pub(super) struct Ring<'a> {
    pub(super) slots: &'a [Slot],
    pub(super) lines: &'a [Plain<Line>],
    /// The consumer's latest reported [`Position`].
    pub(super) freed: &'a AtomicU64,
}

/// Wrapping counts of what has gone through a ring.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    slots: u32,
    lines: u32,
}

impl Position {
    fn to_bits(self) -> u64 {
        u64::from(self.slots) << 32 | u64::from(self.lines)
    }

    fn from_bits(bits: u64) -> Self {
        Self {
            slots: (bits >> 32) as u32,
            lines: bits as u32,
        }
    }

    /// The slots and lines between `earlier` and this.
    #[inline(always)]
    fn since(self, earlier: Self) -> (usize, usize) {
        let (slots, lines) = (
            self.slots.wrapping_sub(earlier.slots),
            self.lines.wrapping_sub(earlier.lines),
        );
        (slots as usize, lines as usize)
    }
}

impl<'a> Ring<'a> {
    #[inline(always)]
    fn slot(&self, count: u32) -> &'a Slot {
        // SAFETY: there are slots, so the mask keeps the index below their number.
        unsafe {
            self.slots
                .get_unchecked(count as usize & (self.slots.len() - 1))
        }
    }

    /// The data area from `at` to its end.
    #[inline(always)]
    fn lines(&self, at: Position) -> &'a [Plain<Line>] {
        &self.lines[at.lines as usize & (self.lines.len() - 1)..]
    }
}

pub(super) struct Producer<'a> {
    ring: Ring<'a>,
    next: Position,
    freed: Position,
    /// Whether a frame was refused since `freed` last moved.
    refused: bool,
    pub(super) distance: Distance,
}

impl<'a> Producer<'a> {
    /// # Safety
    /// `ring` must be as its type says, and never have another producer.
    pub(super) unsafe fn new(ring: Ring<'a>) -> Self {
        Self {
            ring,
            next: Position::default(),
            freed: Position::default(),
            refused: false,
            distance: Distance::default(),
        }
    }

    /// Pushes a frame with `len` bytes of payload, or fewer whole lines where
    /// the data area ends or a quarter of it is filled. Returns how many.
    #[inline(always)]
    pub(super) fn try_push(
        &mut self,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<usize> {
        if len <= INLINE {
            self.claim(0)?;
            // SAFETY: the slot is claimed.
            unsafe {
                self.publish(
                    header,
                    len,
                    #[inline(always)]
                    |inline| fill(&mut inline[..len]),
                )
            };
            return Some(len);
        }
        let lines = self.ring.lines(self.next);
        let len = len.min(lines.len().min(self.ring.lines.len() / 4) * GRAIN);
        let lines = &lines[..len.div_ceil(GRAIN)];
        self.claim(lines.len())?;
        self.next.lines = self.next.lines.wrapping_add(lines.len() as u32);
        // SAFETY: the lines and the slot are claimed.
        unsafe {
            Plain::write(
                lines,
                #[inline(always)]
                |lines| fill(&mut bytemuck::cast_slice_mut(lines)[..len]),
            );
            // The slot last, as the consumer is spinning on it.
            self.publish(header, len, |_| ());
        }
        Some(len)
    }

    /// Succeeds if the consumer has freed the next slot and so many lines. It will not
    /// look at them again before they are published.
    #[inline(always)]
    fn claim(&mut self, lines: usize) -> Option<()> {
        (self.has_room(lines) || self.find_room(lines)).then_some(())
    }

    /// # Safety
    /// The next slot must be claimed.
    #[inline(always)]
    unsafe fn publish(&mut self, header: Header, len: usize, fill: impl FnOnce(&mut [u8; INLINE])) {
        let (slot, stamp) = (
            self.ring.slot(self.next.slots),
            self.next.slots.wrapping_add(1),
        );
        prefetch_to_write(self.ring.slot(self.next.slots.wrapping_add(AHEAD)));
        self.next.slots = stamp;
        // SAFETY: the caller's promise.
        unsafe {
            Plain::write(
                &slot.content,
                #[inline(always)]
                |content| {
                    fill(&mut content[0].inline);
                    (content[0].header, content[0].len) = (header, len as u32);
                },
            );
        }
        slot.stamp.store(stamp, Release);
    }

    #[inline(always)]
    fn has_room(&self, lines: usize) -> bool {
        let used = self.next.since(self.freed);
        used.0 < self.ring.slots.len() && (lines == 0 || used.1 + lines <= self.ring.lines.len())
    }

    #[cold]
    #[inline(never)]
    fn find_room(&mut self, lines: usize) -> bool {
        let mut look = || {
            let freed = Position::from_bits(self.ring.freed.load(Acquire));
            std::mem::replace(&mut self.freed, freed) != freed
        };
        if lines > 0 {
            self.distance.observe(look);
        } else {
            look();
        }
        self.refused = !self.has_room(lines);
        !self.refused
    }

    pub(super) fn wants_room(&self) -> bool {
        self.refused
    }

    /// Whether a refused frame is now worth another try. Says so once.
    pub(super) fn gained_room(&mut self) -> bool {
        let gained = self.refused && self.ring.freed.load(Acquire) != self.freed.to_bits();
        self.refused &= !gained;
        gained
    }
}

pub(super) struct Consumer<'a> {
    ring: Ring<'a>,
    next: Position,
    reported_lines: u32,
    /// The count of slots at which a report is due.
    report_at: u32,
}

impl<'a> Consumer<'a> {
    /// # Safety
    /// `ring` must be as its type says, and never have another consumer.
    pub(super) unsafe fn new(ring: Ring<'a>) -> Self {
        Self {
            ring,
            next: Position::default(),
            reported_lines: 0,
            report_at: ring.slots.len() as u32 / 4,
        }
    }

    #[inline(always)]
    pub(super) fn has_frame(&self) -> bool {
        self.ring.slot(self.next.slots).stamp.load(Acquire) == self.next.slots.wrapping_add(1)
    }

    /// Lends the next frame to `take`, if there is one. [`report`](Self::report) must follow.
    #[inline(always)]
    pub(super) fn try_pop<R>(&mut self, take: impl FnOnce(Header, &[u8]) -> R) -> Option<R> {
        let slot = &self.ring.slot(self.next.slots).content;
        let stamp = self.next.slots.wrapping_add(1);
        if !self.has_frame() {
            let next = self.ring.lines(self.next).as_ptr();
            (0..WATCHED).for_each(|line| prefetch(next.wrapping_add(line)));
            return None;
        }
        self.next.slots = stamp;
        // SAFETY: the stamp published the slot and its lines, and they are not reported as freed yet.
        Some(unsafe {
            Plain::read(
                slot,
                #[inline(always)]
                |content| {
                    let (header, len) = (content[0].header.apart(), content[0].len as usize);
                    match content[0].inline.get(..len) {
                        Some(inline) => take(header, inline),
                        None => Plain::read(
                            self.pop_lines(len),
                            #[inline(always)]
                            |lines| take(header, &bytemuck::cast_slice(lines)[..len]),
                        ),
                    }
                },
            )
        })
    }

    #[inline(always)]
    fn pop_lines(&mut self, len: usize) -> &'a [Plain<Line>] {
        let lines = &self.ring.lines(self.next)[..len.div_ceil(GRAIN)];
        self.next.lines = self.next.lines.wrapping_add(lines.len() as u32);
        if self.next.lines.wrapping_sub(self.reported_lines) as usize > self.ring.lines.len() / 8 {
            self.report_at = self.next.slots;
        }
        lines
    }

    /// Tells the producer what is free if that is worth a cache line's trip, and
    /// says whether it did. What it holds back is too little to starve a frame.
    #[inline(always)]
    pub(super) fn report(&mut self) -> bool {
        let due = self.next.slots == self.report_at;
        if due {
            self.reported_lines = self.next.lines;
            self.report_at = self
                .report_at
                .wrapping_add(self.ring.slots.len() as u32 / 4);
            self.ring.freed.store(self.next.to_bits(), Release);
        }
        due
    }
}
