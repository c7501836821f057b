//! The whole state of a fabric, and the loop that runs it.

use slab::Slab;

use super::host::Host;
use super::net::{Action, Net, Packet, QpId, Reply, Time};
use super::qp::Qp;
use crate::{Access, QpNum, Status};

/// Lower numbers belong to the fabric's management.
const FIRST_QP: u32 = 16;

#[derive(Debug)]
pub(super) struct World {
    pub(super) net: Net,
    pub(super) nodes: Vec<Node>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) host: Host,
    pub(super) qps: Qps,
}

/// A device's queue pairs, by number.
#[derive(Debug, Default)]
pub(super) struct Qps(Slab<Qp>);

impl Qps {
    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn insert(&mut self, make: impl FnOnce(QpNum) -> Qp) -> QpNum {
        let number = QpNum(self.0.vacant_key() as u32 + FIRST_QP);
        self.0.insert(make(number));
        number
    }

    pub(super) fn get(&mut self, number: QpNum) -> Option<&mut Qp> {
        self.0.get_mut(number.0.checked_sub(FIRST_QP)? as usize)
    }

    pub(super) fn remove(&mut self, number: QpNum) {
        self.0.remove((number.0 - FIRST_QP) as usize);
    }
}

/// What a queue pair acts on, apart from itself.
pub(super) struct Env<'a> {
    pub(super) net: &'a mut Net,
    pub(super) host: &'a mut Host,
}

impl World {
    pub(super) fn qp(&mut self, id: QpId) -> Option<(&mut Qp, Env<'_>)> {
        let Node { host, qps } = self.nodes.get_mut(id.node)?;
        Some((
            qps.get(id.number)?,
            Env {
                net: &mut self.net,
                host,
            },
        ))
    }

    /// Does everything that is due by `until`, and moves the clock there.
    pub(super) fn run(&mut self, until: Time) {
        while let Some((id, mut action)) = self.net.pop(until) {
            if let Action::Arrive { from, .. } = action {
                let is_heard = self.nodes[id.node].host.link_up;
                let mut sender = Env {
                    net: &mut self.net,
                    host: &mut self.nodes[from.node].host,
                };
                if !is_heard || !sender.fetch(&mut action) {
                    continue;
                }
            }
            let Some((qp, mut env)) = self.qp(id).filter(|(_, env)| !env.host.killed) else {
                continue;
            };
            match action {
                Action::Transmit => qp.on_doorbell(&mut env),
                Action::Timeout => qp.on_timeout(&mut env),
                Action::Arrive { from, packet } => qp.on_packet(&mut env, from, packet),
            }
        }
        self.net.now = self.net.now.max(until);
    }
}

impl Env<'_> {
    /// If `action` is this host's reply to a read, puts the bytes in it. Returns false if it is
    /// lost instead, because the host has died.
    pub(super) fn fetch(&mut self, action: &mut Action) -> bool {
        let Action::Arrive {
            from: owner,
            packet: Packet::Reply(_, reply),
        } = action
        else {
            return true;
        };
        let Reply::Fetch(from, len) = *reply else {
            return true;
        };
        if !self.host.killed {
            let bytes = (self.host.memory.remote(from, len, Access::REMOTE_READ))
                .and_then(|span| span.read())
                .map_err(|fault| fault.blame(self.net, *owner, Status::RemoteAccess));
            *reply = bytes.map_or_else(Reply::Refused, Reply::Data);
        }
        !self.host.killed
    }
}
