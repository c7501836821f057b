//! Jobs on several hosts. A script stands in for ssh, and runs each proxy on this host.

use std::ffi::OsStr;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use mpi_launch::Hosts;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, any_alive, await_deaths, mpiexec, run, this_program};

crate::tests![
    host_files_are_read_as_people_write_them,
    malformed_hosts_are_named_with_their_line,
    ranks_fill_slots_and_wrap_round,
    ranks_find_each_other_across_hosts,
    arguments_environment_and_directory_arrive_unchanged,
    a_remote_rank_0_gets_stdin_whole,
    a_host_that_cannot_be_reached_ends_the_job,
    a_death_is_told_once_with_its_host_and_survivors_hear_of_it,
    a_killed_launcher_leaves_no_remote_process,
    a_silent_host_is_given_up_with_its_ranks,
    stopped_ranks_stuck_output_and_suspension_are_not_silence,
    a_hang_report_names_the_cycle,
    ranks_that_may_only_be_slow_are_in_no_cycle,
    no_host_calls_more_than_its_fan_out,
    the_launcher_calls_the_hosts_that_others_cannot,
    pmi_and_output_pass_through_the_tree,
    a_value_that_is_put_again_is_not_read_stale,
    signals_reach_the_end_of_the_tree,
    failures_deep_in_the_tree_name_their_host,
    the_launchers_descriptors_do_not_grow_with_the_job,
];

/// Like ssh, it starts from a bare environment, has a chatty login script, and hands its command to
/// a shell. `$PROXY` is the proxy's process ID, and `$CALLER` the host that called it. Hosts whose
/// names start with `shy` refuse all but the launcher, and `deaf` ones ignore them.
pub(crate) const SSH: &str = r#"sh -c '
    while [ "$1" != -- ]; do shift; done; host=$2; shift 2
    [ $host = down ] && echo "ssh: connect to host down: No route to host" >&2 && exit 255
    case $host/$NODE in shy*/?*) echo "Permission denied" >&2; exit 255;; deaf*/?*) sleep 100;; esac
    echo Welcome; cd /; exec setsid -fw env -i NODE=$host CALLER=${NODE:-head} sh -c "export PROXY=\$\$; $*"' ssh"#;

fn on_hosts(options: &str) -> Command {
    let mut command = mpiexec(options);
    command.args(["-ssh", SSH]);
    command
}

fn script(options: &str, text: &str) -> Command {
    let mut command = on_hosts(options);
    command.args(["sh", "-c", text]);
    command
}

fn job(options: &str, role: &str) -> Command {
    let mut command = on_hosts(options);
    command
        .arg(this_program())
        .arg("--rank")
        .args(role.split(' '));
    command
}

fn signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

/// Reads a line of `rank word` from each rank, and returns the words in rank order.
fn roll_call(running: &mut Running, ranks: usize) -> Vec<String> {
    let mut lines: Vec<_> = (0..ranks).map(|_| running.line()).collect();
    lines.sort();
    lines.into_iter().map(|line| line[2..].to_owned()).collect()
}

fn host_files_are_read_as_people_write_them() {
    let expected: Hosts = "a:2,b:1,user@c.example:4,[fe80::1]:3".parse().unwrap();
    assert_eq!(expected.slots(), 10);
    for text in [
        "a:2\nb\nuser@c.example:4\n[fe80::1]:3\n",
        "\u{feff}# rack 1\r\n\r\n  a slots=2 # two\r\nb\t\r\nuser@c.example\tslots=4 max_slots=8\r\nfe80::1 slots=3",
        "a:2\rb\ruser@c.example:4, [fe80::1] slots=3,",
        "a cpu = 2\nb:1 ifhn=b-ib binding=user:0,1 // Hydra's\nd\nc.example max-slots=4 username=user\n^d\nfe80::1 count=3",
    ] {
        assert_eq!(text.parse(), Ok(expected.clone()), "{text:?}");
    }
}

fn malformed_hosts_are_named_with_their_line() {
    for entry in [
        "a:",
        "a:0",
        "a:-1",
        "a:x",
        ":2",
        "a b",
        "a slots=",
        "a:2 slots=3",
        "a cpus=2",
        "-oProxyCommand=x",
        "a;b",
        "$(a)",
        "n[4-1]",
        "n[1-4",
        "n[1-9999][1-9999]",
        "a port=2222",
    ] {
        let error = format!("ok\r\n\r\n{entry}")
            .parse::<Hosts>()
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("line 3: {entry:?} is not")),
            "{error}"
        );
    }
    assert_eq!(
        "# none\n".parse::<Hosts>().unwrap_err().to_string(),
        "it names no host"
    );
}

