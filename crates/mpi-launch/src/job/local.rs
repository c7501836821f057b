//! The ranks on this host.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::PollFd;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Rlimit;

use super::host::{Event, Host, Order, Plan};
use super::image::{Image, RankSetup, Stdio};
use super::keeper::{Keeper, Report};
use crate::wait::input;

pub(super) struct Local {
    /// `None` once it has exited.
    keeper: Option<Keeper>,
    /// Each rank, with its PMI socket until that closes.
    ranks: Vec<(u32, Option<UnixStream>)>,
    running: usize,
    is_ending: bool,
    /// What orders have caused.
    events: Vec<Event>,
}

impl Local {
    /// Starts the ranks of `plan`, each with its `outputs`. Rank 0 reads `stdin`, or else our own.
    pub(super) fn start(
        plan: &Plan,
        outputs: Vec<Vec<OwnedFd>>,
        mut stdin: Option<OwnedFd>,
        file_limit: Rlimit,
    ) -> io::Result<Self> {
        let images = plan
            .programs
            .iter()
            .map(|program| Image::new(program, plan));
        let mut images = images.collect::<io::Result<Vec<_>>>()?;
        let mut cpus = plan.binding.places()?.into_iter().cycle();
        let (mut setups, mut ranks) = (Vec::new(), Vec::new());
        for (index, outputs) in outputs.into_iter().enumerate() {
            let (ours, socket) = UnixStream::pair()?;
            let stdio = Stdio {
                input: stdin.take(),
                outputs,
                socket,
            };
            setups.push(RankSetup::new(plan, index, stdio, cpus.next(), file_limit)?);
            ranks.push((plan.ranks[index].0, Some(ours)));
        }
        Ok(Self {
            keeper: Some(Keeper::start(&mut images, setups)?),
            running: ranks.len(),
            is_ending: false,
            ranks,
            events: Vec::new(),
        })
    }

    /// Returns whether the rank at `index` had anything to say.
    fn listen(&mut self, index: usize, events: &mut Vec<Event>) -> bool {
        let (rank, Some(socket)) = &self.ranks[index] else {
            return false;
        };
        let mut bytes = [0; 8192];
        match rustix::net::recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => events.push(Event::Said(*rank, bytes[..length].to_vec())),
            Err(Errno::AGAIN) => return false,
            // Whether this is a failure shows when the rank exits.
            _ => self.ranks[index].1 = None,
        }
        true
    }

    fn tell(&mut self, rank: u32, lines: &str) {
        let Ok(index) = self.ranks.binary_search_by_key(&rank, |&(rank, _)| rank) else {
            return;
        };
        let Some(socket) = &self.ranks[index].1 else {
            return;
        };
        let sent = rustix::net::send(
            socket,
            lines.as_bytes(),
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
        if sent == Err(Errno::AGAIN) || sent.is_ok_and(|length| length < lines.len()) {
            self.events.push(Event::Deaf(rank));
        }
    }
}

impl Host for Local {
    fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> Option<Instant> {
        if let Some(keeper) = &self.keeper {
            fds.push(input(keeper));
            fds.extend(self.ranks.iter().flat_map(|(_, socket)| socket).map(input));
        }
        (!self.events.is_empty()).then(Instant::now)
    }

    fn pump(&mut self, ready: &[bool], events: &mut Vec<Event>) {
        events.append(&mut self.events);
        let Some(keeper) = &self.keeper else { return };
        if !ready[0] {
            let open = (0..self.ranks.len()).filter(|&index| self.ranks[index].1.is_some());
            let callers: Vec<_> = open.zip(&ready[1..]).filter(|(_, ready)| **ready).collect();
            return callers
                .into_iter()
                .for_each(|(index, _)| _ = self.listen(index, events));
        }
        let event = match keeper.next_report() {
            Some((index, Report::Exited(status))) => {
                // Its last words may be an abort or a finalize. Its children get no more say.
                if let Some(socket) = &self.ranks[index].1 {
                    let _ = socket.shutdown(std::net::Shutdown::Read);
                }
                while self.listen(index, events) {}
                self.running -= 1;
                Event::Exited(self.ranks[index].0, status)
            }
            Some((index, Report::NotStarted(step, errno))) => {
                Event::NotStarted(self.ranks[index].0, step, errno)
            }
            None => {
                self.keeper = None;
                if self.running == 0 || self.is_ending {
                    Event::Gone
                } else {
                    Event::Lost("the ranks' parent process was killed".into())
                }
            }
        };
        events.push(event);
    }

    fn order(&mut self, order: Order) {
        match (order, &self.keeper) {
            (_, None) => {}
            (Order::Tell(rank, lines), _) => self.tell(rank, &lines),
            (Order::Signal(signal), Some(keeper)) => keeper.forward(signal),
            // Large ranks can take long to die, and heartbeats must go on meanwhile.
            (Order::End, Some(keeper)) => {
                keeper.end();
                self.is_ending = true;
            }
        }
    }

    fn has_sent_orders(&self) -> bool {
        true
    }

    fn shares_terminal(&self) -> bool {
        true
    }
}
