//! A seeded network for all the ranks of a group, in one thread.
//!
//! A send is either buffered or read only when it is delivered, and messages arrive in unaligned
//! pieces, last piece first.

use std::cell::RefCell;
use std::ptr::NonNull;

use collectives::{Envelope, Landing, Network, Rank, Stray};
use fastrand::Rng;

/// The error of a send to the rank that has failed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Unreachable(pub(crate) Rank);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot reach {}", self.0)
    }
}

enum Payload {
    Buffered(Vec<u8>),
    Lent { data: NonNull<[u8]>, request: usize },
}

struct Message {
    header: Stray,
    payload: Payload,
}

struct Posted {
    from: Rank,
    sequence: u32,
    landing: Landing,
    request: usize,
}

#[derive(Default)]
struct Inbox {
    travelling: Vec<Message>,
    unexpected: Vec<Message>,
    posted: Vec<Posted>,
}

#[derive(Clone, Copy)]
enum Request {
    Pending,
    Done(Envelope),
    Over,
}

struct State {
    rng: Rng,
    inboxes: Vec<Inbox>,
    requests: Vec<Request>,
    failed: Option<Rank>,
}

pub(crate) struct World(RefCell<State>);

/// One rank's end of a [`World`].
pub(crate) struct Port<'a>(&'a RefCell<State>, usize);

impl World {
    pub(crate) fn new(ranks: usize, seed: u64, failed: Option<Rank>) -> Self {
        let inboxes = (0..ranks).map(|_| Inbox::default()).collect();
        Self(RefCell::new(State {
            rng: Rng::with_seed(seed),
            inboxes,
            requests: Vec::new(),
            failed,
        }))
    }

    pub(crate) fn port(&self, rank: usize) -> Port<'_> {
        Port(&self.0, rank)
    }

    /// Delivers some messages to each rank, and says whether there were any.
    pub(crate) fn progress(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        let mut busy = false;
        for inbox in state
            .inboxes
            .iter_mut()
            .filter(|inbox| !inbox.travelling.is_empty())
        {
            busy = true;
            for message in inbox
                .travelling
                .drain(..state.rng.usize(..=inbox.travelling.len()))
            {
                match inbox
                    .posted
                    .iter()
                    .position(|posted| message.matches(posted))
                {
                    Some(index) => message.land(
                        &inbox.posted.remove(index),
                        &mut state.requests,
                        &mut state.rng,
                    ),
                    None => inbox.unexpected.push(message),
                }
            }
        }
        busy
    }

    /// Whether every message was received or dropped.
    pub(crate) fn is_empty(&self) -> bool {
        let is_empty = |inbox: &Inbox| inbox.travelling.is_empty() && inbox.unexpected.is_empty();
        self.0.borrow().inboxes.iter().all(is_empty)
    }

    /// Whether every request was seen to its end or abandoned.
    pub(crate) fn requests_are_over(&self) -> bool {
        self.0
            .borrow()
            .requests
            .iter()
            .all(|request| matches!(request, Request::Over))
    }
}

impl Message {
    fn matches(&self, posted: &Posted) -> bool {
        (self.header.from, self.header.sequence) == (posted.from, posted.sequence)
    }

    fn land(self, posted: &Posted, requests: &mut [Request], rng: &mut Rng) {
        let done = Request::Done(self.header.envelope);
        let data = match &self.payload {
            Payload::Buffered(data) => data,
            Payload::Lent { data, request } => {
                requests[*request] = done;
                // SAFETY: the send is not over, or `abandon_send` would have removed the payload.
                unsafe { data.as_ref() }
            }
        };
        let piece_len = Landing::PIECE_ALIGNMENT << rng.u32(..8);
        for (index, piece) in data.chunks(piece_len).enumerate().rev() {
            let unaligned = [&[0], piece].concat();
            // SAFETY: the receive is not over, and the offset is a multiple of the alignment.
            unsafe { posted.landing.deliver(index * piece_len, &unaligned[1..]) };
        }
        requests[posted.request] = done;
    }
}

