//! What each arriving frame does. Nothing here sends: answers are queued as control operations.

use std::ops::Range;
use std::sync::Arc;

use tracing::trace;

use super::State;
use super::link::{Arriving, Closing};
use super::recv::{Recv, Step};
use super::send::{Phase, Send, Stream};
use super::staging::{Feed, Owner, STAGED};
use super::turns::ends_turn;
use crate::error::Violation;
use crate::matching::Node;
use crate::message::Body;
use crate::wire::{Carrier, Control, MAX_EAGER, active_message, whole_message};
use crate::{
    Envelope, Failure, Flow, GRAIN, Header, Message, Pack, Peer, RemoteAddr, Sink, Status, Token,
    Unpack,
};

impl<S: Pack, D: Unpack> Sink for State<S, D> {
    #[inline(always)]
    fn frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        (self.advanced, self.last_heard) = (true, from);
        let link = &mut self.links[from];
        link.frames_in += 1;
        // The one case that must be fast: a whole message, whose receive is posted.
        let Some(status) = whole_message(from, header, payload).filter(|_| link.failure.is_none())
        else {
            return self.other_frame(from, header.copied(), payload);
        };
        let Some(id) = self.posted.take(&status.envelope) else {
            self.keep(from, header.copied(), payload);
            return Flow::Continue;
        };
        let arrival = self.next_arrival();
        let recv = &mut self.recvs[id];
        if recv.matched(status, arrival) {
            recv.place.unpack(0, payload);
            self.recvs.finish(id, &mut self.layers);
        } else {
            self.truncate(id, payload);
        }
        self.free(from, status.len);
        self.flow_after_receive()
    }

    fn completed(&mut self, token: Token, result: Result<u64, Failure>) {
        self.advanced = true;
        self.transfer_completed(token, result);
    }

    fn failed(&mut self, peer: Peer, failure: Failure) {
        self.fail_peer(peer, failure);
    }
}

/// Checks that `piece` may follow `arrived` bytes of a payload of `len`.
pub(super) fn check_piece(piece: &[u8], arrived: usize, len: usize) -> Result<(), Violation> {
    let left = len - arrived;
    let fits = piece.len() == left || piece.len() < left && piece.len().is_multiple_of(GRAIN);
    fits.then_some(())
        .ok_or(Violation("a piece of the wrong length"))
}

impl<S: Pack, D: Unpack> State<S, D> {
    /// Once the last posted receive is served, what follows is best left in the
    /// transport for the receives that the caller is about to post.
    #[inline]
    fn flow_after_receive(&self) -> Flow {
        if self.posted.is_empty() {
            self.pause
        } else {
            Flow::Continue
        }
    }

