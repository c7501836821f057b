//! Other launchers' command lines, files and schedulers.

use std::fs;
use std::path::Path;

use crate::cluster::SSH;
use crate::support::{Ran, command, run};

crate::tests![
    every_flag_of_three_launchers_has_its_outcome,
    config_and_rank_files_are_read_as_people_write_them,
    faults_in_those_files_are_named_with_their_line,
    each_scheduler_gives_its_hosts_and_slots,
    slurms_hosts_are_reached_by_srun,
    wrapper_scripts_find_their_local_rank,
];

const PROGRAM: &str = "./show";
const SHOW: &str = "#!/bin/sh\necho $PMI_RANK ${NODE:-here}${A:+=$A} $(grep Cpus_allowed_list /proc/self/status)\n";

/// A directory with the program and the files that the cases name.
fn directory() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("show.sh", SHOW),
        ("hosts", "a slots=2\nb slots=2\n"),
        ("ranks", "rank 0=+n1 slot=0\nrank 1=a slot=0:0\nrank 2=b\n"),
        (
            "config",
            "-n 1 -host a ./show\n-n 2 -host b -env A 1 ./show\n",
        ),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    // A file that this process has had open for writing while another thread forked could not be run.
    run(command("install")
        .args(["show.sh", PROGRAM])
        .current_dir(&directory))
    .succeeds();
    directory
}

/// Runs the words of a case, of which the first may set variables.
fn launch(directory: &Path, case: &str) -> Ran {
    let mut mpiexec = command(env!("CARGO_BIN_EXE_mpiexec"));
    let words = case
        .split(' ')
        .map(|word| word.replace("PROGRAM", PROGRAM).replace("\\040", " "));
    let mut words = words.peekable();
    while let Some(setting) = words.next_if(|word| !word.starts_with('-')) {
        let (name, value) = setting.split_once('=').unwrap();
        mpiexec.env(name, value);
    }
    let has = |parts: &[&str]| parts.iter().any(|part| case.contains(part));
    mpiexec
        .args(["-timeout", "100", "-ssh", SSH])
        .current_dir(directory);
    let has_hosts = has(&[
        "hosts", "-H ", "-host", "-machine", "config", "SLURM", "PBS", "LSB", "PE_HOST",
    ]);
    mpiexec
        .args((!has_hosts || has(&["hybrid-hosts", "hostname"])).then_some("-n=2"))
        .args(words);
    run(mpiexec.args((!has(&["config"])).then_some(PROGRAM)))
}

/// The ranks' lines in order, without their numbers.
fn lines(ran: Ran) -> Vec<String> {
    let mut lines = Vec::from_iter(ran.succeeds().lines().map(String::from));
    lines.sort();
    lines.into_iter().map(|line| line[2..].into()).collect()
}

fn hosts(ran: Ran) -> String {
    Vec::from_iter(lines(ran).iter().filter_map(|line| line.split(' ').next())).join(" ")
}

fn check(directory: &Path, case: &str, outcome: &str) {
    let (ran, (kind, rest)) = (
        launch(directory, case),
        outcome.split_once(' ').unwrap_or((outcome, "")),
    );
    let shown = format!("{}{}", ran.out, ran.err);
    match kind {
        "hosts" => assert_eq!(hosts(ran), rest),
        "like" => assert_eq!(lines(ran), lines(launch(directory, rest))),
        "says" => assert!(ran.code == Some(0) && shown.contains(rest), "{shown}"),
        "writes" => {
            ran.succeeds();
            let text = fs::read_to_string(directory.join(rest)).unwrap();
            assert_eq!(
                text.lines().filter(|line| line.starts_with("1 ")).count(),
                1,
                "{text}"
            );
        }
        "ignored" => {
            let named = case
                .trim_start_matches("-H localhost:2 ")
                .trim_start_matches('-');
            let is_told =
                ran.err.starts_with("mpiexec: ignored") && ran.err.ends_with(&format!("{named}\n"));
            assert!(
                ran.code == Some(0)
                    && is_told
                    && ran.err.lines().count() == 1
                    && ran.out.contains("1 "),
                "{shown}"
            );
        }
        "refused" => assert!(
            ran.code == Some(2) && ran.out.is_empty() && ran.err.contains(rest),
            "{shown}"
        ),
        _ => panic!("{kind} is no outcome"),
    }
}

fn every_flag_of_three_launchers_has_its_outcome() {
    let (directory, mut failed) = (directory(), Vec::new());
    let rows = include_str!("dialects.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    for (cases, outcome) in rows.map(|row| row.split_once(" => ").unwrap()) {
        let fails = |case: &&str| {
            std::panic::catch_unwind(|| check(directory.path(), case, outcome)).is_err()
        };
        failed.extend(cases.split(", ").filter(fails));
    }
    assert_eq!(failed, [""; 0]);
}

fn with_file(text: &str, case: &str) -> Ran {
    let directory = directory();
    fs::write(directory.path().join("file"), text).unwrap();
    launch(directory.path(), case)
}