impl State {
    fn request(&mut self) -> usize {
        self.requests.push(Request::Pending);
        self.requests.len() - 1
    }

    fn test(&mut self, request: usize) -> Option<Envelope> {
        match self.requests[request] {
            Request::Pending => None,
            Request::Done(envelope) => {
                self.end(request);
                Some(envelope)
            }
            Request::Over => panic!("a handle was tested after its end"),
        }
    }

    fn end(&mut self, request: usize) {
        assert!(
            !matches!(self.requests[request], Request::Over),
            "a request ended twice"
        );
        self.requests[request] = Request::Over;
    }
}

impl Network for Port<'_> {
    type Send = usize;
    type Receive = usize;
    type Error = Unreachable;

    unsafe fn send(
        &mut self,
        to: Rank,
        sequence: u32,
        signature: u64,
        data: NonNull<[u8]>,
    ) -> Result<Option<usize>, Unreachable> {
        let state = &mut *self.0.borrow_mut();
        if state.failed == Some(to) {
            return Err(Unreachable(to));
        }
        let request = state.rng.bool().then(|| state.request());
        let payload = match request {
            Some(request) => Payload::Lent { data, request },
            // SAFETY: the caller keeps `data` readable.
            None => Payload::Buffered(unsafe { data.as_ref() }.to_vec()),
        };
        let header = Stray {
            from: Rank(self.1 as u32),
            sequence,
            envelope: Envelope {
                len: data.len(),
                signature,
            },
        };
        state.inboxes[to.0 as usize]
            .travelling
            .push(Message { header, payload });
        Ok(request)
    }

    unsafe fn receive(
        &mut self,
        from: Rank,
        sequence: u32,
        landing: Landing,
    ) -> Result<usize, Unreachable> {
        let state = &mut *self.0.borrow_mut();
        let request = state.request();
        let (posted, inbox) = (
            Posted {
                from,
                sequence,
                landing,
                request,
            },
            &mut state.inboxes[self.1],
        );
        match inbox
            .unexpected
            .iter()
            .position(|message| message.matches(&posted))
        {
            Some(index) => {
                inbox
                    .unexpected
                    .remove(index)
                    .land(&posted, &mut state.requests, &mut state.rng)
            }
            None => inbox.posted.push(posted),
        }
        Ok(request)
    }

    fn test_send(&mut self, send: usize) -> Result<bool, Unreachable> {
        Ok(self.0.borrow_mut().test(send).is_some())
    }

    fn test_receive(&mut self, receive: usize) -> Result<Option<Envelope>, Unreachable> {
        Ok(self.0.borrow_mut().test(receive))
    }

    fn abandon_send(&mut self, send: usize) {
        let state = &mut *self.0.borrow_mut();
        state.end(send);
        let queues = state
            .inboxes
            .iter_mut()
            .flat_map(|inbox| [&mut inbox.travelling, &mut inbox.unexpected]);
        for queue in queues {
            queue.retain(|message| !matches!(message.payload, Payload::Lent { request, .. } if request == send));
        }
    }

    fn signal(&mut self, to: Rank, sequence: u32, signature: u64) {
        let (from, envelope) = (Rank(self.1 as u32), Envelope { len: 0, signature });
        let (header, payload) = (
            Stray {
                from,
                sequence,
                envelope,
            },
            Payload::Buffered(Vec::new()),
        );
        let inbox = &mut self.0.borrow_mut().inboxes[to.0 as usize];
        inbox.travelling.push(Message { header, payload });
    }

    fn abandon_receive(&mut self, receive: usize) {
        let state = &mut *self.0.borrow_mut();
        state.end(receive);
        state.inboxes[self.1]
            .posted
            .retain(|posted| posted.request != receive);
    }

    fn peek(&mut self, from: Option<Rank>, sequence: Option<u32>) -> Option<Stray> {
        let wanted = |header: &Stray| {
            from.unwrap_or(header.from) == header.from
                && sequence.unwrap_or(header.sequence) == header.sequence
        };
        self.0.borrow().inboxes[self.1]
            .unexpected
            .iter()
            .map(|message| message.header)
            .find(wanted)
    }
}