    #[inline]
    fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals - 1
    }

    #[cold]
    fn truncate(&mut self, slot: u32, payload: &[u8]) {
        self.fill(slot, payload.into());
    }

    /// Queues a whole eager message that no posted receive matches.
    #[inline(never)]
    pub(super) fn keep(&mut self, from: Peer, header: Header, payload: &[u8]) {
        let status = whole_message(from, header, payload).expect("the caller looked");
        self.advanced = true;
        self.counters.unexpected += 1;
        self.links[from].account.hold(status.len);
        let arrival = self.next_arrival();
        self.unexpected.push(
            #[inline(always)]
            || Message {
                status,
                arrival,
                body: Body::copy_of(payload),
            },
        );
    }

    #[inline(never)]
    fn other_frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        if self.links[from].failure.is_some() {
            return Flow::Continue;
        }
        if let Some((layer, word)) = active_message(header)
            && payload.len() <= GRAIN
        {
            self.layers.push_active(layer, from, word, payload);
            // Its sender is likely to wait for an answer, which a look for the next frame holds up.
            return self.pause;
        }
        let handled = match Carrier::decode(from, header) {
            Some(Carrier::Eager { envelope, len }) => {
                self.first_piece(Status { envelope, len }, payload)
            }
            Some(Carrier::More) => self.next_piece(from, payload),
            Some(Carrier::Data { recv }) => self.data(from, recv, payload),
            None => Control::decode(from, header, payload)
                .and_then(|control| self.control(from, control))
                .map(|()| Flow::Continue),
        };
        handled.unwrap_or_else(|violation| {
            self.fail_peer(from, Arc::new(violation));
            Flow::Continue
        })
    }

    fn first_piece(&mut self, status: Status, piece: &[u8]) -> Result<Flow, Violation> {
        let from = status.envelope.peer;
        if self.links[from].arriving.is_some() {
            return Err(Violation("a message inside another"));
        }
        let (arrival, posted) = (self.next_arrival(), self.posted.take(&status.envelope));
        let arriving = match posted {
            Some(slot) if self.recvs[slot].matched(status, arrival) => Arriving::Recv(slot),
            _ => {
                self.links[from].account.hold(status.len);
                let number = self.stage(status, Feed::Eager, true);
                let message = Message {
                    status,
                    arrival,
                    body: Body::Staged(number),
                };
                self.deliver_or_queue(message, posted);
                Arriving::Staged(number)
            }
        };
        self.links[from].arriving = Some(arriving);
        self.next_piece(from, piece)
    }

    fn next_piece(&mut self, from: Peer, piece: &[u8]) -> Result<Flow, Violation> {
        match (self.links[from].arriving).ok_or(Violation("a piece of no message"))? {
            Arriving::Recv(slot) => {
                let recv = &mut self.recvs[slot];
                let len = recv.status.len;
                check_piece(piece, recv.arrived, len)?;
                if recv.absorb(piece) {
                    self.links[from].arriving = None;
                    self.finish_recv(slot);
                    self.free(from, len);
                    return Ok(self.flow_after_receive());
                }
            }
            Arriving::Staged(number) => {
                if self.stage_piece(from, number, Feed::Eager, piece)? {
                    self.links[from].arriving = None;
                }
            }
        }
        Ok(Flow::Continue)
    }

    fn data(&mut self, from: Peer, slot: u32, piece: &[u8]) -> Result<Flow, Violation> {
        if slot & STAGED != 0 {
            self.stage_piece(from, slot & !STAGED, Feed::Data, piece)?;
            return Ok(Flow::Continue);
        }
        let recv = self.accepted_recv(from, slot)?;
        check_piece(piece, recv.arrived, recv.accepted)?;
        let before = recv.arrived;
        if recv.absorb(piece) {
            self.finish_recv(slot);
            return Ok(self.flow_after_receive());
        }
        if !ends_turn(before, recv.arrived) {
            return Ok(Flow::Continue);
        }
        // A sender that keeps up would otherwise keep the caller from what has come meanwhile.
        self.turns += 1;
        Ok(Flow::Pause)
    }

    fn offer(&mut self, envelope: Envelope, len: usize, body: Body, starved: bool) {
        let message = Message {
            status: Status { envelope, len },
            arrival: self.next_arrival(),
            body,
        };
        let starved = starved && len <= MAX_EAGER && matches!(message.body, Body::Offered { .. });
        let queued = self.arrive(message);
        if starved {
            self.handle_starved(envelope.peer, len, queued);
        }
        if let Some((peer, send)) = queued.and_then(|at| self.stranded_offer(&self.unexpected[at]))
        {
            self.links.tell(peer, Control::Stranded { send });
        }
    }

    fn control(&mut self, peer: Peer, control: Control) -> Result<(), Violation> {
        trace!(from = %peer, ?control, "control frame received");
        match control {
            Control::Offer {
                envelope,
                len,
                send,
                from,
                starved,
                lent,
            } => {
                if lent {
                    self.loans(peer).handle_offer();
                }
                let body = from.map_or(Body::Offered { send }, |from| Body::Exposed { send, from });
                self.offer(envelope, len, body, starved);
            }
            Control::Accept {
                send,
                recv,
                len,
                into,
            } => self.handle_accept(peer, send, recv, 0..len, into)?,
            Control::Resume { send, recv, rest } => {
                self.handle_accept(peer, send, recv, rest, None)?;
            }
            Control::Polling(is_polling) => self.loans(peer).handle_polling(is_polling),
            Control::Taken { send } => {
                self.offered_send(peer, send)?;
                self.finish_send(send);
            }
            Control::Written { recv } => {
                self.accepted_recv(peer, recv)?;
                self.finish_recv(recv);
            }
            Control::Revoke { envelope, send } => {
                let is_it = |message: &Message| message.offer() == Some(send);
                if let Some(found) = self.unexpected.find_exactly(envelope, is_it) {
                    drop(self.take_unexpected(found));
                    self.links.tell(peer, Control::Revoked { send });
                }
            }
            Control::Revoked { send } => {
                self.offered_send(peer, send)?;
                self.finish_revoked(send);
            }
            Control::Credit { bytes } => {
                let link = &mut self.links[peer];
                (link.credit, link.exhausted) = (link.credit.saturating_add(bytes), false);
            }
            Control::Recall { bytes } => self.refund(peer, bytes),
            Control::Exhausted => {
                self.links[peer].exhausted = true;
                self.refund(peer, usize::MAX);
            }
            Control::Refund { bytes } => self.handle_refund(peer, bytes),
            Control::Watch => self.handle_watch(peer),
            Control::Closed => self.links[peer].theirs = Closing::Told,
            Control::Stranded { send } => {
                if let Phase::Offered { stranded, .. } = &mut self.offered_send(peer, send)?.phase {
                    *stranded = true;
                }
            }
        }
        Ok(())
    }

    fn handle_accept(
        &mut self,
        peer: Peer,
        id: u32,
        recv: u32,
        Range { start, end: len }: Range<usize>,
        into: Option<RemoteAddr>,
    ) -> Result<(), Violation> {
        let send = self.offered_send(peer, id)?;
        if len > send.data.packed_len() {
            return Err(Violation("a request for more than was offered"));
        }
        let was_lent = send.exposure.take().is_some();
        if start > 0 && !(was_lent && start < len && start.is_multiple_of(GRAIN)) {
            return Err(Violation("a request that starts at a wrong place"));
        }
        send.phase = match into {
            Some(into) => Phase::Accepted { recv, len, into },
            None => Phase::Streaming {
                carrier: Stream::Accepted { recv },
                sent: start,
                len,
            },
        };
        self.links.block(peer).payloads.push_back(id);
        Ok(())
    }

    fn offered_send(&mut self, peer: Peer, id: u32) -> Result<&mut Send<S>, Violation> {
        self.sends
            .running(id)
            .filter(|send| {
                send.envelope.peer == peer && matches!(send.phase, Phase::Offered { .. })
            })
            .ok_or(Violation("an answer to no offer"))
    }

    fn accepted_recv(&mut self, peer: Peer, id: u32) -> Result<&mut Recv<D>, Violation> {
        self.recvs
            .running(id)
            .filter(|recv| recv.step == Step::Accepted && recv.status.envelope.peer == peer)
            .ok_or(Violation("a payload that was not asked for"))
    }
}

impl<S, D: Unpack> State<S, D> {
    /// Brings a message into matching. Returns its place in the queue, unless a receive has it.
    pub(super) fn arrive(&mut self, message: Message) -> Option<Node> {
        let posted = self.posted.take(message.envelope());
        self.deliver_or_queue(message, posted)
    }

    fn deliver_or_queue(&mut self, message: Message, posted: Option<u32>) -> Option<Node> {
        if let Some(slot) = posted {
            self.deliver(message, slot);
            return None;
        }
        self.counters.unexpected += 1;
        let node = self.unexpected.insert(message);
        if let Body::Staged(number) = self.unexpected[node].body {
            self.staging[number as usize].owner = Owner::Queue(node);
        }
        Some(node)
    }
}
