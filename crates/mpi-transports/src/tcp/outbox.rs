//! The one-sided traffic that waits for room on one connection. It goes straight from users' buffers.

use std::collections::VecDeque;
use std::io;

use eager_rndv::{Access, RemoteAddr, Token};

use super::exposures::{Exposures, Span};
use super::socket;
use super::spill::Outlet;
use super::wire::{HEAD, Record};

/// Long transfers are cut into records of this size, between which frames may pass.
const CHUNK: usize = 2 << 20;

pub(super) enum Job {
    /// A record with no body.
    Tell(Record),
    Write {
        from: Span,
        to: RemoteAddr,
        token: Token,
    },
    /// The answer to a read.
    Serve { from: RemoteAddr, len: usize },
}

#[derive(Default)]
pub(super) struct Outbox {
    pub(super) jobs: VecDeque<Job>,
    /// How much of the first job's current record has gone.
    sent: usize,
    /// Whether the outlet may hold the rest of a batch of frames.
    pub(super) spilled: bool,
    /// Whether a frame was refused, and should get its turn after the current record.
    frame_waits: bool,
    /// How many of the jobs end a request of the peer's.
    pub(super) answers: usize,
}

impl Outbox {
    /// Whether a frame may go now.
    #[inline]
    pub(super) fn admit_frame(&mut self) -> bool {
        self.frame_waits = self.spilled || self.sent > 0;
        !self.frame_waits
    }

    /// Sends what fits, and names the writes that are `done`. Returns whether nothing is left.
    pub(super) fn pump(
        &mut self,
        outlet: &Outlet,
        exposures: &Exposures,
        mut done: impl FnMut(Token),
    ) -> io::Result<bool> {
        if self.spilled && !outlet.drain()? {
            return Ok(false);
        }
        self.spilled = false;
        while let Some(job) = self.jobs.front_mut() {
            if self.sent == 0 && std::mem::take(&mut self.frame_waits) {
                return Ok(false);
            }
            let mut send = |record: Record, body: Span| {
                // SAFETY: it is empty, a write's buffer before its completion, or a locked exposure.
                let body = unsafe { body.0.as_ref() };
                let head = &record.encode()[self.sent.min(HEAD)..];
                let rest = &body[self.sent.saturating_sub(HEAD)..];
                self.sent += socket::send(&outlet.socket, head, rest)?;
                Ok(self.sent == HEAD + body.len())
            };
            match job {
                Job::Tell(record) => {
                    if !send(*record, Span::empty())? {
                        return Ok(false);
                    }
                    self.answers -= usize::from(matches!(record, Record::Done { .. }));
                    self.jobs.pop_front();
                }
                Job::Write { from, to, token } => {
                    let len = from.len().min(CHUNK);
                    let chunk = from.part(0, len).expect("it has that many");
                    if !send(Record::Write { to: *to, len }, chunk)? {
                        return Ok(false);
                    }
                    from.skip(len);
                    *to = to.offset(len as u64);
                    if from.len() == 0 {
                        done(*token);
                        self.jobs.pop_front();
                    }
                }
                Job::Serve { from, len: left } => {
                    let len = CHUNK.min(*left);
                    let serve = |chunk| send(Record::Data { len }, chunk);
                    if !exposures.with(*from, len, Access::Read, serve)? {
                        return Ok(false);
                    }
                    (*from, *left) = (from.offset(len as u64), *left - len);
                    if *left == 0 {
                        *job = Job::Tell(Record::Done { value: 0 });
                    }
                }
            }
            self.sent = 0;
        }
        self.frame_waits = false;
        Ok(true)
    }
}
