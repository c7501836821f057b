//! The PMI client: under our launcher, under a scripted foreign one, and under none.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::support::{Ran, command, directory_with_fifo, job, run, script, this_program};

crate::tests![
    values_of_any_length_reach_every_rank,
    a_job_has_more_ranks_than_the_soft_file_limit_allows,
    sixteen_ranks_run_under_a_hard_limit_of_64_files,
    a_launcher_may_have_closed_streams,
    a_barrier_comes_in_two_halves,
    bad_calls_are_errors_and_the_job_goes_on,
    without_a_launcher_a_process_is_a_singleton,
    a_launcher_without_pmi_is_refused_with_the_flag_to_use,
    malformed_variables_are_named,
    a_ranks_child_is_a_singleton,
    a_wrapper_that_closes_the_socket_is_an_error,
    a_script_runs_mpi_programs_in_turn,
    a_foreign_launcher_gets_one_short_request_at_a_time,
    a_foreign_launchers_death_is_an_error,
    jobs_run_from_several_threads,
    another_launcher_can_tell_ranks_their_hosts,
];

fn alone(role: &str) -> Command {
    let mut command = command(&this_program());
    command.arg("--rank").args(role.split(' '));
    command
}

fn values_of_any_length_reach_every_rank() {
    for length in [0, 1, 256, 720, 721, 722, 10_000] {
        run(&mut job("-n 3", &format!("exchange {length}"))).succeeds();
    }
}

fn a_job_has_more_ranks_than_the_soft_file_limit_allows() {
    let text = r#"ulimit -Sn 256; "$MPIEXEC" -n 130 "$RANK" --rank exchange 16 && "$MPIEXEC" -n 130 sh -c 'ulimit -Sn'"#;
    run(command("sh").args(["-c", text])).prints_in_any_order(&["256"; 130]);
}

