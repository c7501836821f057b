//! The ranks' standard streams.

use std::fs::File;
use std::io::{Seek, Write};

use crate::support::{Running, command, directory_with_fifo, job, mpiexec, run, script, this_host};

crate::tests![
    lines_are_never_torn,
    streams_stay_apart_and_carry_labels,
    streams_that_share_a_file_keep_their_order,
    a_prompt_appears_and_is_answered,
    an_open_line_does_not_hold_others_for_ever,
    a_line_cut_by_a_full_buffer_is_not_taken_for_a_prompt,
    unfinished_last_lines_do_not_run_together,
    stdin_reaches_rank_0_whole_and_bytes_come_out_unchanged,
    the_launchers_message_starts_a_line,
    a_closed_reader_ends_the_job,
    lost_output_fails_the_job,
];

fn lines_are_never_torn() {
    for style in ["pieces", "blocks", "huge"] {
        let out = run(&mut job("-n 4 -l", &format!("chatter {style}"))).succeeds();
        let mut counts = [0; 4];
        for line in out.lines() {
            let (rank, letters) = line[1..].split_once("] ").unwrap();
            let rank: u8 = rank.parse().unwrap();
            assert!(
                letters == char::from(b'a' + rank).to_string().repeat(letters.len()),
                "{style}: {line:.200}"
            );
            counts[usize::from(rank)] += 1;
        }
        assert_eq!(counts, [300; 4], "{style}");
    }
}

fn streams_stay_apart_and_carry_labels() {
    let ran = run(&mut script(
        "true : -tag-output",
        "echo out; echo err >&2; echo; printf end",
    ));
    assert_eq!(
        (&*ran.out, &*ran.err),
        ("[1] out\n[1] \n[1] end", "[1] err\n")
    );
}

fn streams_that_share_a_file_keep_their_order() {
    let text = r#""$MPIEXEC" sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1"#;
    assert_eq!(
        run(command("sh").args(["-c", text])).succeeds(),
        "1\n2\n3\n"
    );
}

fn a_prompt_appears_and_is_answered() {
    let text = r"printf 'name? '; read name; printf '\r50%%'; read rest; echo $name";
    let mut running = Running::start(&mut script("-l", text));
    let mut stdin = running.child.stdin.take().unwrap();
    running.expect("[0] name? ");
    writeln!(stdin, "tenon").unwrap();
    running.expect("\r50%");
    writeln!(stdin).unwrap();
    assert_eq!(running.finish().succeeds(), "tenon\n");
}

/// Rank 0 runs `first` and then copies stdin. Rank 1 copies what is written to `fifo`.
fn two_writers(first: &str) -> (Running, tempfile::TempDir) {
    let directory = directory_with_fifo();
    let text = format!("if [ $PMI_RANK = 0 ]; then {first}; cat; else cat fifo; fi");
    (
        Running::start(script("-n 2", &text).current_dir(&directory)),
        directory,
    )
}

fn an_open_line_does_not_hold_others_for_ever() {
    let (mut running, directory) = two_writers("printf open");
    running.expect("open");
    std::fs::write(directory.path().join("fifo"), "whole\n").unwrap();
    running.expect("\nwhole\n");
    drop(running.child.stdin.take());
    assert_eq!(running.finish().succeeds(), "");
}

fn a_line_cut_by_a_full_buffer_is_not_taken_for_a_prompt() {
    let (mut running, _directory) =
        two_writers("head -c 4096 /dev/zero; sleep 0.3; echo whole >fifo");
    running.expect("whole\n");
    writeln!(running.child.stdin.take().unwrap(), "end").unwrap();
    assert_eq!(running.finish().succeeds(), "\0".repeat(4096) + "end\n");
}

fn unfinished_last_lines_do_not_run_together() {
    run(&mut script("-n 3", "printf $PMI_RANK")).prints_in_any_order(&["0", "1", "2"]);
}

fn stdin_reaches_rank_0_whole_and_bytes_come_out_unchanged() {
    let bytes: Vec<u8> = (0..3_000_001u32)
        .map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8)
        .collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).and_then(|()| file.rewind()).unwrap();
    let output = mpiexec("-n 3 cat").stdin(file).output().unwrap();
    assert!(output.status.success() && output.stdout == bytes);
}

fn the_launchers_message_starts_a_line() {
    let ran = run(&mut script("", "printf out; printf cut >&2; exit 3"));
    assert_eq!(
        (&*ran.out, &*ran.err),
        (
            "out",
            &*format!(
                "cut\nmpiexec: {}: rank 0 exited with status 3\n",
                this_host()
            )
        )
    );
}

fn a_closed_reader_ends_the_job() {
    let ran = run(command("sh").args(["-c", r#""$MPIEXEC" yes | head -n 1"#]));
    assert_eq!(
        ran.fails_here(0, "rank 0 was killed by signal 13 (Broken pipe)"),
        "y\n"
    );
}

fn lost_output_fails_the_job() {
    let ran = run(mpiexec("echo result").stdout(File::create("/dev/full").unwrap()));
    ran.fails(
        1,
        "cannot write the job's output: No space left on device (os error 28)",
    );
}
