//! Starts an MPI job.

mod cli;

use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = if args == [cli::PROXY_FLAG] {
        mpi_launch::serve_as_proxy().map_err(Into::into)
    } else {
        let (job, cluster) = cli::parse(&args).unwrap_or_else(|error| error.exit());
        let job = job.forward_signals(true);
        cluster.map_or_else(|| job.run(), |cluster| job.run_on(&cluster))
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // The exit status must survive a closed stderr.
            let _ = io::stderr().write_all(format!("mpiexec: {failure}\n").as_bytes());
            failure.exit_code().into()
        }
    }
}