fn sixteen_ranks_run_under_a_hard_limit_of_64_files() {
    let limited = |options: &str| {
        let text = format!(r#"ulimit -n 64; {options} "$RANK" --rank exchange 16"#);
        run(command("sh").args(["-c", &text]))
    };
    limited(r#""$MPIEXEC" -n 16"#).succeeds();
    limited(r#""$MPIEXEC" -n 40"#).complains(1, "40 ranks need 132 open files");
    // Inherited descriptors make it run out when some ranks have started.
    limited(r#"exec 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0; "$MPIEXEC" -n 17"#)
        .complains(1, "17 ranks need more open files than the 64");
}

fn a_launcher_may_have_closed_streams() {
    let text = r#""$MPIEXEC" -n 3 sh -c 'echo a; "$RANK" --rank exchange 16' <&- >&- 2>&-"#;
    run(command("sh").args(["-c", text])).succeeds();
    run(&mut alone("launcher-without-stdin")).succeeds();
}

fn a_barrier_comes_in_two_halves() {
    let directory = directory_with_fifo();
    run(job("-n 2", "split-barrier").current_dir(&directory)).succeeds();
}

fn bad_calls_are_errors_and_the_job_goes_on() {
    run(&mut job("-n 2", "bad-calls")).succeeds();
}

fn without_a_launcher_a_process_is_a_singleton() {
    run(&mut alone("exchange 3000")).succeeds();
    // A batch script is not one of its allocation's tasks, and a job of one is rightly alone.
    for (name, value) in [
        ("SLURM_NTASKS", "8"),
        ("SLURM_STEP_NUM_TASKS", "1"),
        ("OMPI_COMM_WORLD_SIZE", "1"),
    ] {
        run(alone("describe").env(name, value)).prints_in_any_order(&["alone 0/1 app 0 hosts [0]"]);
    }
    run(&mut alone("fail abort 3")).complains(3, "aborted the job with code 3: the mesh");
}

fn a_launcher_without_pmi_is_refused_with_the_flag_to_use() {
    for (name, advice) in [
        ("SLURM_STEP_NUM_TASKS", "srun --mpi=pmi2"),
        ("OMPI_COMM_WORLD_SIZE", "Tenon's `mpiexec`"),
        ("PMIX_RANK", "Tenon's `mpiexec`"),
        ("PMI_SIZE", "Tenon's `mpiexec`"),
        ("PMI_PORT", "-pmi-port"),
    ] {
        run(alone("describe").env(name, "2")).complains(9, advice);
    }
}

fn malformed_variables_are_named() {
    for (name, value) in [
        ("PMI_FD", "-1"),
        ("PMI_SIZE", "0"),
        ("PMI_RANK", "2"),
        ("PMI_RANK", "one"),
    ] {
        let variables = [
            ("PMI_FD", "5"),
            ("PMI_SIZE", "2"),
            ("PMI_RANK", "0"),
            (name, value),
        ];
        run(alone("describe").envs(variables)).complains(9, &format!("set {name} to {value:?}"));
    }
}

fn a_ranks_child_is_a_singleton() {
    // Without our launcher's variable, the client sees what it would under any other.
    for wrapper in ["", "env -u PMI_FD_INODE"] {
        for child in ["describe", "squatter"] {
            let ran = run(&mut job(
                &format!("-n 2 {wrapper}"),
                &format!("parent {child}"),
            ));
            ran.prints_in_any_order(&["alone 0/1 app 0 hosts [0]"; 2]);
        }
    }
}

fn a_wrapper_that_closes_the_socket_is_an_error() {
    let wrapper = r#"bash -c '"$RANK" --rank describe {PMI_FD}>&-; exit $?'"#;
    run(&mut script("-n 2", wrapper)).complains(9, "was closed on the way here");
}

fn a_script_runs_mpi_programs_in_turn() {
    run(&mut script(
        "-n 3",
        r#""$RANK" --rank exchange 5 && "$RANK" --rank exchange 5"#,
    ))
    .succeeds();
}

/// Plays a launcher with Slurm's habits, until the client sends `last`.
fn under_foreign_launcher(role: &str, last: &str) -> Ran {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let variables = [("PMI_FD", "0"), ("PMI_SIZE", "7"), ("PMI_RANK", "0")];
    let child = alone(role)
        .envs(variables)
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let mut bytes = [0; 1024];
    let mut store = Vec::<(String, String)>::new();
    while let length @ 1.. = ours.read(&mut bytes).unwrap() {
        let line = str::from_utf8(&bytes[..length])
            .unwrap()
            .strip_suffix('\n')
            .expect("a whole request");
        assert!(!line.contains('\n'), "two requests in one read: {line}");
        let field = |name| {
            line.split(' ')
                .find_map(|field| field.strip_prefix(name))
                .unwrap()
        };
        let reply = match field("cmd=") {
            request if request == last => break,
            "init" => "rc=0 cmd=response_to_init".into(),
            "get_maxes" => "cmd=maxes vallen_max=1024 keylen_max=64 kvsname_max=256".into(),
            "get_my_kvsname" => "cmd=my_kvsname kvsname=1.0".into(),
            "get_appnum" => "cmd=appnum appnum=-1".into(),
            "barrier_in" => "cmd=barrier_out".into(),
            "finalize" => "cmd=finalize_ack".into(),
            "put" => {
                store.push((field("key=").into(), field("value=").into()));
                "cmd=put_result".into()
            }
            _ => match store.iter().find(|(key, _)| key == field("key=")) {
                Some((_, value)) => format!("value={value} cmd=get_result"),
                None if line.ends_with("mapping") => {
                    "cmd=get_result value=(vector,(0,2,2),(2,1,1))".into()
                }
                None => "cmd=get_result rc=1".into(),
            },
        };
        writeln!(ours, "{reply}").unwrap();
    }
    drop(ours);
    child.wait_with_output().unwrap().into()
}

fn a_foreign_launcher_gets_one_short_request_at_a_time() {
    // Rank 0 reads its own value back, and then finds that this launcher has none for rank 1.
    under_foreign_launcher("exchange 5000", "")
        .complains(9, "no rank has published the key \"value/1\"");
    let ran = under_foreign_launcher("describe", "finalize");
    assert_eq!(ran.out, "launched 0/7 app -1 hosts [0, 0, 1, 1, 2, 0, 0]\n");
    under_foreign_launcher("fail together", "abort")
        .complains(5, "rank 0 aborted the job with code 5: all at once");
}

fn a_foreign_launchers_death_is_an_error() {
    under_foreign_launcher("exchange 1", "barrier_in")
        .complains(9, "lost the connection to the launcher");
}

fn jobs_run_from_several_threads() {
    run(&mut alone("concurrent-jobs")).succeeds();
}

fn another_launcher_can_tell_ranks_their_hosts() {
    let mut server = mpi_launch::Server::new([4]);
    server.set_hosts(&[0, 0, 1, 1]);
    let requests = b"cmd=init pmi_version=1\ncmd=get key=PMI_process_mapping\n";
    server.handle_input(3, requests).unwrap();
    let reply = std::iter::from_fn(|| server.poll_reply()).last();
    let expected = "cmd=get_result rc=0 value=(vector,(0,2,2))\n";
    assert_eq!(reply, Some((3, expected.into())));
}
