//! The target's side: carrying out each origin's batches, in order.

use std::collections::VecDeque;
use std::mem;
use std::ptr::NonNull;

use eager_rndv::{Message, Pattern, Peer, RecvId};

use crate::action::Place;
use crate::control::{Control, Ticket};
use crate::epoch::Epochs;
use crate::network::{NOTHING, Transfer};
use crate::regions::Regions;
use crate::window::View;
use crate::windows::{Shared, State, room};
use crate::wire::{Address, BATCH, LONGEST, Lane, REFUSED, Record, Request};
use crate::{Action, Network, Windows};

/// What one origin has asked of one window.
#[derive(Default)]
pub(crate) struct Stream {
    batches: VecDeque<Batch>,
    /// How much of the first batch is done, and its reply so far.
    done: usize,
    reply: Reply,
    /// Replies that wait for their batches' long payloads.
    replies: VecDeque<(Address, Reply)>,
    lock: Option<Ticket>,
    /// Its lock may never be granted, since a member is lost, so all that it asks is refused.
    is_stranded: bool,
    is_busy: bool,
}

struct Batch {
    address: Address,
    bytes: Vec<u8>,
    /// The receive and the length, until all of it is here.
    arriving: Option<(RecvId, usize)>,
}

#[derive(Default)]
struct Reply {
    bytes: Vec<u8>,
    transfers: Vec<Transfer>,
    refused: bool,
}

/// What a stream works on.
struct Server<'a> {
    network: &'a mut dyn Network,
    shared: &'a mut Shared,
    view: &'a View,
    regions: &'a Regions,
    epochs: &'a mut Epochs,
    control: Control,
    origin: Peer,
}

impl Windows {
    pub(crate) fn serve(&mut self, network: &mut dyn Network) {
        let batches = Pattern {
            peer: None,
            context: self.shared.context,
            tag: Some(BATCH),
        };
        while let Some(message) = network.claim(batches) {
            self.admit(network, message);
        }
        self.busy_streams.retain(|&(slot, origin)| {
            let State {
                view,
                streams,
                regions,
                epochs,
                control,
                ..
            } = &mut self.states[slot as usize];
            let stream = streams.get_mut(&origin).expect("streams are kept");
            stream.advance(&mut Server {
                network,
                shared: &mut self.shared,
                view,
                regions,
                epochs,
                control: *control,
                origin,
            });
            stream.is_busy = !stream.batches.is_empty() || !stream.replies.is_empty();
            stream.is_busy
        });
    }

    fn admit(&mut self, network: &mut dyn Network, message: Message) {
        let (origin, len) = (message.status().envelope.peer, message.status().len);
        let address = Address::decode(message.status().envelope.word);
        let state = (self.states.get_mut(address.to as usize))
            .filter(|state| state.view.group.contains(origin.0) && len <= LONGEST);
        let Some(state) = state else {
            network.discard(message);
            let reply = Reply {
                refused: true,
                ..Reply::default()
            };
            return reply.send(network, &mut self.shared, origin, address);
        };
        let mut bytes = self.shared.buffer();
        // SAFETY: the batch keeps the vector until the receive has ended.
        let id = unsafe { network.recv_claimed(message, room(&mut bytes, len)) };
        let stream = state.streams.entry(origin).or_default();
        stream.batches.push_back(Batch {
            address,
            bytes,
            arriving: Some((id, len)),
        });
        if !mem::replace(&mut stream.is_busy, true) {
            self.busy_streams.push((address.to, origin));
        }
    }
}

impl Reply {
    fn has_moved(&mut self, network: &mut dyn Network) -> bool {
        // A failure is the origin's, which cannot be told.
        (self.transfers).retain(|transfer| transfer.poll(network).is_none());
        self.transfers.is_empty()
    }

    fn send(self, network: &mut dyn Network, shared: &mut Shared, origin: Peer, address: Address) {
        if address.wants_reply {
            let word = if self.refused { REFUSED } else { 0 };
            let to = (origin, Lane::Reply.tag(address.from), word);
            shared.send(network, to, self.bytes);
        }
    }
}

