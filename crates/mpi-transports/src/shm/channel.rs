//! Giving a busy pair a *channel*, which is a ring each way and a shuttle, and taking it back.
//!
//! A member moves its frames between the other's queue and its ring by sending a [`Marker`] through
//! that queue. The other reads the ring only between the two markers, and empties it at the second,
//! so order is kept. Until a marker finds room, frames go on taking the old path.
//!
//! The lower member of a pair leads, which leaves no race to settle:
//!
//! ```text
//! lower                            higher
//! takes the memory    ── Open ──▶
//!                     ◀── Open ──
//!                     ◀── Quit ──   if it is the one that wants the channel closed
//!                     ── Close ─▶   empties its ring
//! empties, and frees  ◀─ Close ──
//! ```

use eager_rndv::{Header, Sink};
use tracing::debug;

use super::ring::{Consumer, Producer, Ring};
use super::shuttle::Held;
use super::sync::AtomicU64;
use super::{Incoming, Shm, unbound};

/// The most channels that a member has, which bounds its memory and the work of a poll.
pub(super) const MOST_CHANNELS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Marker {
    /// My later frames are in the ring of the channel with this number.
    Open(usize),
    /// Please close the channel.
    Quit,
    /// My ring has had its last frame.
    Close,
}

impl Marker {
    fn encode(self) -> Header {
        Header(match self {
            Self::Open(number) => [0, number as u64, 0],
            Self::Quit => [1, 0, 0],
            Self::Close => [2, 0, 0],
        })
    }

    pub(super) fn decode(Header([kind, number, _]): Header) -> Self {
        match kind {
            0 => Self::Open(number as usize),
            1 => Self::Quit,
            _ => Self::Close,
        }
    }
}

/// This member's part in a channel.
pub(super) struct Channel {
    pub(super) member: usize,
    number: usize,
    /// What the other member has yet to be sent.
    pub(super) due: Option<Marker>,
    is_closing: bool,
    /// The wrapping count of its frames at the end of the last period, if it was open then.
    frames: Option<u32>,
}

/// Stands in while a pair has no ring. It never has a slot.
pub(super) fn no_producer() -> Producer<'static> {
    static FREED: AtomicU64 = AtomicU64::new(0);
    let ring = Ring {
        slots: &[],
        lines: &[],
        shuttle: &[],
        freed: &FREED,
    };
    // SAFETY: with no slots, every push is refused before it touches one.
    unsafe { Producer::new(ring, Held::half(true)) }
}

impl Shm {
    /// Counts a frame that took a queue, and opens or closes a channel if that is called for.
    pub(super) fn note_demand(&mut self, member: usize) {
        if self.demand.count(member) && self.me < member && self.channel(member).is_none() {
            match self.segment.take_channel(self.me, member) {
                Ok(Some(number)) => self.add_channel(member, number),
                Ok(None) => {}
                Err(error) => {
                    debug!(peer = %self.members[member].0, %error, "no memory for a ring")
                }
            }
        }
        if let Some(rival) = self.demand.end_period() {
            self.make_way(rival);
        }
    }

    fn channel(&mut self, member: usize) -> Option<&mut Channel> {
        (self.channels.iter_mut()).find(|channel| channel.member == member)
    }

    fn add_channel(&mut self, member: usize, number: usize) {
        let leads = self.me < member;
        // SAFETY: the producer goes into `self`. The channel is empty and this pair's alone until
        // both have closed it, and the other member takes the other ring and half of the shuttle.
        self.outgoing_to(member).producer = unsafe {
            let ring = unbound(&self.segment).ring(number, leads);
            Producer::new(ring, Held::half(leads))
        };
        self.channels.push(Channel {
            member,
            number,
            due: Some(Marker::Open(number)),
            is_closing: false,
            frames: None,
        });
        self.counters.channels += 1;
        self.has_chores = true;
    }

