//! What each arriving frame does. Nothing here sends: answers become chores.

use std::sync::Arc;

use super::link::{Arriving, Chore};
use super::recv::{Recv, Step};
use super::send::{Phase, Send, Stream};
use super::{Event, Layer, State};
use crate::error::Violation;
use crate::message::Body;
use crate::wire::{Carrier, Control, notice_layer, whole_message};
use crate::{
    Error, Failure, Flow, GRAIN, Header, Message, Pack, Peer, Sink, Status, Token, Unpack,
};

impl<S: Pack, D: Unpack> Sink for State<S, D> {
    #[inline(always)]
    fn frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        self.advanced = true;
        // The one case that must be fast: a whole message, whose receive is posted.
        let Some(status) =
            whole_message(from, header, payload).filter(|_| self.links[from].failure.is_none())
        else {
            return self.other_frame(from, header.apart(), payload);
        };
        let Some(id) = self.posted.take(&status.envelope) else {
            self.keep(from, header.apart(), payload);
            return Flow::Continue;
        };
        let recv = &mut self.recvs[id];
        recv.matched(status);
        recv.absorb_whole(payload);
        self.finish_eager(id, &status);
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
fn check_piece(piece: &[u8], arrived: usize, len: usize) -> Result<(), Violation> {
    let left = len - arrived;
    let fits = piece.len() == left || piece.len() < left && piece.len().is_multiple_of(GRAIN);
    fits.then_some(())
        .ok_or(Violation("a piece of the wrong length"))
}

impl<S: Pack, D: Unpack> State<S, D> {
    /// Once the last posted receive is served, what follows is best left in the
    /// transport for the receives that the caller is about to post.
    #[inline(always)]
    fn flow_after_receive(&self) -> Flow {
        if self.posted.is_empty() {
            Flow::Pause
        } else {
            Flow::Continue
        }
    }

    #[inline(never)]
    pub(super) fn keep(&mut self, from: Peer, header: Header, payload: &[u8]) {
        let status = whole_message(from, header, payload).expect("the caller looked");
        self.advanced = true;
        self.counters.unexpected += 1;
        self.unexpected.push(
            #[inline(always)]
            || Message {
                status,
                body: Body::copy_of(payload),
            },
        );
    }

