//! The far end of a connection: it runs one host's ranks, and calls the hosts beyond it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::tree::{Briefing, Caller, Tree};
use super::tunnel::{STDIN, Tunnel};
use crate::Failure;
use crate::job::files;
use crate::job::host::{Event, Group, Order, Share};
use crate::job::local::Local;
use crate::job::relay::Outputs;
use crate::pmi::cache::{Action, Cache};
use crate::wait::{earliest, is_ready, wait};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The first host is the proxy's own.
    Start(Box<Briefing>, Vec<Share>),
    Order(Order),
}

/// Runs ranks for a launcher that is on stdin and stdout: see [`Cluster::proxy`](crate::Cluster::proxy).
///
/// If the launcher closes the connection or falls silent, it kills them and returns an error.
pub fn serve_as_proxy() -> io::Result<()> {
    unobtrusive::open(|| {
        let from = io::stdin().as_fd().try_clone_to_owned()?;
        let to = io::stdout().as_fd().try_clone_to_owned()?;
        let mut tunnel = Tunnel::new(from, to, Duration::from_secs(10))?;
        // The launcher may have many more hosts to call before it speaks.
        tunnel.last_heard = None;
        // Input can come in the same read as the order to start, so its way is ready before that.
        let (stdin, writer) = io::pipe()?;
        tunnel.add_sink(STDIN, writer.into())?;
        let mut proxy = Proxy {
            tunnel,
            stdin: Some(stdin.into()),
            hosts: Group::default(),
            cache: Cache::default(),
            ranks: Vec::new(),
        };
        proxy.serve()
    })
}

struct Proxy {
    tunnel: Tunnel,
    /// For the rank that reads stdin, if that is here.
    stdin: Option<OwnedFd>,
    hosts: Group,
    cache: Cache,
    /// This host's, in ascending order. It has none until it is started.
    ranks: Vec<u32>,
}

impl Proxy {
    fn serve(&mut self) -> io::Result<()> {
        while self.ranks.is_empty() || !self.hosts.is_gone() || self.tunnel.has_sources() {
            self.step()?;
        }
        self.tunnel.send(Event::Gone);
        while !self.tunnel.is_flushed() {
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> io::Result<()> {
        let mut fds = Vec::new();
        let (deadline, spans) = self.hosts.watch(&mut fds);
        let boundary = fds.len();
        let deadline = earliest([deadline, self.tunnel.watch(&mut fds)]);
        wait(&mut fds, deadline)?;
        let ready: Vec<bool> = fds.iter().map(is_ready).collect();

        let (events, mut requests) = (self.hosts.pump(&ready, spans), Vec::new());
        self.tunnel.pump(&ready[boundary..], &mut requests)?;
        for request in requests {
            match request {
                Request::Start(briefing, hosts) => self.start(*briefing, hosts)?,
                Request::Order(order) => self.obey(order),
            }
            self.act();
        }
        for event in events {
            match event {
                Event::Said(rank, bytes) if self.ranks.binary_search(&rank).is_ok() => {
                    self.cache.handle_input(rank, &bytes)
                }
                Event::Asks(key) => self.cache.handle_question(key),
                _ => self.tunnel.send(event),
            }
            self.act();
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Answer(key, reply) => return self.cache.handle_answer(key, reply),
            Order::Tell(_, ref lines) => self.cache.handle_passing(lines),
            // A suspended launcher sends no heartbeats.
            Order::Signal(signal @ (libc::SIGTSTP | libc::SIGCONT)) => {
                self.tunnel.last_heard = (signal == libc::SIGCONT).then(Instant::now)
            }
            Order::Signal(_) | Order::End => {}
        }
        self.hosts.order(&order);
    }

    fn act(&mut self) {
        while let Some(action) = self.cache.poll_action() {
            match action {
                Action::Forward(rank, bytes) => self.tunnel.send(Event::Said(rank, bytes)),
                Action::Ask(key) => self.tunnel.send(Event::Asks(key)),
                Action::Tell(rank, lines) => self.hosts.order(&Order::Tell(rank, lines)),
                Action::Answer(key, reply) => self.hosts.order(&Order::Answer(key, reply)),
            }
        }
    }

    fn start(&mut self, briefing: Briefing, mut beyond: Vec<Share>) -> io::Result<()> {
        (self.tunnel.timeout, self.tunnel.last_heard) = (briefing.timeout, Some(Instant::now()));
        let own = beyond.remove(0);
        self.ranks = own.ranks.iter().map(|&(rank, _)| rank).collect();
        let file_limit = files::make_room(own.ranks.len(), beyond.len(), briefing.streams.into())?;
        let mut sinks = Vec::new();
        for stream in 1..=briefing.streams {
            let (reader, writer) = io::pipe()?;
            self.tunnel.add_source(stream, reader.into());
            sinks.push(writer);
        }
        let (outputs, relays) = Outputs::new(sinks, &briefing.plan.output)?;
        let plan = briefing.plan.clone();
        let tree = Tree::start(Caller::Proxy, briefing, beyond, outputs.clone())?;
        self.hosts.add(tree);
        let local = Local::start(&plan, &own, &outputs, self.stdin.take(), file_limit)?;
        self.hosts.add(local);
        for relay in relays {
            unobtrusive::spawn("relay", move || {
                // Output has been lost. The caller sees the connection close, and passes this line on.
                if let Err(error) = relay.run() {
                    eprintln!("{}", Failure::Output(error));
                    std::process::exit(1);
                }
            })?;
        }
        Ok(())
    }
}
