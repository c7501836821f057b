//! Finding the launcher from the environment.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, io};

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::net::{SocketType, sockopt};

use super::launcher::{LAUNCHER, Launcher};
use super::{Error, INODE_VARIABLE};
use crate::pmix;

/// Takes over the launcher's socket. `None` means that this process is a job of its own.
pub(super) fn claim() -> Result<Option<&'static Launcher>, Error> {
    static CLAIMING: Mutex<()> = Mutex::new(());
    let _alone = CLAIMING.lock();
    if let Some(launcher) = LAUNCHER.get() {
        // Other launchers hang up on a rank that has finalized.
        let is_free = launcher.is_ours
            && launcher.process == std::process::id()
            && launcher.unfinalized.swap(launcher.process, Relaxed) == 0;
        return is_free
            .then_some(Some(launcher))
            .ok_or(Error::AlreadyConnected);
    }
    if env::var_os("PMI_FD").is_none() {
        let is_child = matches!(pmix::Ancestry::trace(), Some(pmix::Ancestry::Rank));
        return if is_child {
            Ok(None)
        } else {
            refuse_foreign_launchers().map(|()| None)
        };
    }
    let fd = variable("PMI_FD", |&fd: &RawFd| fd >= 0)?;
    let size = variable("PMI_SIZE", |&size: &u32| size > 0)?;
    let rank = variable("PMI_RANK", |&rank: &u32| rank < size)?;
    // It names another descriptor if another launcher was started from one of our jobs.
    let identity = env::var(INODE_VARIABLE).unwrap_or_default();
    let inode = identity
        .strip_prefix(&format!("{fd}:"))
        .and_then(|inode| inode.parse().ok());

    // SAFETY: the number is only queried, which is harmless whether it is closed or another's.
    if !is_launchers_socket(unsafe { BorrowedFd::borrow_raw(fd) }, inode).unwrap_or(false) {
        if size == 1 || unobtrusive::open(|| descends_from_a_rank(fd)) {
            return Ok(None);
        }
        return Err(Error::ForeignLauncher {
            evidence: format!("PMI_SIZE={size}"),
            advice: "the descriptor in PMI_FD was closed on the way here; make the wrapper that \
                     starts this program keep it open, or unset PMI_FD and PMI_SIZE to run alone",
        });
    }
    // SAFETY: the launcher left this socket open for us, and `LAUNCHER` lets it be taken only once.
    let mut socket = unsafe { UnixStream::from_raw_fd(fd) };
    // A launcher whose own streams were closed may have left it where the program prints.
    if fd <= libc::STDERR_FILENO {
        socket = unobtrusive::open(|| socket.try_clone())?;
    }
    fcntl_setfd(&socket, FdFlags::CLOEXEC).map_err(io::Error::from)?;
    Ok(Some(LAUNCHER.get_or_init(|| Launcher {
        socket,
        rank,
        size,
        is_ours: inode.is_some(),
        process: std::process::id(),
        unfinalized: std::process::id().into(),
    })))
}

fn variable<T: FromStr>(name: &'static str, is_valid: impl Fn(&T) -> bool) -> Result<T, Error> {
    let value = env::var(name).unwrap_or_default();
    value
        .parse()
        .ok()
        .filter(is_valid)
        .ok_or(Error::Environment { name, value })
}

/// A rank's children inherit `PMI_FD` but not the socket, so the number alone proves nothing.
/// Launchers pass one end of a socket pair that another process made.
fn is_launchers_socket(fd: BorrowedFd<'_>, inode: Option<u64>) -> io::Result<bool> {
    if fcntl_getfd(fd)?.contains(FdFlags::CLOEXEC)
        || sockopt::socket_type(fd)? != SocketType::STREAM
    {
        return Ok(false);
    }
    if let Some(inode) = inode {
        return Ok(rustix::fs::fstat(fd)?.st_ino == inode);
    }
    let socket = UnixStream::from(fd.try_clone_to_owned()?);
    Ok(socket.local_addr()?.is_unnamed() && socket.peer_addr()?.is_unnamed() && !is_made_here(fd))
}

/// Uses libc because a maker outside our PID namespace reads as 0, which rustix's `Pid` cannot hold.
fn is_made_here(socket: BorrowedFd<'_>) -> bool {
    let mut maker = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut length = size_of_val(&maker) as libc::socklen_t;
    // SAFETY: `length` is the size of `maker`. On failure both are left as they are.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut maker).cast(),
            &mut length,
        )
    };
    maker.pid as u32 == std::process::id()
}

/// Tells a rank's child, which is a job of its own, from a rank whose wrapper closed the socket:
/// the nearest ancestor that holds the socket has marked it close-on-exec only if it is a rank.
fn descends_from_a_rank(fd: RawFd) -> bool {
    let field = |path: String, name: &str, radix| {
        let text = fs::read_to_string(path).ok()?;
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        u32::from_str_radix(value.trim(), radix).ok()
    };
    let setting = format!("PMI_FD={fd}");
    let is_in_job = |pid: &u32| {
        fs::read(format!("/proc/{pid}/environ")).is_ok_and(|all| {
            all.split(|&byte| byte == 0)
                .any(|one| one == setting.as_bytes())
        })
    };
    let holds_socket = |pid: &u32| {
        fs::metadata(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|file| file.file_type().is_socket())
    };
    let parent = |pid: &u32| field(format!("/proc/{pid}/status"), "PPid:", 10);

    std::iter::successors(Some(std::os::unix::process::parent_id()), parent)
        .take_while(is_in_job)
        .find(holds_socket)
        .and_then(|pid| field(format!("/proc/{pid}/fdinfo/{fd}"), "flags:", 8))
        .is_some_and(|flags| flags & libc::O_CLOEXEC as u32 != 0)
}

/// Running as N one-rank jobs would give wrong answers in silence.
fn refuse_foreign_launchers() -> Result<(), Error> {
    const USE_OURS: &str =
        "start it with Tenon's `mpiexec`, MPICH's `mpiexec` or `srun --mpi=pmi2`";
    /// In order of precedence: the first that is set speaks for the nearest launcher. The flag
    /// marks a count of processes, where 1 is a job that may run alone.
    const SIGNS: [(&str, bool, &str); 5] = [
        ("OMPI_COMM_WORLD_SIZE", true, USE_OURS),
        (
            "PMI_PORT",
            false,
            "leave out the launcher's `-pmi-port` flag",
        ),
        ("PMI_SIZE", true, USE_OURS),
        (
            "SLURM_STEP_NUM_TASKS",
            true,
            "start it with `srun --mpi=pmi2` or `srun --mpi=pmix`",
        ),
        ("PMIX_RANK", false, USE_OURS),
    ];
    for (name, is_count, advice) in SIGNS {
        match env::var(name) {
            // Our own launcher sets it for scripts.
            Ok(_) if name.starts_with("OMPI") && env::var_os(INODE_VARIABLE).is_some() => {}
            Ok(value) if is_count && value == "1" => break,
            Ok(value) => {
                return Err(Error::ForeignLauncher {
                    evidence: format!("{name}={value}"),
                    advice,
                });
            }
            Err(_) => {}
        }
    }
    Ok(())
}
