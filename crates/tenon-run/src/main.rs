//! Runs a program with the auditor that swaps its MPI for Tenon, or says why that cannot work.

#![forbid(unsafe_code)]

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use clap::Parser;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

/// Run a program that was built for MPICH, MVAPICH, Intel MPI or Cray MPICH on Tenon.
///
/// Put it between any launcher and the program, as in `mpiexec -n 4 tenon-run python solver.py`. It
/// holds for the libraries and programs that the program loads and starts, whatever their RPATH.
#[derive(Parser)]
#[command(version = concat!("(Tenon) ", env!("CARGO_PKG_VERSION")))]
struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

const REBUILD: &str = "Rebuild it with Tenon's mpicc";

/// Why the loader cannot give `program` another MPI.
fn obstacle(program: &Path) -> Option<String> {
    let (file, me) = (
        fs::metadata(program).ok()?,
        fs::metadata("/proc/self").ok()?,
    );
    if file.mode() & libc::S_ISUID != 0 && file.uid() != me.uid()
        || file.mode() & libc::S_ISGID != 0 && file.gid() != me.gid()
    {
        return Some(
            "it runs as another user or group, so the loader swaps none of its libraries".into(),
        );
    }
    let bytes = ReadCache::new(File::open(program).ok()?);
    let elf = object::File::parse(&bytes).ok()?;
    let symbols = || elf.symbols().chain(elf.dynamic_symbols());
    if symbols().any(|symbol| symbol.name() == Ok("ompi_mpi_comm_world")) {
        return Some(format!(
            "it was built for Open MPI, whose binary interface is not MPICH's. {REBUILD}"
        ));
    }
    // A stripped copy of MPICH still has the names of its functions, for its error messages.
    let constants = elf
        .section_by_name(".rodata")
        .and_then(|section| section.data().ok());
    let is_linked_in = symbols()
        .any(|symbol| symbol.is_definition() && symbol.name() == Ok("PMPI_Init"))
        || constants
            .is_some_and(|text| memchr::memmem::find(text, b"\0MPIR_Err_create_code\0").is_some());
    is_linked_in.then(|| format!("its MPI is linked in statically. {REBUILD}"))
}

/// It returns only if it fails.
fn run(program: &Path, command: &[OsString]) -> Result<std::convert::Infallible, Box<dyn Error>> {
    obstacle(program).map_or(Ok(()), Err)?;
    let auditor = env::current_exe()?.with_file_name("../lib/libtenon_audit.so");
    let auditor = auditor
        .canonicalize()
        .map_err(|error| format!("{}: {error}", auditor.display()))?;
    let others = env::var_os("LD_AUDIT").unwrap_or_default();
    let others =
        env::split_paths(&others).filter(|other| *other != auditor && other != Path::new(""));
    let auditors = env::join_paths(others.chain([auditor.clone()]));
    let auditors = auditors.map_err(
        |_| "Tenon is installed under a path with a colon, which the loader cannot take",
    )?;
    Err(Command::new(program)
        .arg0(&command[0])
        .args(&command[1..])
        .env("LD_AUDIT", auditors)
        .exec()
        .into())
}

fn main() -> ExitCode {
    let Args { command } = Args::parse();
    // As mpiexec does, it looks in the working directory last.
    let program = which::which(&command[0]).unwrap_or_else(|_| Path::new(".").join(&command[0]));
    let Err(error) = run(&program, &command);
    eprintln!("tenon-run: cannot run {:?} on Tenon: {error}", command[0]);
    ExitCode::from(if program.exists() { 126 } else { 127 })
}
