//! How jobs end, and what they leave behind.

use std::io::Write;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::support::{Running, any_alive, await_deaths, command, job, mpiexec, run, script};

crate::tests![
    each_failure_gives_one_message_and_its_status,
    an_abort_by_all_ranks_is_told_once,
    exiting_before_init_fails_only_if_others_initialize,
    a_finalized_ranks_status_is_kept,
    junk_on_the_socket_fails_the_job,
    a_job_that_cannot_start_says_why,
    a_timeout_ends_the_job,
    a_failed_rank_leaves_no_process,
    a_successful_job_leaves_no_process,
    a_killed_launcher_leaves_no_process,
    a_killed_process_group_leaves_no_process,
    ranks_that_ignore_a_signal_are_killed,
    signals_reach_every_rank,
    a_terminal_reaches_rank_0_and_ctrl_c_arrives_once,
    an_ignored_signal_stays_ignored,
    a_failure_ends_the_job_while_output_is_stuck,
];

fn each_failure_gives_one_message_and_its_status() {
    for (how, code, cause) in [
        ("exit 7", 7, "exited with status 7"),
        ("exit 0", 1, "exited without finalizing MPI"),
        ("signal", 137, "was killed by signal 9 (Killed)"),
        (
            "abort 42",
            42,
            "aborted the job with code 42: the mesh is x=1 tangled",
        ),
        (
            "abort 256",
            1,
            "aborted the job with code 256: the mesh is x=1 tangled",
        ),
        (
            "abort -1",
            255,
            "aborted the job with code -1: the mesh is x=1 tangled",
        ),
        (
            "finalize",
            1,
            "finalized while other ranks wait for it in the launcher's barrier",
        ),
    ] {
        run(&mut job("-n 3", &format!("fail {how}"))).fails_here(code, &format!("rank 2 {cause}"));
    }
}

fn an_abort_by_all_ranks_is_told_once() {
    let ran = run(&mut job("-n 8", "fail together"));
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    ran.complains(5, "aborted the job with code 5: all at once");
}

fn exiting_before_init_fails_only_if_others_initialize() {
    run(&mut mpiexec("-n 3 true")).succeeds();
    let message = "rank 0 exited without initializing MPI, while other ranks wait for it";
    run(&mut job("true : -n 2", "exchange 1")).fails_here(1, message);
}

fn a_finalized_ranks_status_is_kept() {
    run(&mut script(
        "-n 2",
        r#""$RANK" --rank exchange 1; exit $((PMI_RANK * 3))"#,
    ))
    .fails_here(3, "rank 1 exited with status 3");
}

fn junk_on_the_socket_fails_the_job() {
    for (junk, problem) in [
        ("echo hello", "unexpected request \"hello\""),
        ("printf %05000d 0", "a line is longer than 4096 bytes"),
        (
            "{ echo cmd=init pmi_version=1; yes cmd=get_maxes; }",
            "it does not read its replies",
        ),
    ] {
        let ran = run(mpiexec("bash -c").arg(format!("{junk} >&$PMI_FD; sleep 100")));
        ran.fails_here(1, &format!("rank 0 broke the PMI-1 protocol: {problem}"));
    }
}

fn a_job_that_cannot_start_says_why() {
    let missing = "No such file or directory (os error 2)";
    run(&mut mpiexec("sleep 100 : -n 4 no-such-program"))
        .fails_here(127, &format!("cannot run \"no-such-program\": {missing}"));
    run(&mut mpiexec("/dev/null")).fails_here(
        126,
        "cannot run \"/dev/null\": Permission denied (os error 13)",
    );
    run(&mut mpiexec("-wdir /no/where true")).fails_here(
        1,
        &format!("cannot enter the directory \"/no/where\": {missing}"),
    );
    run(&mut mpiexec("-n 4000000000 true")).complains(1, "4000000000 ranks need");
    run(&mut mpiexec("-env =B true")).complains(1, "\"\" cannot name an environment variable");
}

fn a_timeout_ends_the_job() {
    run(&mut mpiexec("-timeout 0.1 -n 2 sleep 100"))
        .fails(124, "the job did not end within its timeout of 100ms");
}

