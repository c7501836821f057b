//! A launcher's end of PMI.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::hang::{self, Activity, Answer, Runs};
use super::mapping;
use super::wire::{self, Decoder, Message};
use crate::failure::RankList;
use crate::{Cause, Failure};

pub(super) const BARRIER_OUT: &str = "cmd=barrier_out rc=0\n";

const MAX_NAME: usize = 256;
const MAX_KEY: usize = 64;
const MAX_VALUE: usize = 1024;
/// When a large job dies, telling each rank of every death would take far longer than the job has left.
const MAX_DEATH_NOTICES: usize = 1 << 18;

/// A PMI-1 server for all ranks of a job, which also judges how they end. It does no I/O.
///
/// Give it each rank's bytes with [`handle_input`](Self::handle_input), and then send what
/// [`poll_reply`](Self::poll_reply) returns. When a rank has exited, give it the rank's last bytes,
/// and then call [`handle_exit`](Self::handle_exit). The first `Err` ends the job. Methods panic on
/// a rank outside the job.
///
/// ```
/// # use mpi_launch::*;
/// let mut server = Server::new([2]);
/// for rank in 0..2 {
///     server.handle_input(rank, b"cmd=init pmi_version=1 pmi_subversion=1\ncmd=barrier_in\n")?;
/// }
/// let replies = std::iter::from_fn(|| server.poll_reply());
/// assert_eq!(replies.filter(|(_, line)| line.starts_with("cmd=barrier_out")).count(), 2);
///
/// let failure = server.handle_exit(1, Default::default()).unwrap_err();
/// assert!(matches!(failure.cause(), Some(Cause::NotFinalized)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    death_notices: usize,
    survives: bool,
    /// The notice of each death that the job has survived.
    buried: Vec<String>,
}

#[derive(Debug, Default)]
struct Rank {
    program: usize,
    phase: Phase,
    requests: Decoder,
    /// Whether it takes notices, which are our addition to PMI-1.
    listens: bool,
    /// Whether it owes an answer to an inquiry.
    is_asked: bool,
    /// The part of its answer that comes first.
    traffic: Runs,
    answer: Option<Answer>,
    has_exited: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Started,
    Initialized,
    InBarrier,
    Finalized,
    /// Dead, in a job that goes on.
    Buried,
}

impl Server {
    /// A server for a job whose programs have these numbers of ranks.
    pub fn new(ranks_per_program: impl IntoIterator<Item = u32>) -> Self {
        let programs = ranks_per_program.into_iter().enumerate();
        let ranks: Vec<_> = programs
            .flat_map(|(program, count)| (0..count).map(move |_| program))
            .map(|program| Rank {
                program,
                ..Rank::default()
            })
            .collect();
        Self {
            name: format!("tenon_{:016x}", RandomState::new().hash_one(())),
            store: HashMap::from([(mapping::KEY.into(), mapping::format(&vec![0; ranks.len()]))]),
            ranks,
            replies: VecDeque::new(),
            in_barrier: 0,
            any_initialized: false,
            absent: None,
            departed: None,
            death_notices: 0,
            survives: false,
            buried: Vec::new(),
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
        let exited = &mut self.ranks[rank as usize];
        (exited.has_exited, exited.listens) = (true, false);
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
            (.., Phase::Buried) => {}
        }
        self.check_nobody_waits_in_vain()
    }

    /// The next line to send, and the rank that it goes to.
    pub fn poll_reply(&mut self) -> Option<(u32, String)> {
        self.replies.pop_front()
    }

    /// The reply to a get of `key`, from its command on.
    pub(crate) fn get(&self, key: &str) -> String {
        match self.store.get(key) {
            Some(value) => format!("get_result rc=0 value={value}"),
            None => "get_result rc=-1 msg=no_such_key".into(),
        }
    }

    pub(crate) fn has_finalized(&self, rank: u32) -> bool {
        self.ranks[rank as usize].phase == Phase::Finalized
    }

    /// Numbers each rank's host, from 0, before any input. Otherwise ranks are told that all share one.
    pub fn set_hosts(&mut self, host_of_rank: &[usize]) {
        match mapping::format(host_of_rank) {
            text if text.len() < MAX_VALUE => self.store.insert(mapping::KEY.into(), text),
            _ => self.store.remove(mapping::KEY),
        };
    }

    /// Tells the ranks that listen of a death. Returns whether there are any.
    pub(crate) fn announce_death(&mut self, dead: u32, why: &str) -> bool {
        self.ranks[dead as usize].listens = false;
        if self.death_notices >= MAX_DEATH_NOTICES {
            return false;
        }
        self.death_notices += self.ranks.len();
        self.tell_listeners(&death_notice(dead, why))
    }

    /// Has ranks that listen told that the job goes on after a death. Call it before any input.
    pub(crate) fn set_survival(&mut self, survives: bool) {
        self.survives = survives;
    }

    /// Whether the job can go on without the `dead`. A rank listens from the end of its start-up to its finalize.
    pub(crate) fn can_survive(&self, dead: &[u32]) -> bool {
        self.survives
            && self.buried.len() + dead.len() < self.ranks.len()
            && dead.iter().all(|&rank| self.ranks[rank as usize].listens)
    }

    /// Goes on without `dead`.
    pub(crate) fn bury(&mut self, dead: u32, why: &str) {
        let rank = &mut self.ranks[dead as usize];
        self.in_barrier -= usize::from(rank.phase == Phase::InBarrier);
        (rank.phase, rank.listens, rank.has_exited) = (Phase::Buried, false, true);
        let notice = death_notice(dead, why);
        self.tell_listeners(&notice);
        self.buried.push(notice);
        self.end_barrier_if_full();
    }

