//! What a waiting rank and its launcher tell each other.

use std::sync::Arc;

use ctxid::ContextId;
use eager_rndv::{Context, Pattern, Peer};
use mpi_launch::Notice;

use crate::worker::unwind;
use crate::{Runtime, window};

/// How many waits an answer spells out.
const WAITS_SHOWN: usize = 4;

/// A wait that the engine's list of requests does not explain.
pub(crate) enum Stall {
    Collective(String),
    Probe(Pattern),
    /// In words that follow "waits", with the processes that it needs.
    Window(String, Vec<Peer>),
}

/// A pending send or receive, with the words for it.
type Transfer = (&'static str, &'static str, Pattern);

impl Runtime {
    /// Acts on what the launcher has said since the last time, for a thread that waits for `stalls`.
    /// Ends a rank that has lost its launcher, since nobody else will.
    pub(crate) fn hear_launcher(&self, stalls: &[Stall]) {
        let Err(error) = self.handle_notices(stalls) else {
            return;
        };
        if self.is_process {
            Self::abort(1, &error.to_string());
        }
        self.halt(&error.to_string());
        unwind();
    }

    fn handle_notices(&self, stalls: &[Stall]) -> Result<(), mpi_launch::Error> {
        while let Some(notice) = { self.bootstrap().poll_notice()? } {
            match notice {
                Notice::Death { rank, cause } => {
                    let cause = Arc::new(std::io::Error::other(cause));
                    for worker in self.all_workers() {
                        self.on(worker, |core| core.engine.fail(Peer(rank), cause.clone()));
                    }
                }
                Notice::Inquiry => {
                    let transfers = self.transfers();
                    let awaited = awaited(stalls, &transfers);
                    self.bootstrap()
                        .answer(&activity(stalls, &transfers), &awaited)?;
                }
            }
        }
        Ok(())
    }

    fn transfers(&self) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for worker in self.all_workers() {
            self.look(worker, |core| {
                let (recvs, sends) = (core.engine.pending_recvs(), core.engine.pending_sends());
                transfers.extend(recvs.map(|(_, pattern)| ("to receive", "from", pattern)));
                transfers.extend(sends.map(|(_, envelope)| ("to send", "to", envelope.into())));
            });
        }
        transfers
    }
}

/// The processes that some unfinished operation needs.
fn awaited(stalls: &[Stall], transfers: &[Transfer]) -> Vec<u32> {
    let stalls = stalls.iter().flat_map(|stall| match stall {
        Stall::Probe(pattern) => pattern.peer.as_slice(),
        Stall::Window(_, peers) => peers,
        Stall::Collective(_) => &[],
    });
    let transfers = transfers.iter().filter_map(|(.., pattern)| pattern.peer);
    let mut awaited: Vec<_> = stalls
        .copied()
        .chain(transfers)
        .map(|peer| peer.0)
        .collect();
    awaited.sort_unstable();
    awaited.dedup();
    awaited
}

/// Completes a sentence whose subject is this rank. Peers are named by their rank in the world.
fn activity(stalls: &[Stall], transfers: &[Transfer]) -> String {
    let stalls = stalls.iter().map(|stall| match stall {
        // What follows the call is a rank in its group, which would read as one in the world.
        Stall::Collective(call) => {
            format!("in {}", call.split(", waiting for").next().unwrap_or(call))
        }
        Stall::Window(what, _) => what.clone(),
        Stall::Probe(pattern) => format!("to probe {}", describe("from", *pattern)),
    });
    let transfers = (transfers.iter())
        .map(|&(verb, way, pattern)| format!("{verb} {}", describe(way, pattern)));
    let mut waits = stalls.chain(transfers);
    let shown: Vec<_> = waits.by_ref().take(WAITS_SHOWN).collect();
    match (shown.is_empty(), waits.count()) {
        (true, _) => "polls MPI, with nothing pending".into(),
        (false, 0) => format!("waits {}", shown.join("; ")),
        (false, more) => format!("waits {}; and for {more} more", shown.join("; ")),
    }
}

fn describe(way: &str, Pattern { peer, context, tag }: Pattern) -> String {
    let peer = peer.map_or("any rank".into(), |peer| format!("rank {}", peer.0));
    let tag = tag.map_or("any tag".into(), |tag| format!("tag {}", tag.0));
    match context {
        window::CONTEXT => format!("part of an access to a window {way} {peer}"),
        // A context ID leaves its top two bits for collective traffic.
        Context(id) if id >> 62 != 0 => format!("part of a collective {way} {peer}"),
        Context(id) if id == ContextId::WORLD.to_u64() => format!("{way} {peer} with {tag}"),
        Context(id) => format!("{way} {peer} with {tag} on communicator {id:#x}"),
    }
}
