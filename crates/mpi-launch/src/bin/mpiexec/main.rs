//! Starts an MPI job on this host.

mod cli;

use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let job = cli::parse(std::env::args_os().skip(1)).unwrap_or_else(|error| error.exit());
    match job.forward_signals(true).run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // The exit status must survive a closed stderr.
            let _ = io::stderr().write_all(format!("mpiexec: {failure}\n").as_bytes());
            failure.exit_code().into()
        }
    }
}
