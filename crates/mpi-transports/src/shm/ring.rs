//! A single-producer, single-consumer ring of frames.
//!
//! Each frame takes one slot, a cache line that holds its header, its ready
//! stamp and a short payload. A longer payload takes blocks of the pair's
//! [shuttle](super::shuttle), or else the next lines of the data area. Stamps
//! count frames, so nothing is ever cleared, and a payload can never be mistaken
//! for a stamp. The consumer reports what it has freed only now and then, and the
//! producer looks only when it runs out.

use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable};
use copy_kernels::{prefetch, prefetch_to_write};
use eager_rndv::{GRAIN, Header};

use super::cache::Distance;
use super::shuttle::{BLOCKS, Held, SHORT};
use super::sync::{AtomicU32, AtomicU64, Plain};

/// The longest payload that lies in its slot.
pub(super) const INLINE: usize = 32;

/// How far ahead the producer takes slots from the consumer's cache, so that a
/// burst does not wait for each. Past the slots that the consumer looks at.
const AHEAD: u32 = 4;

/// How many of the next lines a waiting consumer watches, so that a short
/// payload crosses together with its slot and not after it.
const WATCHED: usize = 4;

/// In place of a block's number, says that a payload lies in the data area.
const IN_RING: u8 = u8::MAX;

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
    /// The payload if it fits, and otherwise the number of its first block.
    inline: [u8; INLINE],
    header: Header,
    len: u32,
}

/// A ring's memory, whose slots and count start zeroed. All lengths are powers of two, from 4 up.
#[derive(Clone, Copy)]
pub(super) struct Ring<'a> {
    pub(super) slots: &'a [Slot],
    pub(super) lines: &'a [Plain<Line>],
    /// Shared with the ring that goes the other way. A block is at least a line, and
    /// the whole at least half as long as `lines`.
    pub(super) shuttle: &'a [Plain<Line>],
    /// The consumer's latest reported [`Position`].
    pub(super) freed: &'a AtomicU64,
}

/// Copies a header word by word, for a call that is not inlined. Passing the header itself would
/// keep it in memory on the paths that never make that call too.
#[inline]
pub(crate) fn by_words(Header([a, b, c]): Header) -> Header {
    Header([a, b, c])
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
}

impl<'a> Ring<'a> {
    #[inline]
    fn slot(&self, count: u32) -> &'a Slot {
        // SAFETY: there are slots, so the mask keeps the index below their number.
        unsafe {
            self.slots
                .get_unchecked(count as usize & (self.slots.len() - 1))
        }
    }

    /// The data area from `at` to its end.
    #[inline]
    fn lines(&self, at: Position) -> &'a [Plain<Line>] {
        &self.lines[at.lines as usize & (self.lines.len() - 1)..]
    }

    /// How many of the shuttle's blocks `len` bytes take.
    #[inline]
    fn blocks_for(&self, len: usize) -> usize {
        ((len - 1) >> (size_of::<Line>() * self.shuttle.len() / BLOCKS).trailing_zeros()) + 1
    }

    /// The lines of `len` bytes from the block `first` on.
    #[inline]
    fn in_shuttle(&self, first: usize, len: usize) -> &'a [Plain<Line>] {
        &self.shuttle[first * (self.shuttle.len() / BLOCKS)..][..len.div_ceil(GRAIN)]
    }
}

/// Where a payload that does not fit its slot may go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Room {
    /// The shuttle if it has room, and otherwise the data area.
    Any,
    /// Streaming stores bypass the caches, so they would waste the shuttle's warm lines.
    DataArea,
}

pub(super) struct Producer<'a> {
    ring: Ring<'a>,
    next: Position,
    freed: Position,
    /// The first slot that is not known to be free. Before the first look, none is.
    limit: u32,
    /// The frames that were pushed before the latest look, which comes at least once in each lap.
    counted: u64,
    /// Whether a frame was refused since `freed` last moved.
    refused: bool,
    held: Held,
    pub(super) distance: Distance,
}

impl<'a> Producer<'a> {
    /// # Safety
    /// `ring` must be as its type says, and never have another producer. The producer of the
    /// ring that goes the other way must not hold any block that is `held`.
    pub(super) unsafe fn new(ring: Ring<'a>, held: Held) -> Self {
        Self {
            ring,
            next: Position::default(),
            freed: Position::default(),
            limit: 0,
            counted: 0,
            refused: false,
            held,
            distance: Distance::default(),
        }
    }

    /// # Safety
    /// The blocks must come from the consumer of the ring that goes the other way.
    #[inline]
    pub(super) unsafe fn gain(&mut self, blocks: Held) {
        self.held.add(blocks);
    }

    /// Whether the shuttle has room for a payload of `len` bytes, which is not empty.
    #[inline]
    pub(super) fn can_shuttle(&self, len: usize) -> bool {
        self.held.find(self.ring.blocks_for(len)).is_some()
    }