fn ranks_fill_slots_and_wrap_round() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"a\r\na\r\n\r\nb slots=1 # last\r\n")
        .unwrap();
    let show = "echo $PMI_RANK ${NODE:-here} $MPI_LOCALRANKID/$MPI_LOCALNRANKS";
    for (options, expected) in [
        (
            &*format!("-f {}", file.path().display()),
            &["0 a 0/2", "1 a 1/2", "2 b 0/1"][..],
        ),
        (
            "-hosts a,localhost:2 -n 4",
            &["0 a 0/2", "1 here 0/2", "2 here 1/2", "3 a 1/2"],
        ),
        (
            "-H a:9,b,a -ppn 2",
            &["0 a 0/2", "1 a 1/2", "2 b 0/2", "3 b 1/2"],
        ),
        ("-H a,down -n 1", &["0 a 0/1"]),
    ] {
        run(&mut script(options, show)).prints_in_any_order(expected);
    }
}

fn ranks_find_each_other_across_hosts() {
    run(&mut job("-H a:30,localhost:10,b:30", "exchange 100")).succeeds();
    run(&mut job("-H a,b", "exchange 5000")).succeeds();
    let out = run(&mut job("-H a:2,b:2,c -n 6", "describe")).succeeds();
    assert_eq!(out.matches("hosts [0, 0, 1, 1, 2, 0]").count(), 6, "{out}");
}

fn arguments_environment_and_directory_arrive_unchanged() {
    let directory = tempfile::Builder::new()
        .prefix("a 'b' $c")
        .tempdir()
        .unwrap();
    let awkward = OsStr::from_bytes(b"'a' \"b\" $HOME `x` \\\n\xff");
    let mut command = script(
        "-H a -x SET=1",
        r#"printf '[%s]' "$@" "$VALUE" $SET "$(ls)"; echo err >&2"#,
    );
    command
        .arg("sh")
        .args([awkward, OsStr::new("")])
        .env("VALUE", awkward)
        .current_dir(&directory);
    std::fs::write(directory.path().join("marker"), "").unwrap();
    let (output, awkward) = (command.output().unwrap(), awkward.as_bytes());
    assert_eq!(
        output.stdout,
        [b"[", awkward, b"][][", awkward, b"][1][marker]"].concat()
    );
    assert_eq!(output.stderr, b"err\n");
}

fn a_remote_rank_0_gets_stdin_whole() {
    let bytes: Vec<u8> = (0..5_000_003u32).map(|at| (at % 251) as u8).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).and_then(|()| file.rewind()).unwrap();
    let output = on_hosts("-H a,localhost,b")
        .arg("cat")
        .stdin(file)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout == bytes);
    // A short input is all on its way before the host has started its ranks.
    for _ in 0..20 {
        let file = std::fs::File::open("/proc/sys/kernel/ostype").unwrap();
        assert_eq!(
            run(on_hosts("-H a").arg("cat").stdin(file)).succeeds(),
            "Linux\n"
        );
    }
    let mut last = script("-H a,b,c -fan-out 1 -stdin 2 -l", "wc -c");
    let file = std::fs::File::open("/proc/sys/kernel/ostype").unwrap();
    run(last.stdin(file)).prints_in_any_order(&["[0] 0", "[1] 0", "[2] 6"]);
    // A rank that reads none of it holds nothing up.
    run(on_hosts("-H a")
        .arg("true")
        .stdin(std::fs::File::open("/dev/zero").unwrap()))
    .succeeds();
}

fn a_host_that_cannot_be_reached_ends_the_job() {
    let advice = "ssh must log in without a prompt, and find this same mpiexec at the same path";
    let message = format!(
        "down: no contact with ranks 1-2: {advice}: ssh: connect to host down: No route to host"
    );
    run(&mut script("-H a,down:2,localhost", "sleep 100")).fails(1, &message);
    let missing = "a: cannot run \"no-such-program\": No such file or directory (os error 2)";
    run(on_hosts("-H a").arg("no-such-program")).fails(127, missing);
    let mute = run(mpiexec("-H a -contact-timeout 0.1 -ssh").args(["sh -c 'sleep 100'", "true"]));
    mute.fails(
        1,
        "a: no contact with rank 0: no answer for 300ms: the host is down or cut off",
    );
    let version = env!("CARGO_PKG_VERSION");
    let chatty = format!("sh -c 'echo tenon tunnel {version}; echo chatter; sleep 100'");
    run(mpiexec("-H a -ssh").args([&chatty, "true"])).complains(1, "garbled: does something that");
}

