//! A launcher's end of PMI.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::mapping;
use super::wire::{self, Decoder, Message};
use crate::{Cause, Failure};

const MAX_NAME: usize = 256;
const MAX_KEY: usize = 64;
const MAX_VALUE: usize = 1024;

/// A PMI-1 server for the ranks of one host, which also judges how they end. It does no I/O.
///
/// Give it each rank's bytes with [`handle_input`](Self::handle_input), and then send what
/// [`poll_reply`](Self::poll_reply) returns. When a rank has exited, give it the rank's last bytes,
/// and then call [`handle_exit`](Self::handle_exit). The first `Err` ends the job. Methods panic on
/// a rank outside the job.
#[derive(Debug)]
pub struct Server {
    name: String,
    ranks: Vec<Rank>,
    store: HashMap<String, String>,
    replies: VecDeque<(u32, String)>,
    in_barrier: usize,
    any_initialized: bool,
    /// A rank that exited without initializing: harmless until another one initializes.
    absent: Option<u32>,
    /// A rank that finalized and exited: no barrier can end after that.
    departed: Option<u32>,
}

#[derive(Debug)]
struct Rank {
    program: usize,
    phase: Phase,
    requests: Decoder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Started,
    Initialized,
    InBarrier,
    Finalized,
}

impl Server {
    /// A server for a job whose programs have these numbers of ranks.
    pub fn new(ranks_per_program: impl IntoIterator<Item = u32>) -> Self {
        let programs = ranks_per_program.into_iter().enumerate();
        let ranks: Vec<_> = programs
            .flat_map(|(program, count)| (0..count).map(move |_| program))
            .map(|program| Rank {
                program,
                phase: Phase::Started,
                requests: Decoder::default(),
            })
            .collect();
        Self {
            name: format!("tenon_{:016x}", RandomState::new().hash_one(())),
            store: HashMap::from([(mapping::KEY.into(), mapping::one_host(ranks.len()))]),
            ranks,
            replies: VecDeque::new(),
            in_barrier: 0,
            any_initialized: false,
            absent: None,
            departed: None,
        }
    }

    /// Takes bytes that `rank` sent, cut anywhere.
    pub fn handle_input(&mut self, rank: u32, bytes: &[u8]) -> Result<(), Failure> {
        self.ranks[rank as usize].requests.push(bytes);
        let garbled = |problem| Cause::Protocol(problem).of(rank);
        while let Some(request) = self.ranks[rank as usize].requests.pop().map_err(garbled)? {
            self.serve(rank, &request).map_err(|cause| cause.of(rank))?;
            self.check_nobody_waits_in_vain()?;
        }
        Ok(())
    }

    /// Takes the news that `rank` has exited.
    pub fn handle_exit(&mut self, rank: u32, status: ExitStatus) -> Result<(), Failure> {
        match (
            status.signal(),
            status.code(),
            self.ranks[rank as usize].phase,
        ) {
            (Some(signal), ..) => return Err(Cause::Signal(signal).of(rank)),
            (_, Some(code @ 1..), _) => return Err(Cause::Status(code).of(rank)),
            (.., Phase::Initialized | Phase::InBarrier) => return Err(Cause::NotFinalized.of(rank)),
            (.., Phase::Started) => self.absent = self.absent.or(Some(rank)),
            (.., Phase::Finalized) => self.departed = Some(rank),
        }
        self.check_nobody_waits_in_vain()
    }

    /// The next line to send, and the rank that it goes to.
    pub fn poll_reply(&mut self) -> Option<(u32, String)> {
        self.replies.pop_front()
    }

    pub(crate) fn has_finalized(&self, rank: u32) -> bool {
        self.ranks[rank as usize].phase == Phase::Finalized
    }

    fn check_nobody_waits_in_vain(&self) -> Result<(), Failure> {
        match (self.absent, self.departed) {
            (Some(rank), _) if self.any_initialized => Err(Cause::NotInitialized.of(rank)),
            (_, Some(rank)) if self.in_barrier > 0 => Err(Cause::SkippedBarrier.of(rank)),
            _ => Ok(()),
        }
    }

    fn serve(&mut self, rank: u32, request: &Message) -> Result<(), Cause> {
        use Phase::{Finalized, InBarrier, Initialized, Started};
        let unexpected = || Cause::Protocol(format!("unexpected request {}", request.quoted()));
        let field = |name| request.field(name).ok_or_else(unexpected);
        let Rank { program, phase, .. } = &mut self.ranks[rank as usize];
        let reply = match (request.command(), *phase) {
            ("abort", _) => {
                return Err(Cause::Abort {
                    code: request.parsed("exitcode").unwrap_or(1),
                    reason: wire::one_line(request.text().unwrap_or("no reason given")),
                });
            }
            // A script may run one MPI program after another.
            ("init", Started | Finalized) => {
                (*phase, self.any_initialized) = (Initialized, true);
                let code = if field("pmi_version")? == "1" { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            (_, Started | Finalized) => return Err(unexpected()),
            ("get_maxes", _) => {
                format!(
                    "maxes rc=0 kvsname_max={MAX_NAME} keylen_max={MAX_KEY} vallen_max={MAX_VALUE}"
                )
            }
            ("get_appnum", _) => format!("appnum rc=0 appnum={program}"),
            ("get_my_kvsname", _) => format!("my_kvsname rc=0 kvsname={}", self.name),
            ("get_universe_size", _) => format!("universe_size rc=0 size={}", self.ranks.len()),
            ("put", _) => match (field("key")?, field("value")?) {
                (key, value) if key.len() <= MAX_KEY && value.len() <= MAX_VALUE => {
                    self.store.insert(key.into(), value.into());
                    "put_result rc=0".into()
                }
                _ => "put_result rc=-1 msg=too_long".into(),
            },
            ("get", _) => match self.store.get(field("key")?) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=no_such_key".into(),
            },
            ("barrier_in", Initialized) => {
                *phase = InBarrier;
                self.join_barrier();
                return Ok(());
            }
            ("finalize", Initialized) => {
                *phase = Finalized;
                "finalize_ack rc=0".into()
            }
            _ => return Err(unexpected()),
        };
        self.replies.push_back((rank, format!("cmd={reply}\n")));
        Ok(())
    }

    fn join_barrier(&mut self) {
        self.in_barrier += 1;
        if self.in_barrier == self.ranks.len() {
            self.in_barrier = 0;
            for (number, rank) in (0..).zip(&mut self.ranks) {
                rank.phase = Phase::Initialized;
                self.replies
                    .push_back((number, "cmd=barrier_out rc=0\n".into()));
            }
        }
    }
}
