//! Turning a forked process into a rank.
//!
//! After a fork in a threaded program nothing may allocate or lock, so all is prepared beforehand.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::Write;
use std::os::fd::{IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::{env, io, ptr};

use mpi_affinity::List;
use rustix::fs::{Mode, OFlags, fstat, open};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::binding::CPUS_VARIABLE;
use super::{Program, invalid};
use crate::pmi::{INODE_VARIABLE, PARENT_VARIABLE};

/// The variables that differ between ranks. Wrapper scripts read those of other MPIs' launchers.
const RANK_VARIABLES: [(&str, Fact); 9] = [
    ("PMI_RANK", Fact::Rank),
    ("OMPI_COMM_WORLD_RANK", Fact::Rank),
    ("MV2_COMM_WORLD_RANK", Fact::Rank),
    ("MPI_LOCALRANKID", Fact::LocalRank),
    ("OMPI_COMM_WORLD_LOCAL_RANK", Fact::LocalRank),
    ("OMPI_COMM_WORLD_NODE_RANK", Fact::LocalRank),
    ("MV2_COMM_WORLD_LOCAL_RANK", Fact::LocalRank),
    ("PMI_FD", Fact::Descriptor),
    (INODE_VARIABLE, Fact::Inode),
];
const SIZE_VARIABLES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"];
const LOCAL_SIZE_VARIABLES: [&str; 3] = [
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
];
/// An outer launcher's variables, which would lead a rank to the wrong job.
const OUTER_VARIABLES: [&str; 4] = ["PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK"];
/// Wrapper scripts redirect the descriptors below this one as they please.
const LOWEST_PMI_FD: RawFd = 10;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

enum Fact {
    Rank,
    LocalRank,
    Descriptor,
    Inode,
}

/// What the ranks of one program share.
pub(super) struct Image {
    directory: Option<CString>,
    argv: CArray,
    /// Starts with a slot for each of `RANK_VARIABLES`.
    envp: CArray,
}

/// What is particular to one rank.
pub(super) struct RankSetup {
    pub(super) rank: u32,
    /// Its position among the ranks of this host.
    pub(super) local_rank: usize,
    pub(super) program: usize,
    pub(super) cpus: Option<CpuSet>,
    pub(super) reads_stdin: bool,
    pub(super) file_limit: Rlimit,
}

/// A rank's descriptors.
pub(super) struct Stdio<Fd> {
    pub(super) socket: Fd,
    pub(super) stdout: Fd,
    pub(super) stderr: Fd,
    /// Without it, the rank that reads stdin inherits ours, and the others read nothing.
    pub(super) stdin: Option<Fd>,
}

/// One of `RANK_VARIABLES` with its value, as a C string that needs no allocation.
type Variable = [u8; 64];

/// The step at which a rank failed to start.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "ssh", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Step {
    Prepare,
    EnterDirectory,
    Execute,
}

/// A null-terminated array of C strings.
struct CArray {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl CArray {
    fn new(strings: impl Iterator<Item = io::Result<CString>>) -> io::Result<Self> {
        let strings: Vec<_> = strings.collect::<io::Result<_>>()?;
        let pointers = strings
            .iter()
            .map(|string| string.as_ptr())
            .chain([ptr::null()])
            .collect();
        Ok(Self {
            pointers,
            _strings: strings,
        })
    }
}

/// What a job gets of this process's environment. One that a spawned rank starts has no parents.
pub(super) fn inherited_variables() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| name != PARENT_VARIABLE)
}

