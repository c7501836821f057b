//! The hosts that the launcher or a proxy reaches: it calls a few, and each of them a part of the rest.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::time::{Duration, Instant};

use rustix::event::PollFd;
use serde::{Deserialize, Serialize};

use super::Agent;
use super::ssh::Remote;
use crate::job::host::{Event, Host, Order, Plan, Share};
use crate::job::relay::Outputs;

/// What every proxy of a job is told.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Briefing {
    pub(super) plan: Plan,
    pub(super) ssh: Vec<OsString>,
    /// The launcher's `PATH`, in which every host looks for `ssh`.
    pub(super) path: Option<OsString>,
    pub(super) proxy: Vec<OsString>,
    pub(super) timeout: Duration,
    pub(super) fan_out: usize,
    /// One for stdout and one for stderr, or one for both.
    pub(super) streams: u8,
    pub(super) agent: Agent,
}

/// Who calls the hosts of a [`Tree`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    /// It calls the hosts that a proxy could not, and fails the job if it cannot either.
    Launcher,
    Proxy,
}

pub(super) struct Tree {
    caller: Caller,
    briefing: Briefing,
    outputs: Outputs,
    /// `None` once one is gone.
    branches: Vec<Option<Remote>>,
    branch_of_rank: HashMap<u32, usize>,
    /// The branches that wait for the value of each key.
    askers: HashMap<String, Vec<usize>>,
    /// What has happened outside `pump`.
    events: Vec<Event>,
    is_ending: bool,
}

impl Tree {
    /// Cuts `hosts` into even runs, and calls the first host of each.
    pub(super) fn start(
        caller: Caller,
        briefing: Briefing,
        mut hosts: Vec<Share>,
        outputs: Outputs,
    ) -> io::Result<Self> {
        let count = briefing.fan_out.min(hosts.len());
        let mut this = Self {
            caller,
            briefing,
            outputs,
            branches: Vec::new(),
            branch_of_rank: HashMap::new(),
            askers: HashMap::new(),
            events: Vec::new(),
            is_ending: false,
        };
        // Only the launcher has stdin, so it must call the host that reads that.
        let reader = hosts
            .iter()
            .position(|host| this.briefing.plan.is_read_on(host));
        reader.inspect(|&index| hosts[..=index].rotate_right(1));
        for left in (1..=count).rev() {
            let run: Vec<_> = hosts.drain(..hosts.len().div_ceil(left)).collect();
            match this.call(run.clone()) {
                Err(_) if caller == Caller::Proxy => this.events.push(Event::Unreached(run)),
                outcome => outcome?,
            }
        }
        Ok(this)
    }

    /// Calls the first of `hosts`, which is to call the others.
    fn call(&mut self, hosts: Vec<Share>) -> io::Result<()> {
        let branch = self.branches.len();
        let ranks = hosts.iter().flat_map(|host| &host.ranks);
        let routes: Vec<_> = ranks.map(|&(rank, _)| (rank, branch)).collect();
        let remote = Remote::start(self.caller, &self.briefing, hosts, &self.outputs)?;
        self.branches.push(Some(remote));
        self.branch_of_rank.extend(routes);
        Ok(())
    }

    fn handle(&mut self, branch: usize, event: Event, events: &mut Vec<Event>) {
        match event {
            Event::Gone => self.branches[branch] = None,
            Event::Asks(key) => {
                self.askers.entry(key.clone()).or_default().push(branch);
                events.push(Event::Asks(key));
            }
            Event::Unreached(_) if self.is_ending => {}
            // Where one host cannot call another, most cannot, so each gets a call of its own.
            Event::Unreached(hosts) if self.caller == Caller::Launcher => {
                for host in hosts {
                    let index = host.host;
                    if let Err(error) = self.call(vec![host]) {
                        events.push(Event::Lost(index, error.to_string()));
                    }
                }
            }
            _ => events.push(event),
        }
    }

    fn live(&self) -> impl Iterator<Item = &Remote> {
        self.branches.iter().flatten()
    }
}

impl Host for Tree {
    fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant> {
        let deadline = self.live().filter_map(|remote| remote.watch(fds)).min();
        let is_due = !self.events.is_empty() || self.live().next().is_none();
        is_due.then(Instant::now).or(deadline)
    }

    fn pump(&mut self, mut ready: &[bool], events: &mut Vec<Event>) {
        events.append(&mut self.events);
        let mut news = Vec::new();
        for branch in 0..self.branches.len() {
            if let Some(remote) = &mut self.branches[branch] {
                let own = ready.split_off(..remote.watched());
                remote.pump(own.expect("an entry for each descriptor"), &mut news);
            }
            for event in news.drain(..) {
                self.handle(branch, event, events);
            }
        }
        if self.live().next().is_none() {
            events.push(Event::Gone);
        }
    }

    fn order(&mut self, order: &Order) {
        self.is_ending |= matches!(order, Order::End);
        let branches = match order {
            Order::Tell(rank, _) => Vec::from_iter(self.branch_of_rank.get(rank).copied()),
            Order::Answer(key, _) => self.askers.remove(key).unwrap_or_default(),
            Order::Signal(_) | Order::End => (0..self.branches.len()).collect(),
        };
        for branch in branches {
            if let Some(remote) = &mut self.branches[branch] {
                remote.order(order);
            }
        }
    }

    fn has_sent_orders(&self) -> bool {
        self.live().all(Remote::has_sent_orders)
    }

    fn shares_terminal(&self) -> bool {
        false
    }
}
