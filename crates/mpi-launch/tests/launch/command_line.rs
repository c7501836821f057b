//! The flags of `mpiexec`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{job, mpiexec, run, script, this_program};

crate::tests![
    every_spelling_of_the_rank_count_works,
    arguments_arrive_unchanged,
    variables_have_their_scope,
    programs_are_numbered_in_order,
    a_program_is_found_in_its_working_directory,
    bad_flags_are_refused,
    ranks_get_no_descriptor_but_their_own,
];

fn every_spelling_of_the_rank_count_works() {
    for count in [
        "-n 2",
        "-np 2",
        "--np 2",
        "--n 2",
        "-np=2",
        "-n2",
        "-oversubscribe -n 2 --",
    ] {
        run(&mut script(count, "echo $PMI_RANK/$PMI_SIZE")).prints_in_any_order(&["0/2", "1/2"]);
    }
}

fn arguments_arrive_unchanged() {
    let args = [
        &b"-np"[..],
        b"--",
        b"--help",
        b"",
        b"a b",
        b"$HOME;`x`",
        b"\xff",
        b"a:b",
    ];
    let output = mpiexec("printf [%s]")
        .args(args.map(OsStr::from_bytes))
        .output()
        .unwrap();
    assert_eq!(
        output.stdout,
        b"[-np][--][--help][][a b][$HOME;`x`][\xff][a:b]"
    );
}

fn variables_have_their_scope() {
    let show = ["sh", "-c", "echo $PMI_RANK $A $B $C $D"];
    let mut command = mpiexec("-env A -np -genv B : -x D");
    command
        .args(show)
        .args([":", "-x", "C=c=d", "-env", "B", "own"])
        .args(show)
        .env("D", "inherited");
    run(&mut command).prints_in_any_order(&["0 -np : c=d inherited", "1 own c=d inherited"]);
}

fn programs_are_numbered_in_order() {
    run(job("-n 2", "describe :")
        .arg(this_program())
        .args(["--rank", "describe"]))
    .prints_in_any_order(&[
        "launched 0/3 app 0 hosts [0, 0, 0]",
        "launched 1/3 app 0 hosts [0, 0, 0]",
        "launched 2/3 app 1 hosts [0, 0, 0]",
    ]);
}

fn a_program_is_found_in_its_working_directory() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", directory.path().join("solver")).unwrap();
    run(mpiexec("-wdir")
        .arg(directory.path())
        .args(["solver", "-c", "ls"]))
    .prints_in_any_order(&["solver"]);
}

fn bad_flags_are_refused() {
    for (words, complaint) in [
        ("-hostname a true", "unknown option '-hostname'"),
        ("-H a:0 true", "\"a:0\" is not `host`"),
        ("-f /no/such/file true", "No such file"),
        ("-mca btl", "'-mca' needs a value"),
        ("-n 0 true", "invalid value '0'"),
        ("-n two true", "invalid value 'two'"),
        ("-timeout nan true", "a positive number of seconds"),
        ("-bind-to shelf true", "A PART is hwthread, core"),
        ("-n 2", "<PROGRAM>"),
        ("true :", "<PROGRAM>"),
        ("-env A", "needs a name and a value"),
    ] {
        run(&mut mpiexec(words)).complains(2, complaint);
    }
}

fn ranks_get_no_descriptor_but_their_own() {
    let count = |ranks: &str| {
        let out = run(&mut script(ranks, "ls /proc/self/fd | wc -l")).succeeds();
        out.lines()
            .map(|line| line.trim().parse::<u32>().unwrap())
            .max()
    };
    assert_eq!(count("-n 5"), count("-n 1"));
}