impl Image {
    pub(super) fn new(
        program: &Program,
        job_size: u32,
        local_size: usize,
        job_cpus: &List,
    ) -> io::Result<Self> {
        if let Some(name) = program
            .env
            .keys()
            .find(|name| name.is_empty() || name.as_bytes().contains(&b'='))
        {
            return Err(invalid(format!(
                "{name:?} cannot name an environment variable"
            )));
        }
        let mut variables: BTreeMap<_, _> =
            inherited_variables().chain(program.env.clone()).collect();
        for name in RANK_VARIABLES
            .iter()
            .map(|(name, _)| name)
            .chain(&OUTER_VARIABLES)
        {
            variables.remove(OsStr::new(name));
        }
        variables.extend(SIZE_VARIABLES.map(|name| (name.into(), job_size.to_string().into())));
        variables
            .extend(LOCAL_SIZE_VARIABLES.map(|name| (name.into(), local_size.to_string().into())));
        variables.insert(CPUS_VARIABLE.into(), job_cpus.to_string().into());
        let slots = RANK_VARIABLES.iter().map(|_| Ok(CString::default()));
        let args = program.args.iter().map(OsString::as_os_str);
        Ok(Self {
            directory: program.directory.as_deref().map(c_string).transpose()?,
            argv: CArray::new(
                [program.path.as_os_str()]
                    .into_iter()
                    .chain(args)
                    .map(c_string),
            )?,
            envp: CArray::new(
                slots.chain(variables.iter().map(|(name, value)| setting(name, value))),
            )?,
        })
    }

    /// Replaces this process with the rank, or says why it could not.
    ///
    /// # Safety
    /// The process must have one thread, and must exit if this returns.
    pub(super) unsafe fn exec(
        &mut self,
        setup: &RankSetup,
        stdio: &Stdio<OwnedFd>,
    ) -> (Step, io::Error) {
        let variables = match setup.apply(stdio) {
            Ok(variables) => variables,
            Err(error) => return (Step::Prepare, error),
        };
        if let Some(Err(error)) = self.directory.as_deref().map(rustix::process::chdir) {
            return (Step::EnterDirectory, error.into());
        }
        for (slot, variable) in self.envp.pointers.iter_mut().zip(&variables) {
            *slot = variable.as_ptr().cast();
        }
        let argv = &self.argv.pointers;
        // SAFETY: both arrays are null-terminated and their strings are alive. No other thread reads
        // `environ`, which is set so that the search uses the rank's own `PATH`.
        unsafe {
            environ = self.envp.pointers.as_ptr();
            libc::execvp(argv[0], argv.as_ptr());
        }
        if io::Error::last_os_error().kind() == io::ErrorKind::NotFound {
            // SAFETY: `argv` and `environ` are as they were for the first try. Job scripts expect `mpiexec a.out` to find `./a.out`.
            unsafe { libc::execv(argv[0], argv.as_ptr()) };
        }
        (Step::Execute, io::Error::last_os_error())
    }
}

impl RankSetup {
    /// Makes this process ready to be the rank, and returns the rank's variables.
    fn apply(&self, stdio: &Stdio<OwnedFd>) -> io::Result<[Variable; RANK_VARIABLES.len()]> {
        if let Some(stdin) = &stdio.stdin {
            dup2_stdin(stdin)?;
        } else if !self.reads_stdin {
            dup2_stdin(open(c"/dev/null", OFlags::CLOEXEC, Mode::empty())?)?;
        }
        dup2_stdout(&stdio.stdout)?;
        dup2_stderr(&stdio.stderr)?;
        let socket = fcntl_dupfd_cloexec(&stdio.socket, LOWEST_PMI_FD)?;
        fcntl_setfd(&socket, FdFlags::empty())?;
        let (inode, fd) = (fstat(&socket)?.st_ino, socket.into_raw_fd());
        if let Some(cpus) = &self.cpus {
            sched_setaffinity(None, cpus)?;
        }
        setrlimit(Resource::Nofile, self.file_limit)?;

        let mut variables = [[0; size_of::<Variable>()]; _];
        for (variable, (name, fact)) in variables.iter_mut().zip(RANK_VARIABLES) {
            let mut room = &mut variable[..];
            match fact {
                Fact::Rank => write!(room, "{name}={}\0", self.rank),
                Fact::LocalRank => write!(room, "{name}={}\0", self.local_rank),
                Fact::Descriptor => write!(room, "{name}={fd}\0"),
                Fact::Inode => write!(room, "{name}={fd}:{inode}\0"),
            }?;
        }
        Ok(variables)
    }
}

fn setting(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> io::Result<CString> {
    c_string(&[name.as_ref(), value.as_ref()].join(OsStr::new("=")))
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    CString::new(text.as_bytes()).map_err(|_| invalid(format!("{text:?} contains a NUL byte")))
}