    /// Pushes a frame with `len` bytes of payload, or fewer whole lines where
    /// the data area ends or a quarter of it is filled. Returns how many.
    #[inline(always)]
    pub(super) fn try_push(
        &mut self,
        header: Header,
        len: usize,
        room: Room,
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
        let mut len = len.min(self.ring.lines.len() / 4 * GRAIN);
        let count = self.ring.blocks_for(len);
        let (lines, place) = if room == Room::Any
            && len > WATCHED * GRAIN
            && let Some(first) = self.held.find(count)
        {
            // The consumer reports this often, and the ring may not run out for a long time.
            if len >= SHORT && self.next.slots as usize & (self.ring.slots.len() / 4 - 1) == 0 {
                self.look(true);
            }
            self.claim(0)?;
            self.held.remove(Held::run(first, count));
            (self.ring.in_shuttle(first, len), first as u8)
        } else {
            let lines = self.ring.lines(self.next);
            len = len.min(lines.len() * GRAIN);
            let lines = &lines[..len.div_ceil(GRAIN)];
            self.claim(lines.len())?;
            (lines, IN_RING)
        };
        // SAFETY: the slot is claimed, and the lines are claimed or were held.
        unsafe {
            Plain::write(
                lines,
                #[inline(always)]
                |lines| fill(&mut bytemuck::cast_slice_mut(lines)[..len]),
            );
            // Only now, since `fill` may panic.
            if place == IN_RING {
                self.next.lines = self.next.lines.wrapping_add(lines.len() as u32);
            }
            // The slot last, as the consumer is spinning on it.
            self.publish(header, len, |inline| inline[0] = place);
        }
        Some(len)
    }

    /// Succeeds if the consumer has freed the next slot and so many lines. It will not
    /// look at them again before they are published.
    #[inline]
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
        // SAFETY: the slot is claimed, so the consumer leaves it alone until the stamp below.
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
        self.next.slots = stamp;
        slot.stamp.store(stamp, Release);
    }

    /// Whether the next slot is known to be free, which it is not until a frame has been pushed.
    #[inline]
    pub(super) fn has_slot(&self) -> bool {
        self.next.slots != self.limit
    }

    #[inline]
    fn has_room(&self, lines: usize) -> bool {
        let used = self.next.lines.wrapping_sub(self.freed.lines) as usize;
        self.has_slot() && (lines == 0 || used + lines <= self.ring.lines.len())
    }

    #[cold]
    #[inline(never)]
    fn find_room(&mut self, lines: usize) -> bool {
        self.look(lines > 0);
        self.refused = !self.has_room(lines);
        !self.refused
    }

    /// Reads what the consumer has freed. A `timed` look also measures how far it is.
    #[inline(never)]
    fn look(&mut self, timed: bool) {
        self.counted = self.frames();
        let mut load = || {
            let freed = Position::from_bits(self.ring.freed.load(Acquire));
            self.limit = freed.slots.wrapping_add(self.ring.slots.len() as u32);
            std::mem::replace(&mut self.freed, freed) != freed
        };
        if timed {
            self.distance.observe(load);
        } else {
            load();
        }
    }

    /// How many frames it has pushed.
    pub(super) fn frames(&self) -> u64 {
        self.counted + u64::from(self.next.slots.wrapping_sub(self.counted as u32))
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

    /// How many frames it has popped, wrapping.
    pub(super) fn frames(&self) -> u32 {
        self.next.slots
    }

    #[inline]
    pub(super) fn has_frame(&self) -> bool {
        self.ring.slot(self.next.slots).stamp.load(Acquire) == self.next.slots.wrapping_add(1)
    }

    /// Lends the next frame to `take`, if there is one, and gives the blocks that it lies in
    /// to `gain`, for use once this has returned. [`report`](Self::report) must follow.
    #[inline(always)]
    pub(super) fn try_pop<R>(
        &mut self,
        take: impl FnOnce(Header, &[u8]) -> R,
        gain: impl FnOnce(Held),
    ) -> Option<R> {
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
                    let (header, len) = (by_words(content[0].header), content[0].len as usize);
                    match content[0].inline.get(..len) {
                        Some(inline) => take(header, inline),
                        None => Plain::read(
                            match content[0].inline[0] {
                                IN_RING => self.pop_lines(len),
                                first => self.pop_blocks(first.into(), len, gain),
                            },
                            #[inline(always)]
                            |lines| take(header, &bytemuck::cast_slice(lines)[..len]),
                        ),
                    }
                },
            )
        })
    }

    #[inline]
    fn pop_lines(&mut self, len: usize) -> &'a [Plain<Line>] {
        let lines = &self.ring.lines(self.next)[..len.div_ceil(GRAIN)];
        self.next.lines = self.next.lines.wrapping_add(lines.len() as u32);
        if self.next.lines.wrapping_sub(self.reported_lines) as usize > self.ring.lines.len() / 8 {
            self.report_at = self.next.slots;
        }
        lines
    }

    #[inline]
    fn pop_blocks(&self, first: usize, len: usize, gain: impl FnOnce(Held)) -> &'a [Plain<Line>] {
        let lines = self.ring.in_shuttle(first, len);
        if len < SHORT {
            lines.iter().for_each(|line| prefetch_to_write(line));
        }
        gain(Held::run(first, self.ring.blocks_for(len)));
        lines
    }

    /// Tells the producer what is free if that is worth a cache line's trip, and
    /// says whether it did. What it holds back is too little to starve a frame.
    #[inline]
    pub(super) fn report(&mut self) -> bool {
        let due = self.next.slots.wrapping_sub(self.report_at) as i32 >= 0;
        if due {
            self.reported_lines = self.next.lines;
            self.report_at = self
                .next
                .slots
                .wrapping_add(self.ring.slots.len() as u32 / 4);
            self.ring.freed.store(self.next.to_bits(), Release);
        }
        due
    }
}