impl Stream {
    /// Whether the engine has no hold on the window's memory or the stream's.
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_busy
    }

    fn advance(&mut self, server: &mut Server<'_>) {
        while let Some(mut batch) = self.batches.pop_front() {
            if !self.run(server, &mut batch) {
                self.batches.push_front(batch);
                break;
            }
            self.done = 0;
            (self.replies).push_back((batch.address, mem::take(&mut self.reply)));
            server.shared.recycle(batch.bytes);
        }
        self.send_replies(server);
    }

    /// Returns whether all have gone.
    fn send_replies(&mut self, server: &mut Server<'_>) -> bool {
        while let Some((address, reply)) =
            (self.replies).pop_front_if(|(_, reply)| reply.has_moved(server.network))
        {
            reply.send(server.network, server.shared, server.origin, address);
        }
        self.replies.is_empty()
    }

    /// Returns whether the batch is done.
    fn run(&mut self, server: &mut Server<'_>, batch: &mut Batch) -> bool {
        if let Some((id, len)) = batch.arriving {
            match server.network.poll_recv(id) {
                None => return false,
                // SAFETY: the receive has filled that many bytes.
                Some(Ok(_)) => unsafe { batch.bytes.set_len(len) },
                Some(Err(_)) => {}
            }
            batch.arriving = None;
        }
        while self.done < batch.bytes.len() {
            let record = Record::decode(&batch.bytes[self.done..]);
            let Some((record, rest)) = record.filter(|_| !self.is_stranded) else {
                self.reply.refused = true;
                break;
            };
            if !self.carry_out(server, &record, batch.address) {
                return false;
            }
            self.done = batch.bytes.len() - rest.len();
        }
        true
    }

    /// Returns `false` if the record must wait.
    fn carry_out(
        &mut self,
        server: &mut Server<'_>,
        record: &Record<'_>,
        address: Address,
    ) -> bool {
        match record.request {
            Request::Access(action) => return self.access(server, action, record),
            Request::LongPut | Request::LongGet => self.transfer(server, record, address),
            Request::Lock(lock) => {
                let ticket = *self
                    .lock
                    .get_or_insert_with(|| server.control.enqueue(lock));
                if !server.control.poll(ticket, server.view.rank) {
                    self.is_stranded = server.view.check(server.network).is_err();
                    self.reply.refused |= self.is_stranded;
                    return self.is_stranded;
                }
            }
            Request::Post => server.epochs.posts.add(server.origin),
            Request::Unlock | Request::Complete
                if !(self.send_replies(server) && self.reply.has_moved(server.network)) =>
            {
                return false;
            }
            Request::Unlock => match self.lock.take() {
                Some(ticket) => {
                    (server.shared).release(server.network, server.view, server.control, ticket);
                }
                None => self.reply.refused = true,
            },
            Request::Complete => server.epochs.completions.add(server.origin),
        }
        true
    }

    fn access(&mut self, server: &mut Server<'_>, action: Action, record: &Record<'_>) -> bool {
        let reply = &mut self.reply;
        let before = reply.bytes.len();
        let after = before + if action.reads() { record.len } else { 0 };
        let Some(place) = (server.regions.find(record.runs)).filter(|_| after <= LONGEST) else {
            reply.refused = true;
            return true;
        };
        let _updating = match action.is_atomic().then(|| server.control.update()) {
            Some(None) => {
                let hopeless = server.shared.stall(server.network).is_err();
                reply.refused |= hopeless;
                return hopeless;
            }
            updating => updating,
        };
        if before == 0 && after > 0 {
            reply.bytes = server.shared.buffer();
        }
        reply.bytes.resize(after, 0);
        let (old, workshop) = (&mut reply.bytes[before..], &mut server.shared.workshop);
        // SAFETY: the place is in the window, decoding checked the sizes, and we may update.
        unsafe { action.perform(&place, record.operands, old, workshop) };
        true
    }

    fn transfer(&mut self, server: &mut Server<'_>, record: &Record<'_>, address: Address) {
        let start = (server.regions.find(record.runs)).and_then(|place| place.contiguous());
        self.reply.refused |= start.is_none();
        // Even a refusal takes its turn in the lane.
        let bytes = start.map_or(NOTHING, |at| NonNull::slice_from_raw_parts(at, record.len));
        let Server {
            network,
            shared,
            origin,
            ..
        } = server;
        // SAFETY: the bytes are in the window, which stays open until its streams are idle.
        let transfer = unsafe {
            if record.request == Request::LongPut {
                let pattern = shared.pattern(*origin, Lane::Put.tag(address.from));
                Some(Transfer::Recv(network.recv(pattern, bytes)))
            } else {
                let to = (*origin, Lane::Get.tag(address.from), 0);
                shared.lend(*network, to, bytes).map(Transfer::Send)
            }
        };
        self.reply.transfers.extend(transfer);
    }
}
