//! What a waiting rank and its launcher tell each other.

use std::sync::Arc;

use ctxid::ContextId;
use eager_rndv::{Context, Pattern, Peer};
use mpi_launch::Notice;

use super::{Core, Stall, window};
use crate::Result;

/// How many waits an answer spells out.
const WAITS_SHOWN: usize = 4;

impl Core {
    /// Acts on what the launcher has said since the last time. Ends a process that has lost its
    /// launcher, since nobody else will.
    pub(crate) fn hear_launcher(&mut self) {
        if let Err(error) = self.handle_notices() {
            mpi_launch::abort(1, &error.to_string());
        }
    }

    fn handle_notices(&mut self) -> Result<()> {
        while let Some(notice) = self.launcher.poll_notice()? {
            match notice {
                Notice::Death { rank, cause } => self
                    .post()
                    .fail(Peer(rank), Arc::new(std::io::Error::other(cause))),
                Notice::Inquiry => self.launcher.answer(&self.activity(), &self.awaited())?,
            }
        }
        Ok(())
    }

    /// The processes that some unfinished operation needs.
    fn awaited(&self) -> Vec<u32> {
        let stalls = self.stalls.iter().flat_map(|stall| match stall {
            Stall::Probe(pattern) => pattern.peer.as_slice(),
            Stall::Window(_, peers) => peers,
            Stall::Collective(_) => &[],
        });
        let sources = self
            .engine
            .pending_recvs()
            .filter_map(|(_, pattern)| pattern.peer);
        let destinations = self
            .engine
            .pending_sends()
            .map(|(_, envelope)| envelope.peer);
        let mut awaited: Vec<_> = stalls
            .copied()
            .chain(sources)
            .chain(destinations)
            .map(|peer| peer.0)
            .collect();
        awaited.sort_unstable();
        awaited.dedup();
        awaited
    }

    /// Completes a sentence whose subject is this rank. Peers are named by their rank in the world.
    fn activity(&self) -> String {
        let stalls = self.stalls.iter().map(|stall| match stall {
            // What follows the call is a rank in its group, which would read as one in the world.
            Stall::Collective(call) => {
                format!("in {}", call.split(", waiting for").next().unwrap_or(call))
            }
            Stall::Window(what, _) => what.clone(),
            Stall::Probe(pattern) => format!("to probe {}", describe("from", *pattern)),
        });
        let recvs = self
            .engine
            .pending_recvs()
            .map(|(_, pattern)| ("to receive", "from", pattern));
        let sends = self.engine.pending_sends().map(|(_, sent)| {
            (
                "to send",
                "to",
                Pattern {
                    peer: Some(sent.peer),
                    context: sent.context,
                    tag: Some(sent.tag),
                },
            )
        });
        let transfers = recvs
            .chain(sends)
            .map(|(verb, way, pattern)| format!("{verb} {}", describe(way, pattern)));
        let mut waits = stalls.chain(transfers);
        let shown: Vec<_> = waits.by_ref().take(WAITS_SHOWN).collect();
        match (shown.is_empty(), waits.count()) {
            (true, _) => "polls MPI, with nothing pending".into(),
            (false, 0) => format!("waits {}", shown.join("; ")),
            (false, more) => format!("waits {}; and for {more} more", shown.join("; ")),
        }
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
