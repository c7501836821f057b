use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// A command that knows nothing of any launcher that the tests themselves run under.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    command
        .env("RANK", this_program())
        .env("MPIEXEC", env!("CARGO_BIN_EXE_mpiexec"));
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub(crate) fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

pub(crate) fn this_program() -> String {
    std::env::current_exe()
        .unwrap()
        .into_os_string()
        .into_string()
        .unwrap()
}

/// `mpiexec` with these words, and a timeout that turns a hang into a failure.
pub(crate) fn mpiexec(words: &str) -> Command {
    let mut command = command(env!("CARGO_BIN_EXE_mpiexec"));
    command
        .args(["-timeout", "100"])
        .args(words.split_whitespace());
    command
}

/// A job whose ranks run a shell script, in which `$RANK` is this program.
pub(crate) fn script(options: &str, script: &str) -> Command {
    let mut command = mpiexec(options);
    command.args(["sh", "-c", script]);
    command
}

/// A job whose ranks play one of the roles in `ranks.rs`.
pub(crate) fn job(options: &str, role: &str) -> Command {
    let mut command = mpiexec(options);
    command
        .arg(this_program())
        .arg("--rank")
        .args(role.split(' '));
    command
}

/// A directory that holds `fifo`, through which ranks can wait for each other.
pub(crate) fn directory_with_fifo() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    run(command("mkfifo").arg("fifo").current_dir(&directory)).succeeds();
    directory
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

pub(crate) fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

impl Ran {
    #[track_caller]
    pub(crate) fn succeeds(self) -> String {
        assert_eq!(
            (self.code, &*self.err),
            (Some(0), ""),
            "stdout: {}",
            self.out
        );
        self.out
    }

    #[track_caller]
    pub(crate) fn prints_in_any_order(self, expected: &[&str]) {
        let out = self.succeeds();
        let mut lines: Vec<_> = out.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, expected);
    }

    /// Checks that the launcher's one line, about this host, is all of stderr.
    #[track_caller]
    pub(crate) fn fails_here(self, code: i32, message: &str) -> String {
        self.fails(code, &format!("{}: {message}", this_host()))
    }

    /// Checks that the launcher's one line is all of stderr.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, message: &str) -> String {
        assert_eq!(
            (self.code, self.err),
            (Some(code), format!("mpiexec: {message}\n"))
        );
        self.out
    }

    #[track_caller]
    pub(crate) fn complains(self, code: i32, part: &str) {
        assert!(
            self.code == Some(code) && self.err.contains(part),
            "{:?}: {}",
            self.code,
            self.err
        );
    }
}

/// A job that is still running.
pub(crate) struct Running {
    pub(crate) child: Child,
    out: BufReader<ChildStdout>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        Self {
            out: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    pub(crate) fn line(&mut self) -> String {
        (&mut self.out)
            .lines()
            .next()
            .expect("the job's output ended")
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) {
        let mut bytes = vec![0; text.len()];
        self.out.read_exact(&mut bytes).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes), text);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Ran {
        let out = std::io::read_to_string(&mut self.out).unwrap();
        let err = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        Ran {
            code: self.child.wait().unwrap().code(),
            out,
            err,
        }
    }
}

pub(crate) fn any_alive(pids: &[String]) -> bool {
    let is_alive = |stat: String| !stat.contains(") Z ");
    pids.iter().any(|pid| {
        std::fs::read_to_string(Path::new("/proc").join(pid).join("stat")).is_ok_and(is_alive)
    })
}

pub(crate) fn await_deaths(pids: &[String]) {
    let start = Instant::now();
    while any_alive(pids) {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "some of {pids:?} live on"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