fn a_death_is_told_once_with_its_host_and_survivors_hear_of_it() {
    let cause = "b: rank 1 was killed by signal 9 (Killed)";
    // Survivors have half a second to speak, which a loaded machine may deny them.
    let all_heard = (0..10).any(|_| {
        let mut running = Running::start(&mut job("-H a,b,localhost -fan-out 1", "listener 1,1,1"));
        let pids = roll_call(&mut running, 3);
        signal(&pids[1], Signal::KILL);
        let out = running.finish().fails(137, cause);
        assert!(!any_alive(&pids));
        out == format!("heard of 1: {cause}\n").repeat(2)
    });
    assert!(all_heard);
}

fn a_killed_launcher_leaves_no_remote_process() {
    let mut running = Running::start(&mut script(
        "-H a,b -fan-out 1",
        "sleep 100 & echo $!; echo $$; echo $PROXY; wait",
    ));
    let pids: Vec<_> = (0..6).map(|_| running.line()).collect();
    running.signal(Signal::KILL);
    assert_eq!(running.finish().code, None);
    await_deaths(&pids);
}

fn a_silent_host_is_given_up_with_its_ranks() {
    let mut running = Running::start(&mut script(
        "-H localhost,b:2 -contact-timeout 2",
        "echo $PMI_RANK ${PROXY:-$$}; sleep 100",
    ));
    let pids = roll_call(&mut running, 3);
    signal(&pids[1], Signal::STOP);
    let ran = running.finish();
    signal(&pids[1], Signal::CONT);
    ran.fails(
        1,
        "b: no contact with ranks 1-2: no answer for 2s: the host is down or cut off",
    );
    await_deaths(&pids);
}

fn stopped_ranks_stuck_output_and_suspension_are_not_silence() {
    const TIMEOUT: &str = "-H a -contact-timeout 3";
    let mut stopped = Running::start(&mut script(TIMEOUT, "echo $$; kill -STOP $$; echo resumed"));
    let mut stuck = script(TIMEOUT, "head -c 5000000 /dev/zero")
        .spawn()
        .unwrap();
    let chain = format!("{TIMEOUT} -H b -fan-out 1");
    let mut suspended =
        Running::start(script(&chain, "[ $NODE = a ] && cat || echo ready").process_group(0));
    // Its stdin keeps the connection full, ahead of the order to suspend.
    let mut flooded = script(TIMEOUT, "echo ready >&2; head -c 30000000 >/dev/null");
    let mut flooded = flooded
        .process_group(0)
        .stdin(std::fs::File::open("/dev/zero").unwrap())
        .spawn()
        .unwrap();
    flooded
        .stderr
        .as_mut()
        .unwrap()
        .read_exact(&mut [0; 6])
        .unwrap();
    signal(&flooded.id().to_string(), Signal::TSTP);
    let pid = stopped.line();
    suspended.expect("ready\n");
    suspended.signal(Signal::TSTP);
    std::thread::sleep(std::time::Duration::from_secs(4));

    signal(&pid, Signal::CONT);
    suspended.signal(Signal::CONT);
    signal(&flooded.id().to_string(), Signal::CONT);
    assert!(flooded.wait().unwrap().success());
    drop(suspended.child.stdin.take());
    assert_eq!(
        stuck
            .stdout
            .take()
            .unwrap()
            .read_to_end(&mut Vec::new())
            .unwrap(),
        5_000_000
    );
    assert!(stuck.wait().unwrap().success());
    assert_eq!(stopped.finish().succeeds(), "resumed\n");
    suspended.finish().succeeds();
}

fn a_hang_report_names_the_cycle() {
    let mut command = job("-H a:2,b:3 -fan-out 1", "listener 4,2,3,1,0");
    // The report goes to stderr.
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(rustix::stdio::dup2_stderr(rustix::stdio::stdout())?)) };
    let mut running = Running::start(&mut command);
    let pids = roll_call(&mut running, 5);
    signal(&pids[4], Signal::STOP);
    let expected = "What each rank is doing:
  rank 0 on a waits for rank 4
  rank 1 on a waits for rank 2
  rank 2 on b waits for rank 3
  rank 3 on b waits for rank 1
  rank 4 on b does not answer: it is busy, stopped, or blocked outside MPI
  A cycle of waits: rank 1 → rank 2 → rank 3 → rank 1
";
    running.signal(Signal::URG);
    running.expect(expected);
    // The job goes on.
    assert!(pids.iter().all(|pid| any_alive(std::slice::from_ref(pid))));
    signal(&pids[4], Signal::KILL);
    assert_eq!(running.finish().code, Some(137));
}

