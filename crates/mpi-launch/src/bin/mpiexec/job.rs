//! From a command line to the job that it asks for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, path};

use mpi_launch::{Cluster, Hosts, Job, Output, Program};

use crate::options::{JobOptions, ProgramOptions};
use crate::policy::Policy;
use crate::scan::CommandLine;
use crate::{Result, hosts, mpir, refuse, say};

/// Builds the job, and prints what is to be said before it starts.
pub(crate) fn build(line: CommandLine) -> Result<(Job, Option<Cluster>)> {
    let CommandLine {
        job: options,
        programs,
        mut ignored,
    } = line;
    let mut policy = Policy::of(&options, &mut ignored)?;
    let allocation = hosts::allocation(&options, &programs)?;
    let layout = hosts::lay_out(&options, &programs, allocation.as_ref(), &mut policy)?;
    let cluster = hosts::cluster(&options, layout.dealt, allocation.as_ref(), &mut ignored)?;
    let shared = shared_variables(&options, layout.offered.as_ref())?;

    let mut files = programs
        .iter()
        .flat_map(|it| &it.hostfile)
        .chain(&options.default_hostfile);
    ignored.extend(
        files
            .any(|file| file.has_tuning)
            .then(|| "the host file's binding= and ifhn=".into()),
    );
    if !ignored.is_empty() && !options.quiet {
        let list = ignored.join(", ").replace(char::is_control, " ");
        say(format_args!(
            "ignored, since they do not apply to Tenon: {list}"
        ));
    }
    if options.display_allocation {
        let entries = layout.offered.iter().flat_map(Hosts::entries);
        let entries = Vec::from_iter(entries.map(|(name, slots)| format!("{name}:{slots}")));
        say(format_args!(
            "hosts: {}",
            if entries.is_empty() {
                "this one".into()
            } else {
                entries.join(",")
            }
        ));
    }

    let each = |(own, ranks)| program(own, &options, &shared).ranks(ranks);
    let job = Job::from_iter(programs.iter().zip(layout.ranks).map(each))
        .bind(policy.placement)
        .report_bindings(options.report_bindings)
        .output(output(&options))
        .stdin(options.stdin.map_or(Some(0), |reader| reader.0))
        .survive(options.survive)
        .on_start(mpir::announce);
    let job = options.fan_out.into_iter().fold(job, Job::fan_out);
    let job = options.timeout.into_iter().fold(job, Job::timeout);
    Ok(match cluster {
        Some((cluster, agent)) => (job.agent(agent), Some(cluster)),
        None => (job, None),
    })
}

/// The settings for all programs, as `NAME=VALUE`.
fn shared_variables(options: &JobOptions, hosts: Option<&Hosts>) -> Result<Vec<OsString>> {
    let mut all = [&options.export_list[..], &options.genv, &options.export].concat();
    if let Some(page) = &options.profile {
        all.push(OsString::from_iter([
            "TENON_PROFILE=".into(),
            path::absolute(page)?.into_os_string(),
        ]));
    }
    if let Some(text) = &options.usize {
        let here = std::thread::available_parallelism()?.get() as u32;
        let size = (text.eq_ignore_ascii_case("system")).then(|| hosts.map_or(here, Hosts::slots));
        let size = size
            .or(text.parse().ok())
            .ok_or_else(|| refuse("-usize takes a number, system or infinite"))?;
        all.push(format!("MPIEXEC_UNIVERSE_SIZE={size}").into());
    }
    Ok(all)
}

fn program(own: &ProgramOptions, job: &JobOptions, shared: &[OsString]) -> Program {
    let name = &own.command[0];
    let in_path = job
        .path
        .iter()
        .filter_map(|directory| path::absolute(directory.join(name)).ok());
    let found = in_path
        .into_iter()
        .find(|path| !name.as_bytes().contains(&b'/') && path.is_file());
    let mut program = Program::new(found.unwrap_or(name.into())).args(&own.command[1..]);
    for setting in shared.iter().chain(&own.env) {
        let mut halves =
            (setting.as_bytes().splitn(2, |&byte| byte == b'=')).map(OsStr::from_bytes);
        if let Some((name, value)) = halves.next().zip(halves.next()) {
            program = program.env(name, value);
        }
    }
    let has = |list: &String, name: &OsString| list.split(',').any(|item| name == item);
    let is_withheld = |name: &OsString| {
        (own.envlist.as_ref().or(job.genvlist.as_ref())).is_some_and(|list| !has(list, name))
            || own
                .envexcl
                .iter()
                .chain(&job.genvexcl)
                .any(|list| has(list, name))
    };
    let program = program.withhold(env::vars_os().map(|(name, _)| name).filter(is_withheld));
    (own.wdir.as_ref().or(job.gwdir.as_ref()).into_iter()).fold(program, Program::current_dir)
}

fn output(options: &JobOptions) -> Output {
    let mut prefix = OsString::from(if options.timestamp_output {
        "[%t] "
    } else {
        ""
    });
    prefix.extend(
        options
            .prepend_pattern
            .clone()
            .or(options.label.then(|| "[%r] ".into())),
    );
    Output {
        prefix,
        files: [
            options.outfile_pattern.clone(),
            options.errfile_pattern.clone(),
        ],
        copies: options.copy_output == Some(true),
        merges: options.merge_stderr_to_stdout,
    }
}