/// Starts two ranks, each with a child that has left its session and lost its parent, and then
/// runs `rest` in them. Returns the four process IDs too.
fn family(rest: &str) -> (Running, Vec<String>) {
    let text = format!("(setsid sh -c 'echo $$; exec sleep 100' &) | head -n 1; echo $$; {rest}");
    let mut running = Running::start(script("-n 2", &text).process_group(0));
    let pids = (0..4).map(|_| running.line()).collect();
    (running, pids)
}

fn a_failed_rank_leaves_no_process() {
    let (mut running, pids) = family("read code && exit $code; sleep 100");
    assert!(any_alive(&pids));
    writeln!(running.child.stdin.take().unwrap(), "4").unwrap();
    running
        .finish()
        .fails_here(4, "rank 0 exited with status 4");
    assert!(!any_alive(&pids));
}

fn a_successful_job_leaves_no_process() {
    let (running, pids) = family("true");
    running.finish().succeeds();
    assert!(!any_alive(&pids));
}

fn a_killed_launcher_leaves_no_process() {
    let (running, pids) = family("exec sleep 100");
    running.signal(Signal::KILL);
    assert_eq!(running.finish().code, None);
    await_deaths(&pids);
}

fn a_killed_process_group_leaves_no_process() {
    let (running, pids) = family("exec sleep 100");
    kill_process_group(Pid::from_child(&running.child), Signal::KILL).unwrap();
    assert_eq!(running.finish().code, None);
    await_deaths(&pids);
}

fn ranks_that_ignore_a_signal_are_killed() {
    let mut running = Running::start(&mut script("", "trap '' TERM; echo $$; exec sleep 100"));
    let pids = [running.line()];
    running.signal(Signal::TERM);
    running
        .finish()
        .fails(143, "the job was ended by signal 15 (Terminated)");
    assert!(!any_alive(&pids));
}

fn signals_reach_every_rank() {
    let text = "trap 'echo usr1' USR1; trap 'echo term; kill $!; exit 0' TERM; sleep 100 & echo ready; while :; do wait; done";
    let mut running = Running::start(&mut script("-n 2", text));
    running.expect("ready\nready\n");
    running.signal(Signal::USR1);
    running.expect("usr1\nusr1\n");
    running.signal(Signal::TERM);
    assert_eq!(
        running
            .finish()
            .fails(143, "the job was ended by signal 15 (Terminated)"),
        "term\nterm\n"
    );
}

fn a_terminal_reaches_rank_0_and_ctrl_c_arrives_once() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = std::fs::File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let text = "trap 'echo int' INT; trap 'exit 0' USR1; read line; echo $line; while :; do sleep 100 & wait; done";
    let mut command = script("", text);
    let take_terminal = move || {
        rustix::process::setsid()?;
        rustix::process::ioctl_tiocsctty(&terminal)?;
        // SAFETY: the default action runs none of our code. Tests in the background inherit SIG_IGN.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        Ok(rustix::stdio::dup2_stdin(&terminal)?)
    };
    // SAFETY: the closure only makes system calls.
    let mut running = Running::start(unsafe { command.pre_exec(take_terminal) });
    writeln!(keyboard, "typed").unwrap();
    running.expect("typed\n");
    keyboard.write_all(b"\x03").unwrap();
    running.expect("int\n");
    // Forwarded after a second SIGINT would have been.
    running.signal(Signal::USR1);
    assert_eq!(
        running
            .finish()
            .fails(130, "the job was ended by signal 2 (Interrupt)"),
        ""
    );
}

fn an_ignored_signal_stays_ignored() {
    let text = r#"trap '' HUP; exec "$MPIEXEC" sh -c 'echo ready; cat'"#;
    let mut running = Running::start(command("sh").args(["-c", text]));
    running.expect("ready\n");
    running.signal(Signal::HUP);
    drop(running.child.stdin.take());
    running.finish().succeeds();
}

fn a_failure_ends_the_job_while_output_is_stuck() {
    let text =
        "echo $$; [ $PMI_RANK = 0 ] && read go && yes | head -c 100000 && exit 6; exec sleep 100";
    let mut running = Running::start(&mut script("-n 2", text));
    let pids = [running.line(), running.line()];
    writeln!(running.child.stdin.take().unwrap(), "go").unwrap();
    // Nobody reads the launcher's output until the ranks are gone.
    await_deaths(&pids);
    assert_eq!(
        running
            .finish()
            .fails_here(6, "rank 0 exited with status 6")
            .len(),
        100_000
    );
}