fn ranks_that_may_only_be_slow_are_in_no_cycle() {
    for state in ["slow", "polling"] {
        let mut command = job("-H a,b", &format!("listener 1,0 {state}"));
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::stdio::dup2_stderr(rustix::stdio::stdout())?)) };
        let mut running = Running::start(&mut command);
        roll_call(&mut running, 2);
        running.signal(Signal::URG);
        running.expect("What each rank is doing:\n  rank 0 on a waits for rank 1\n");
        running.signal(Signal::TERM);
        let rest = running.finish().out;
        assert!(
            rest.contains("rank 1 on b waits") && !rest.contains("cycle"),
            "{rest}"
        );
    }
}

const CALLS: &str = "echo $NODE by $CALLER";

fn no_host_calls_more_than_its_fan_out() {
    run(&mut script(
        "-H a,b,c,localhost,d,e,f,g,h -fan-out 2",
        CALLS,
    ))
    .prints_in_any_order(&[
        "a by head",
        "b by a",
        "by",
        "c by b",
        "d by a",
        "e by head",
        "f by e",
        "g by f",
        "h by e",
    ]);
}

fn the_launcher_calls_the_hosts_that_others_cannot() {
    let expected = ["a by head", "b by a", "c by head", "shy by head"];
    run(&mut script("-H a,b,shy,c -fan-out 1", CALLS)).prints_in_any_order(&expected);
    let deaf = "-H a,deaf -fan-out 1 -contact-timeout 3";
    run(&mut script(deaf, CALLS)).prints_in_any_order(&["a by head", "deaf by head"]);
    let shy = "-H shy1:2,shy2:2,shy3,shy4,shy5 -fan-out 2";
    run(&mut job(shy, "exchange 100")).succeeds();
}

fn pmi_and_output_pass_through_the_tree() {
    const TREE: &str = "-H a,b,localhost,c,d,e,f,g -fan-out 2 -n 16";
    run(&mut job(TREE, "exchange 1500")).succeeds();
    let lines = "yes $(printf %0999d $PMI_RANK) | head -n 300; echo done >&2";
    let ran = run(&mut script(&format!("{TREE} -l"), lines));
    assert_eq!(ran.code, Some(0));
    for rank in 0..16 {
        let count = |text: &str, line: String| text.lines().filter(|it| *it == line).count();
        assert_eq!(count(&ran.out, format!("[{rank}] {rank:0999}")), 300);
        assert_eq!(count(&ran.err, format!("[{rank}] done")), 1);
    }
}

fn a_value_that_is_put_again_is_not_read_stale() {
    let programs = r#""$RANK" --rank exchange 8 && "$RANK" --rank exchange 9"#;
    run(&mut script("-H a:2,b:2,c -fan-out 1", programs)).succeeds();
}

fn signals_reach_the_end_of_the_tree() {
    let text = "trap 'echo $PMI_RANK heard; exit 0' USR1; echo $PMI_RANK up; sleep 100 >&- & wait";
    let mut running = Running::start(&mut script("-H a,b,c -fan-out 1", text));
    roll_call(&mut running, 3);
    running.signal(Signal::USR1);
    assert_eq!(roll_call(&mut running, 3), ["heard"; 3]);
    running.finish();
}

fn failures_deep_in_the_tree_name_their_host() {
    const CHAIN: &str = "-H a,b,c -fan-out 1 -contact-timeout 2";
    let exit = "[ $NODE = c ] && exit 7; sleep 100";
    run(&mut script(CHAIN, exit)).fails(7, "c: rank 2 exited with status 7");
    run(&mut script("-H a,b,down,c -fan-out 1", "sleep 100"))
        .complains(1, "mpiexec: down: no contact with rank 2: ssh must log in");

    let mut running = Running::start(&mut script(CHAIN, "echo $PMI_RANK $PROXY $$; sleep 100"));
    let hosts = roll_call(&mut running, 3);
    let pids: Vec<_> = hosts
        .iter()
        .flat_map(|pids| pids.split(' '))
        .map(String::from)
        .collect();
    signal(&pids[2], Signal::STOP);
    let ran = running.finish();
    // The host beyond the silent one ends its ranks unasked.
    await_deaths(&pids[4..]);
    signal(&pids[2], Signal::CONT);
    ran.fails(
        1,
        "b: no contact with rank 1: no answer for 2s: the host is down or cut off",
    );
    await_deaths(&pids);
}

fn the_launchers_descriptors_do_not_grow_with_the_job() {
    let hosts: Vec<_> = (0..20).map(|host| format!("h{host}:4")).collect();
    let mut limited = crate::support::command("sh");
    limited.args(["-c", r#"ulimit -n 64 && exec "$MPIEXEC" "$@""#, "sh"]);
    limited.args([
        "-timeout",
        "100",
        "-fan-out",
        "3",
        "-ssh",
        SSH,
        "-H",
        &hosts.join(","),
    ]);
    let out = run(limited.args(["printenv", "PMI_RANK"])).succeeds();
    assert_eq!(out.lines().count(), 80);
}
