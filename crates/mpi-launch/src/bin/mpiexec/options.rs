//! Tenon's own flags. Those of other launchers are turned into these.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser};
use mpi_launch::{Hosts, MAX_RANKS};

/// A rank file for the largest job is shorter.
const LONGEST_FILE: u64 = 256 << 20;

/// Start an MPI job, on this host, in a scheduler's allocation, or over ssh.
///
/// Long options also work with one dash, as in -np 4. A lone ':' starts another program of the same
/// job. The flags, files and variables of Open MPI's, MPICH's and Intel MPI's launchers work too.
#[derive(Parser)]
#[command(
    name = "mpiexec",
    version = concat!("(Tenon) ", env!("CARGO_PKG_VERSION")),
    no_binary_name = true,
    args_override_self = true,
    override_usage = "mpiexec [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]..."
)]
pub(crate) struct Section {
    #[command(flatten)]
    pub(crate) program: ProgramOptions,
    #[command(flatten)]
    pub(crate) job: JobOptions,
}

#[derive(Args)]
#[command(next_help_heading = "For one program")]
pub(crate) struct ProgramOptions {
    /// Number of ranks [default: the hosts' slots for a lone program, or else 1]
    #[arg(short = 'n', long, alias = "n", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) np: Option<u32>,
    /// Hosts for this program and those that follow, as in a,b:4,c[1-8]
    #[arg(short = 'H', long, alias = "host", value_name = "LIST")]
    pub(crate) hosts: Vec<String>,
    /// A file of such hosts, one to a line: `host`, `host:N` or `host slots=N`
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE", value_parser = PathBufValueParser::new().try_map(HostFile::read))]
    pub(crate) hostfile: Option<HostFile>,
    /// Set a variable. NAME VALUE works too
    #[arg(long, value_name = "NAME=VALUE")]
    pub(crate) env: Vec<OsString>,
    /// Pass only these of our variables to other hosts
    #[arg(long, value_name = "NAMES")]
    pub(crate) envlist: Option<String>,
    /// Pass none of these to other hosts
    #[arg(long, value_name = "NAMES")]
    pub(crate) envexcl: Option<String>,
    /// Working directory
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub(crate) wdir: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", help_heading = None)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Args)]
#[command(next_help_heading = "For the job")]
pub(crate) struct JobOptions {
    /// Read options and programs from a file, a program to a line
    #[arg(long, value_name = "FILE")]
    configfile: Option<PathBuf>,
    /// Ranks on each host in turn, whatever its slots
    #[arg(long, aliases = ["perhost", "npernode"], value_name = "N")]
    pub(crate) ppn: Option<NonZeroU32>,
    /// The host file to use if no hosts are named
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(HostFile::read))]
    pub(crate) default_hostfile: Option<HostFile>,
    /// Do not take hosts from Slurm, PBS, LSF or Grid Engine
    #[arg(long)]
    pub(crate) no_allocation: bool,
    /// A file of lines such as `rank 0=host slot=1:0-3`
    #[arg(long, value_name = "FILE")]
    pub(crate) rankfile: Option<PathBuf>,
    /// Each rank's place in the list of hosts, as in 0,1,1,0
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub(crate) rankmap: Vec<usize>,
    /// Bind each rank to none, or a hwthread, core, l2cache, l3cache, numa or package [default: its own share of the cores]
    #[arg(long, value_name = "PART")]
    pub(crate) bind_to: Vec<String>,
    /// Spread ranks by slot, node, a PART or ppr:N:PART. Add :pe=N for N cores each
    #[arg(long, value_name = "POLICY")]
    pub(crate) map_by: Vec<String>,
    /// Number ranks by slot, fill, node or span
    #[arg(long, value_name = "ORDER")]
    pub(crate) rank_by: Option<String>,
    /// Use only these logical cores of each host, as in 0-3,8
    #[arg(long, value_name = "LIST")]
    pub(crate) cpu_set: Option<String>,
    /// Print each rank's host and CPUs
    #[arg(long)]
    pub(crate) report_bindings: bool,
    /// Print the hosts and their slots
    #[arg(long)]
    pub(crate) display_allocation: bool,
    /// Read the command line, and start nothing
    #[arg(long)]
    pub(crate) do_not_launch: bool,
    /// Reach other hosts by ssh, rsh or slurm, or run all ranks here with fork [default: slurm in its allocation, or else ssh]
    #[arg(long, value_name = "NAME")]
    pub(crate) launcher: Option<String>,
    /// That launcher's command, with any options
    #[arg(long, value_name = "COMMAND")]
    pub(crate) ssh: Option<String>,
    /// More options for it
    #[arg(long, value_name = "WORDS")]
    pub(crate) ssh_args: Option<String>,
    /// How many other hosts each host calls [default: 32]
    #[arg(long, value_name = "N")]
    pub(crate) fan_out: Option<NonZeroUsize>,
    /// Give up on a host that is silent for this long [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(crate) contact_timeout: Option<Duration>,
    /// Set a variable for all programs. NAME VALUE works too
    #[arg(long, value_name = "NAME=VALUE")]
    pub(crate) genv: Vec<OsString>,
    /// The same, but a bare NAME is inherited, as it is anyway
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    pub(crate) export: Vec<OsString>,
    #[arg(long, hide = true, value_delimiter = ';')]
    pub(crate) export_list: Vec<OsString>,
    /// As -envlist, for all programs
    #[arg(long, value_name = "NAMES")]
    pub(crate) genvlist: Option<String>,
    /// As -envexcl, for all programs
    #[arg(long, value_name = "NAMES")]
    pub(crate) genvexcl: Option<String>,
    /// As -wdir, for all programs
    #[arg(long, value_name = "DIR")]
    pub(crate) gwdir: Option<PathBuf>,
    /// Look for programs in these directories before PATH
    #[arg(long, value_name = "DIRS", value_delimiter = ':')]
    pub(crate) path: Vec<PathBuf>,
    /// Set MPI_UNIVERSE_SIZE to a number, or with `system` to the hosts' slots
    #[arg(long, value_name = "N")]
    pub(crate) usize: Option<String>,
    /// The rank that reads stdin, or none [default: 0]
    #[arg(long, value_name = "RANK", value_parser = reader)]
    pub(crate) stdin: Option<Reader>,
    /// Start each line of output with its rank
    #[arg(short, long, visible_aliases = ["prepend-rank", "tag-output"])]
    pub(crate) label: bool,
    /// Start each line with this, in which %r is the rank, %h the host and %t the time
    #[arg(long, value_name = "PATTERN")]
    pub(crate) prepend_pattern: Option<OsString>,
    /// Start each line with the seconds since 1970
    #[arg(long)]
    pub(crate) timestamp_output: bool,
    /// Write stdout to files, as in out.%r
    #[arg(long, value_name = "PATTERN")]
    pub(crate) outfile_pattern: Option<OsString>,
    /// Write stderr to files
    #[arg(long, value_name = "PATTERN")]
    pub(crate) errfile_pattern: Option<OsString>,
    /// Whether to show what goes to the ranks' files as well [default: false]
    #[arg(long, value_name = "BOOL")]
    pub(crate) copy_output: Option<bool>,
    /// Send stderr where stdout goes
    #[arg(long)]
    pub(crate) merge_stderr_to_stdout: bool,
    /// Write our process ID to a file, or with - to stdout and with + to stderr
    #[arg(long, value_name = "FILE")]
    pub(crate) report_pid: Option<PathBuf>,
    /// Say where the job's time went, and write a page and a timeline
    #[arg(long, value_name = "FILE.html")]
    pub(crate) profile: Option<PathBuf>,
    /// After this long, say what each rank waits for and end the job, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(crate) timeout: Option<Duration>,
    /// When a rank dies, tell the others and let them go on
    #[arg(long)]
    pub(crate) survive: bool,
    /// Do not name the flags that are ignored
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// List other launchers' flags and variables, and what each does here
    #[arg(long)]
    help_dialects: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Reader(pub(crate) Option<u32>);

fn reader(text: &str) -> Result<Reader, &'static str> {
    let rank = (text != "none").then(|| text.parse()).transpose();
    let rank = rank
        .ok()
        .filter(|rank| rank.is_none_or(|rank| rank < MAX_RANKS));
    rank.map(Reader).ok_or("one rank reads stdin, or none. To give several the same input, redirect it in a wrapper script")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration =
        (text.parse().ok()).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (duration.filter(|duration| !duration.is_zero())).ok_or("expected a positive number of seconds")
}

#[derive(Clone)]
pub(crate) struct HostFile {
    pub(crate) hosts: Hosts,
    /// Whether it has words about binding or interfaces, which are ignored.
    pub(crate) has_tuning: bool,
}

impl HostFile {
    pub(crate) fn read(path: PathBuf) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let text = read_text(&path)?;
        let has_tuning = text.contains("binding=") || text.contains("ifhn=");
        Ok(Self {
            hosts: text.parse()?,
            has_tuning,
        })
    }
}

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(LONGEST_FILE))?;
    match (text.len() as u64) < LONGEST_FILE {
        true => Ok(text),
        false => Err(io::Error::other(format!(
            "it is longer than {} MiB",
            LONGEST_FILE >> 20
        ))),
    }
}