    fn tell_listeners(&mut self, line: &str) -> bool {
        let before = self.replies.len();
        let listeners = (0..).zip(&self.ranks).filter(|(_, rank)| rank.listens);
        self.replies
            .extend(listeners.map(|(number, _)| (number, line.into())));
        self.replies.len() > before
    }

    /// Asks the ranks that listen what they wait for.
    pub(crate) fn inquire(&mut self) {
        for (number, rank) in (0..).zip(&mut self.ranks) {
            rank.answer = None;
            if rank.listens && !std::mem::replace(&mut rank.is_asked, true) {
                self.replies.push_back((number, "cmd=inquiry\n".into()));
            }
        }
    }

    pub(crate) fn all_have_answered(&self) -> bool {
        !self.ranks.iter().any(|rank| rank.listens && rank.is_asked)
    }

    /// What each rank is doing, by the last inquiry, unless this is no MPI job.
    pub(crate) fn explain<'a>(&self, host: impl Fn(u32) -> &'a str) -> Option<String> {
        let outside = (0..)
            .zip(&self.ranks)
            .filter(|(_, rank)| !matches!(rank.phase, Phase::InBarrier | Phase::Buried));
        let outside: Vec<u32> = outside.map(|(number, _)| number).collect();
        let in_barrier = format!(
            "waits in MPI's start-up or finalize for {}",
            RankList(&outside[..outside.len().min(64)])
        );
        let activities = self.ranks.iter().map(|rank| {
            let (text, awaited) = match (rank.phase, &rank.answer) {
                _ if rank.has_exited => ("has exited", &[][..]),
                (Phase::Buried, _) => unreachable!("it has exited"),
                (Phase::InBarrier, _) => (&*in_barrier, &outside[..]),
                (Phase::Started, _) => ("has not initialized MPI", &[][..]),
                (Phase::Finalized, _) => ("has finalized MPI", &[][..]),
                (Phase::Initialized, Some(answer)) => (&*answer.text, &answer.awaited[..]),
                (Phase::Initialized, None) => (
                    "does not answer: it is busy, stopped, or blocked outside MPI",
                    &[][..],
                ),
            };
            let answer = rank.answer.as_ref();
            Activity {
                text,
                awaited,
                answer,
            }
        });
        self.any_initialized
            .then(|| hang::report(&activities.collect::<Vec<_>>(), host))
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
        let size = self.ranks.len() as u32;
        let Rank {
            program,
            phase,
            listens,
            is_asked,
            traffic,
            answer,
            ..
        } = &mut self.ranks[rank as usize];
        let reply = match (request.command(), *phase) {
            ("abort", _) => {
                *listens = false;
                return Err(Cause::Abort {
                    code: request.parsed("exitcode").unwrap_or(1),
                    reason: wire::show_frames(&wire::one_line(
                        request.text().unwrap_or("no reason given"),
                    )),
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
            ("get_universe_size", _) => format!("universe_size rc=0 size={size}"),
            ("put", _) => match (field("key")?, field("value")?) {
                (key, value) if key.len() <= MAX_KEY && value.len() <= MAX_VALUE => {
                    self.store.insert(key.into(), value.into());
                    "put_result rc=0".into()
                }
                _ => "put_result rc=-1 msg=too_long".into(),
            },
            ("get", _) => self.get(field("key")?),
            ("listen", _) => {
                *listens = true;
                let deaths = self.buried.iter().map(|notice| (rank, notice.clone()));
                self.replies.extend(deaths);
                format!("listening rc=0 survives={}", self.survives)
            }
            ("traffic", _) if *is_asked => {
                for text in field("peers")?.split_terminator(',') {
                    traffic.decode(text, size).ok_or_else(unexpected)?;
                }
                return Ok(());
            }
            ("waiting", _) if *is_asked => {
                let awaited = field("for")?
                    .split_terminator(',')
                    .map(|rank| rank.parse().ok().filter(|&rank| rank < size));
                *is_asked = false;
                *answer = Some(Answer {
                    text: wire::one_line(request.text().ok_or_else(unexpected)?),
                    awaited: awaited.collect::<Option<_>>().ok_or_else(unexpected)?,
                    traffic: std::mem::take(traffic),
                });
                return Ok(());
            }
            ("barrier_in", Initialized) => {
                // It has moved on since it answered.
                (*phase, *answer) = (InBarrier, None);
                self.in_barrier += 1;
                self.end_barrier_if_full();
                return Ok(());
            }
            ("finalize", Initialized) => {
                (*phase, *listens, *is_asked) = (Finalized, false, false);
                "finalize_ack rc=0".into()
            }
            _ => return Err(unexpected()),
        };
        self.replies.push_back((rank, format!("cmd={reply}\n")));
        Ok(())
    }

    fn end_barrier_if_full(&mut self) {
        if self.in_barrier + self.buried.len() == self.ranks.len() {
            self.in_barrier = 0;
            let living = (0..)
                .zip(&mut self.ranks)
                .filter(|(_, rank)| rank.phase != Phase::Buried);
            for (number, rank) in living {
                (rank.phase, rank.answer) = (Phase::Initialized, None);
                self.replies.push_back((number, BARRIER_OUT.into()));
            }
        }
    }
}

fn death_notice(dead: u32, why: &str) -> String {
    format!("cmd=death rank={dead} message={}\n", wire::one_line(why))
}