fn config_and_rank_files_are_read_as_people_write_them() {
    for text in [
        "\u{feff}# two programs\r\n-genv A 'x;y'\r\n\r\n-n 1 -H a ./show # first \\\r\n  -n 1 \\\r\n\t-H b ./show",
        "-x A=x\\;y -n 1 -H a ./show : -H b ./show\n\n",
    ] {
        assert_eq!(hosts(with_file(text, "-configfile file")), "a=x;y b=x;y");
    }
    let ranks = "\u{feff}# backwards\r\nrank 1 = a slot = 0\r\n\r\n rank\t0=b  slot=*";
    assert_eq!(hosts(with_file(ranks, "-hosts c -rankfile file")), "b a");
}

fn faults_in_those_files_are_named_with_their_line() {
    for (flag, text, complaint) in [
        ("-configfile", "\n./show 'open", "line 2 has an open quote"),
        ("-configfile", "-configfile file", "a job has only one"),
        ("-configfile", "# empty", "<PROGRAM>"),
        ("-rankfile", "rank 0=a\nrank 2=a", "no line for rank 1"),
        (
            "-rankfile",
            "rank 0=a\nrank 0=b",
            "line 2: rank 0 has a line already",
        ),
        (
            "-rankfile",
            "rank 0=a slot=x",
            "line 1: \"x\" is not a list",
        ),
        (
            "-rankfile",
            "rank 0=-oProxyCommand=x",
            "is not `rank N=HOST slot=CORES`",
        ),
        (
            "-rankfile",
            "rank 0=+n3",
            "needs a list of more than 3 hosts",
        ),
    ] {
        with_file(text, &format!("{flag} file")).complains(2, complaint);
    }
    with_file("rank 0=localhost slot=9999", "-rankfile file")
        .complains(1, "there is no core 9999 among");
}

fn each_scheduler_gives_its_hosts_and_slots() {
    let slurm = "SLURM_JOB_NODELIST=n[09-10],m";
    for (file, case, expected) in [
        (
            "",
            &*format!("{slurm} SLURM_TASKS_PER_NODE=2(x2),1"),
            "n09 n09 n10 n10 m",
        ),
        (
            "",
            &format!("{slurm} SLURM_TASKS_PER_NODE=1 SLURM_JOB_CPUS_PER_NODE=1,2,1"),
            "n09 n10 n10 m",
        ),
        (
            "",
            &format!("{slurm} SLURM_TASKS_PER_NODE=4(x3) -ppn 1"),
            "n09 n10 m",
        ),
        (
            "",
            &format!("{slurm} SLURM_TASKS_PER_NODE=2(x3) -n 3"),
            "n09 n09 n10",
        ),
        ("", &format!("{slurm} -H x"), "x"),
        ("", &format!("{slurm} -no-allocation"), "here"),
        ("a\na\nb\n", "PBS_NODEFILE=file", "a a b"),
        ("", "LSB_MCPU_HOSTS=a\\0402\\040b\\0401\\040", "a a b"),
        ("", "LSB_HOSTS=a\\040a\\040b", "a a b"),
        ("a\na\nb\n", "LSB_DJOB_HOSTFILE=file", "a a b"),
        (
            "a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,0:0,1\n",
            "PE_HOSTFILE=file",
            "a a b",
        ),
    ] {
        assert_eq!(hosts(with_file(file, case)), expected, "{case}");
    }
    with_file("", slurm).complains(2, "cannot take the hosts from Slurm's SLURM_JOB_NODELIST");
    with_file("", "PBS_NODEFILE=gone").complains(2, "PBS's PBS_NODEFILE: No such file");
}

fn slurms_hosts_are_reached_by_srun() {
    let directory = directory();
    let srun = "#!/bin/sh\nwhile [ \"${1#--}\" != \"$1\" ]; do host=${1#--nodelist=}; shift; done\n\
                NODE=step-on-$host${SLURM_CPUS_PER_TASK-} exec \"$@\"\n";
    fs::write(directory.path().join("srun.sh"), srun).unwrap();
    run(command("install")
        .args(["srun.sh", "srun"])
        .current_dir(&directory))
    .succeeds();
    let mut mpiexec = command(env!("CARGO_BIN_EXE_mpiexec"));
    let path = format!(
        "{}:{}",
        directory.path().display(),
        std::env::var("PATH").unwrap()
    );
    mpiexec.envs([
        ("PATH", &*path),
        ("SLURM_JOB_NODELIST", "a,b"),
        ("SLURM_TASKS_PER_NODE", "1,2"),
    ]);
    mpiexec
        .env("SLURM_CPUS_PER_TASK", "4")
        .current_dir(&directory);
    assert_eq!(
        hosts(run(mpiexec.arg(PROGRAM))),
        "step-on-a step-on-b step-on-b"
    );
}

fn wrapper_scripts_find_their_local_rank() {
    for family in ["OMPI_COMM_WORLD", "MV2_COMM_WORLD"] {
        let show = "echo $F_RANK/$F_SIZE $F_LOCAL_RANK/$F_LOCAL_SIZE".replace('F', family);
        let mut mpiexec = command(env!("CARGO_BIN_EXE_mpiexec"));
        run(mpiexec.args(["-ssh", SSH, "-H", "a,localhost:2", "sh", "-c", &show]))
            .prints_in_any_order(&["0/3 0/1", "1/3 0/2", "2/3 1/2"]);
    }
}
