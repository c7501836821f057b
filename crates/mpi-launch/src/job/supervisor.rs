//! The launcher's event loop: it serves PMI, and decides when and why the job ends.

use std::io;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::Job;
use super::image::Step;
use super::keeper::{Keeper, Report};
use super::signals::Signals;
use crate::wait::{input, is_ready, wait};
use crate::{Cause, Failure, Server};

/// How long ranks have to act on a signal that ends the job.
const GRACE: Duration = Duration::from_secs(3);
/// How long processes that nobody waits for have to finish their output.
const LINGER: Duration = Duration::from_secs(1);

struct Supervisor<'a> {
    job: &'a Job,
    keeper: Keeper,
    server: Server,
    /// Each rank's PMI socket, until it closes.
    sockets: Vec<Option<UnixStream>>,
    running: usize,
    /// A failure that leaves the other ranks until `deadline`.
    verdict: Option<Failure>,
    deadline: Option<Instant>,
}

/// Returns once every process of the job is gone.
pub(super) fn supervise(
    job: &Job,
    keeper: Keeper,
    sockets: Vec<UnixStream>,
    signals: &Signals,
) -> Result<(), Failure> {
    let mut supervisor = Supervisor {
        job,
        keeper,
        server: Server::new(job.programs.iter().map(|program| program.ranks)),
        running: sockets.len(),
        sockets: sockets.into_iter().map(Some).collect(),
        verdict: None,
        deadline: job
            .timeout
            .and_then(|limit| Instant::now().checked_add(limit)),
    };
    let outcome = supervisor.run(signals);
    supervisor.verdict.map_or(outcome, Err)
}

impl Supervisor<'_> {
    fn run(&mut self, signals: &Signals) -> Result<(), Failure> {
        while self
            .deadline
            .is_none_or(|deadline| Instant::now() < deadline)
        {
            let open = || {
                (0..)
                    .zip(&self.sockets)
                    .filter_map(|(rank, socket)| Some((rank, socket.as_ref()?)))
            };
            let mut fds = vec![input(signals), input(&self.keeper)];
            fds.extend(open().map(|(_, socket)| input(socket)));
            wait(&mut fds, self.deadline)?;
            let has_report = is_ready(&fds[1]);
            let callers = open().zip(&fds[2..]).filter(|(_, fd)| is_ready(fd));
            let callers: Vec<u32> = callers.map(|((rank, _), _)| rank).collect();

            // Causes before their effects: a signal kills ranks, and a death makes others abort.
            if is_ready(&fds[0]) || has_report {
                self.forward(signals);
            }
            if has_report {
                match self.keeper.next_report() {
                    Some((rank, Report::Exited(status))) => self.handle_exit(rank, status)?,
                    Some((rank, Report::NotStarted(step, error))) => {
                        return Err(self.not_started(rank, step, error));
                    }
                    None if self.running == 0 => return Ok(()),
                    None => {
                        return Err(io::Error::other("the ranks' parent process was killed").into());
                    }
                }
            } else {
                callers
                    .into_iter()
                    .try_for_each(|rank| self.serve(rank).map(drop))?;
            }
        }
        match self.job.timeout {
            Some(limit) if self.running > 0 => Err(Failure::Timeout(limit)),
            _ => Ok(()),
        }
    }

    fn forward(&mut self, signals: &Signals) {
        while let Some(received) = signals.take() {
            if !received.reached_ranks {
                self.keeper.forward(received.signal);
            }
            if received.ends_job() {
                self.verdict
                    .get_or_insert(Failure::Interrupted(received.signal));
                self.end_within(GRACE);
            }
        }
    }

    fn handle_exit(&mut self, rank: u32, status: ExitStatus) -> Result<(), Failure> {
        // Its last words may be an abort or a finalize.
        while self.serve(rank)? {}
        self.sockets[rank as usize] = None;
        self.running -= 1;
        match self.server.handle_exit(rank, status) {
            Err(_) if self.verdict.is_some() => {}
            // Nobody waits for a finalized rank, and the others may be printing their results.
            Err(failure) if self.server.has_finalized(rank) && !status.success() => {
                self.verdict = Some(failure);
                self.end_within(LINGER);
            }
            outcome => outcome?,
        }
        if self.running == 0 {
            self.end_within(LINGER);
        }
        Ok(())
    }

    /// Answers what `rank` has sent. Returns whether there was anything.
    fn serve(&mut self, rank: u32) -> Result<bool, Failure> {
        let Some(socket) = &self.sockets[rank as usize] else {
            return Ok(false);
        };
        let mut bytes = [0; 4096];
        match rustix::net::recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => self.server.handle_input(rank, &bytes[..length])?,
            Err(Errno::AGAIN) => return Ok(false),
            // Whether this is a failure shows when the rank exits.
            _ => self.sockets[rank as usize] = None,
        }
        while let Some((rank, reply)) = self.server.poll_reply() {
            let Some(socket) = &self.sockets[rank as usize] else {
                continue;
            };
            let sent = rustix::net::send(
                socket,
                reply.as_bytes(),
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            );
            if sent == Err(Errno::AGAIN) || sent.is_ok_and(|length| length < reply.len()) {
                return Err(Cause::Protocol("it does not read its replies".into()).of(rank));
            }
        }
        Ok(true)
    }

    fn not_started(&self, rank: u32, step: Step, error: io::Error) -> Failure {
        let program = self.job.program_of_each_rank().nth(rank as usize);
        let program = &self.job.programs[program.expect("the keeper reports only the job's ranks")];
        match step {
            Step::Prepare => {
                io::Error::new(error.kind(), format!("starting rank {rank}: {error}")).into()
            }
            Step::EnterDirectory => {
                Failure::Directory(program.directory.clone().unwrap_or_default(), error)
            }
            Step::Execute => Failure::Program(program.path.clone(), error),
        }
    }

    fn end_within(&mut self, time: Duration) {
        self.deadline = self
            .deadline
            .into_iter()
            .chain([Instant::now() + time])
            .min();
    }
}