    /// With no channel to spare, closes the quietest if a member without one has had over twice
    /// its frames.
    fn make_way(&mut self, rival_frames: u32) {
        let mut quietest = None;
        for Incoming { consumer, peer, .. } in &self.incoming {
            let index = self.index(*peer);
            let outgoing = Self::outgoing(&mut self.outgoing, index);
            let member = outgoing.member as usize;
            let channel = self.channels.iter_mut().find(|it| it.member == member);
            let channel = channel.expect("a ring belongs to a channel");
            let frames = (consumer.frames()).wrapping_add(outgoing.producer.frames() as u32);
            if let Some(before) = channel.frames.replace(frames)
                && channel.due.is_none()
                && !channel.is_closing
            {
                let this = (frames.wrapping_sub(before), member);
                quietest = Some(quietest.unwrap_or(this).min(this));
            }
        }
        if let Some((frames, member)) = quietest
            && frames < rival_frames / 2
            && self.channels.len() >= MOST_CHANNELS
        {
            let leads = self.me < member;
            self.begin_closing(member, if leads { Marker::Close } else { Marker::Quit });
        }
    }

    fn begin_closing(&mut self, member: usize, marker: Marker) {
        let channel = self.channel(member).expect("the pair has a channel");
        (channel.due, channel.is_closing) = (Some(marker), true);
        self.has_chores = true;
    }

    /// Sends the markers that are due, as far as there is room.
    pub(super) fn send_markers(&mut self) {
        // From the back, since a channel may be removed.
        for position in (0..self.channels.len()).rev() {
            let Channel { member, due, .. } = self.channels[position];
            let Some(marker) = due.filter(|due| self.enqueue_marker(member, due.encode())) else {
                continue;
            };
            self.channels[position].due = None;
            match marker {
                Marker::Open(_) => self.switch_path(member, true),
                Marker::Quit => {}
                Marker::Close => {
                    self.switch_path(member, false);
                    if member < self.me {
                        self.remove_channel(member);
                    }
                }
            }
        }
    }

    fn switch_path(&mut self, member: usize, to_ring: bool) {
        let mut was_refused = self.refusals.remove(&member).is_some();
        let outgoing = self.outgoing_to(member);
        outgoing.uses_ring = to_ring;
        if !to_ring {
            let producer = std::mem::replace(&mut outgoing.producer, no_producer());
            was_refused |= producer.wants_room();
            self.counters.frames += producer.frames();
        }
        self.may_retry |= was_refused;
        let change = if to_ring { "opened" } else { "closed" };
        debug!(peer = %self.members[member].0, "ring to the peer {change}");
    }

    fn remove_channel(&mut self, member: usize) {
        self.channels.retain(|channel| channel.member != member);
        self.segment.leave_channel(self.me);
    }

    #[cold]
    pub(super) fn handle_marker(&mut self, member: usize, marker: Marker, sink: &mut impl Sink) {
        let (peer, leads) = (self.members[member].0, self.me < member);
        match marker {
            Marker::Open(number) => {
                if !leads {
                    self.add_channel(member, number);
                }
                // SAFETY: the consumer goes into `self`, and the marker comes once for each ring.
                let consumer =
                    unsafe { Consumer::new(unbound(&self.segment).ring(number, !leads)) };
                let neighbour = self.outgoing_to(member).neighbour;
                self.incoming.push(Incoming {
                    consumer,
                    peer,
                    neighbour,
                });
            }
            Marker::Quit if self.channel(member).is_some_and(|it| it.is_closing) => {}
            Marker::Quit => self.begin_closing(member, Marker::Close),
            Marker::Close => {
                // A higher member that is asked to close at once never opens its ring.
                if let Some(position) = self.incoming.iter().position(|ring| ring.peer == peer) {
                    let mut consumer = self.incoming.swap_remove(position).consumer;
                    let mut take = |header, bytes: &[u8]| sink.frame(peer, header, bytes);
                    while consumer.try_pop(&mut take, drop).is_some() {}
                }
                if leads {
                    let number = self.channel(member).expect("the pair has a channel").number;
                    self.remove_channel(member);
                    // SAFETY: both members have dropped their producers and consumers.
                    unsafe { self.segment.free_channel(number) };
                } else {
                    self.begin_closing(member, Marker::Close);
                }
            }
        }
    }
}