    #[inline(never)]
    fn other_frame(&mut self, from: Peer, header: Header, payload: &[u8]) -> Flow {
        if self.links[from].failure.is_some() {
            return Flow::Continue;
        }
        if let Some(layer) = notice_layer(header)
            && payload.len() <= GRAIN
        {
            return self.notice(from, layer, payload);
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

    /// Its sender is likely to wait for an answer, which a look for the next frame would hold up.
    #[inline(always)]
    fn notice(&mut self, from: Peer, layer: Layer, payload: &[u8]) -> Flow {
        let bytes = Default::default();
        self.events.push_back(Event::Notice { from, layer, bytes });
        if let Some(Event::Notice { bytes, .. }) = self.events.back_mut() {
            bytes.try_extend_from_slice(payload).expect("it fits");
        }
        Flow::Pause
    }

    fn first_piece(&mut self, status: Status, piece: &[u8]) -> Result<Flow, Violation> {
        let from = status.envelope.peer;
        if self.links[from].arriving.is_some() {
            return Err(Violation("a message inside another"));
        }
        self.links[from].arriving = Some(match self.posted.take(&status.envelope) {
            Some(recv) => {
                self.recvs[recv].matched(status);
                Arriving::Matched { recv }
            }
            None => Arriving::Unmatched(Box::new((status, Vec::with_capacity(status.len)))),
        });
        self.next_piece(from, piece)
    }

    fn next_piece(&mut self, from: Peer, piece: &[u8]) -> Result<Flow, Violation> {
        let arriving = &mut self.links[from].arriving;
        match arriving
            .as_mut()
            .ok_or(Violation("a piece of no message"))?
        {
            &mut Arriving::Matched { recv: id } => {
                let recv = &mut self.recvs[id];
                let Recv {
                    status, arrived, ..
                } = *recv;
                check_piece(piece, arrived, status.len)?;
                if recv.absorb(piece) == status.len {
                    *arriving = None;
                    self.finish_eager(id, &status);
                    return Ok(self.flow_after_receive());
                }
            }
            Arriving::Unmatched(partial) => {
                let (status, bytes) = &mut **partial;
                check_piece(piece, bytes.len(), status.len)?;
                bytes.extend_from_slice(piece);
                if bytes.len() == status.len {
                    let body = Body::Boxed(std::mem::take(bytes).into());
                    let message = Message {
                        status: *status,
                        body,
                    };
                    *arriving = None;
                    self.arrive(message);
                }
            }
        }
        Ok(Flow::Continue)
    }

    fn data(&mut self, from: Peer, id: u32, piece: &[u8]) -> Result<Flow, Violation> {
        let recv = self.accepted_recv(from, id)?;
        let Recv {
            accepted, arrived, ..
        } = *recv;
        check_piece(piece, arrived, accepted)?;
        if recv.absorb(piece) < accepted {
            return Ok(Flow::Continue);
        }
        self.finish_recv(id);
        Ok(self.flow_after_receive())
    }

    fn arrive(&mut self, message: Message) {
        match self.posted.take(message.envelope()) {
            Some(recv) => self.deliver(message, recv),
            None => {
                self.counters.unexpected += 1;
                self.unexpected.push(|| message);
            }
        }
    }

    fn control(&mut self, peer: Peer, control: Control) -> Result<(), Violation> {
        match control {
            Control::Offer {
                envelope,
                len,
                send,
                from,
                starved,
            } => {
                if starved
                    && let Some(bytes) = self.budget.relieve(&mut self.links[peer].account, len)
                {
                    self.links.grant(peer, bytes);
                }
                let body = from.map_or(Body::Offered { send }, |from| Body::Exposed { send, from });
                self.arrive(Message {
                    status: Status { envelope, len },
                    body,
                });
            }
            Control::Accept {
                send: id,
                recv,
                len,
                into,
            } => {
                let send = self.offered_send(peer, id)?;
                if len > send.data.packed_len() {
                    return Err(Violation("a request for more than was offered"));
                }
                send.exposure = None;
                send.phase = match into {
                    Some(into) => Phase::Accepted { recv, len, into },
                    None => Phase::Streaming {
                        carrier: Stream::Accepted { recv },
                        sent: 0,
                        len,
                    },
                };
                self.links.add_send(peer, id);
            }
            Control::Taken { send } => {
                self.offered_send(peer, send)?;
                self.finish_send(send, Ok(()));
            }
            Control::Written { recv } => {
                self.accepted_recv(peer, recv)?;
                self.finish_recv(recv);
            }
            Control::Revoke { envelope, send } => {
                if self
                    .unexpected
                    .withdraw(envelope, |m| m.is_offer_of(send))
                    .is_some()
                {
                    self.links
                        .add_chore(peer, Chore::Tell(Control::Revoked { send }));
                }
            }
            Control::Revoked { send } => {
                self.offered_send(peer, send)?;
                self.finish_send(send, Err(Error::Cancelled));
            }
            Control::Credit { bytes } => {
                let available = &mut self.links[peer].account.available;
                *available = available.saturating_add(bytes);
            }
        }
        Ok(())
    }

    fn offered_send(&mut self, peer: Peer, id: u32) -> Result<&mut Send<S>, Violation> {
        self.sends
            .running(id)
            .filter(|send| send.envelope.peer == peer && matches!(send.phase, Phase::Offered))
            .ok_or(Violation("an answer to no offer"))
    }

    fn accepted_recv(&mut self, peer: Peer, id: u32) -> Result<&mut Recv<D>, Violation> {
        self.recvs
            .running(id)
            .filter(|recv| recv.step == Step::Accepted && recv.status.envelope.peer == peer)
            .ok_or(Violation("a payload that was not asked for"))
    }
}
