//! The ranks on this host.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::PollFd;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Rlimit;

use super::binding;
use super::host::{Event, Host, Order, Plan, Share};
use super::image::{Image, RankSetup, Stdio};
use super::output::Writer;
use super::reaper::{Reaper, Report};
use super::relay::Outputs;
use crate::wait::input;

pub(super) struct Local {
    host: usize,
    /// Keeps the relays going.
    _outputs: Outputs,
    /// `None` once it has exited.
    reaper: Option<Reaper>,
    /// Each rank, with its PMI socket until that closes.
    ranks: Vec<(u32, Option<UnixStream>)>,
    running: usize,
    is_ending: bool,
    /// What orders have caused.
    events: Vec<Event>,
}

impl Local {
    /// Starts the ranks of `share`, each with its `outputs`. The plan's reader reads `stdin`, or else our own.
    pub(super) fn start(
        plan: &Plan,
        share: &Share,
        outputs: &Outputs,
        mut stdin: Option<OwnedFd>,
        file_limit: Rlimit,
    ) -> io::Result<Self> {
        let (job_cpus, places) = binding::place(plan, share)?;
        let image = |program| Image::new(program, plan.job_size, share.ranks.len(), &job_cpus);
        let mut images = plan
            .programs
            .iter()
            .map(image)
            .collect::<io::Result<Vec<_>>>()?;
        if plan.reports_bindings {
            let (mut report, host) = (File::from(outputs.open_stderr()?), super::this_host_name());
            let line =
                |(&(rank, _), cpus)| format!("mpiexec: rank {rank} on {host}: CPUs {cpus}\n");
            let lines = String::from_iter(share.ranks.iter().zip(&places).map(line));
            // The pipe may fill before its relay runs.
            unobtrusive::spawn("bindings", move || drop(report.write_all(lines.as_bytes())))?;
        }
        let setup = |(local_rank, &(rank, program)): (usize, _)| RankSetup {
            rank,
            local_rank,
            program,
            cpus: (places[local_rank] != job_cpus).then(|| places[local_rank].mask()),
            reads_stdin: plan.reader == Some(rank),
            file_limit,
        };
        let setups: Vec<_> = share.ranks.iter().enumerate().map(setup).collect();
        let reaper = Reaper::start(&mut images, &setups)?;
        let mut ranks: Vec<_> = setups.iter().map(|setup| (setup.rank, None)).collect();
        for (rank, socket) in &mut ranks {
            let (ours, theirs) = UnixStream::pair()?;
            let outputs = outputs.open(Some(Writer {
                rank: *rank,
                host: share.host,
            }))?;
            let stdin = stdin.take_if(|_| plan.reader == Some(*rank));
            *socket = Some(ours);
            let stdio = Stdio {
                socket: theirs.as_fd(),
                stdout: outputs[0].as_fd(),
                stderr: outputs[outputs.len() - 1].as_fd(),
                stdin: stdin.as_ref().map(AsFd::as_fd),
            };
            if !reaper.start_rank(&stdio)? {
                break;
            }
        }
        Ok(Self {
            host: share.host,
            _outputs: outputs.clone(),
            reaper: Some(reaper),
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
        if let Some(reaper) = &self.reaper {
            fds.push(input(reaper));
            fds.extend(self.ranks.iter().flat_map(|(_, socket)| socket).map(input));
        }
        (!self.events.is_empty()).then(Instant::now)
    }

    fn pump(&mut self, ready: &[bool], events: &mut Vec<Event>) {
        events.append(&mut self.events);
        let Some(reaper) = &self.reaper else { return };
        if !ready[0] {
            let open = (0..self.ranks.len()).filter(|&index| self.ranks[index].1.is_some());
            let callers: Vec<_> = open.zip(&ready[1..]).filter(|(_, ready)| **ready).collect();
            return callers
                .into_iter()
                .for_each(|(index, _)| _ = self.listen(index, events));
        }
        let event = match reaper.next_report() {
            Some((index, Report::Started(pid))) => Event::Started(self.ranks[index].0, pid as u32),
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
                self.reaper = None;
                if self.running > 0 && !self.is_ending {
                    let why = "the ranks' parent process was killed".into();
                    events.push(Event::Lost(self.host, why));
                }
                Event::Gone
            }
        };
        events.push(event);
    }

    fn order(&mut self, order: &Order) {
        match (order, &self.reaper) {
            (_, None) => {}
            (Order::Tell(rank, lines), _) => self.tell(*rank, lines),
            #[cfg(feature = "ssh")]
            (Order::Answer(..), _) => {}
            (Order::Signal(signal), Some(reaper)) => reaper.forward(*signal),
            // Large ranks can take long to die, and heartbeats must go on meanwhile.
            (Order::End, Some(reaper)) => {
                reaper.end();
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
