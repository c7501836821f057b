//! What ranks do in the tests.

use std::io::Write;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use mpi_launch::{Blocked, Client, Error, Job, Notice, Program, Traffic, abort};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use crate::support::this_program;

pub(crate) fn play(role: &[&str]) -> ExitCode {
    let outcome = match role {
        ["exchange", length] => exchange(length.parse().unwrap()),
        ["listener", awaited, state @ ..] => listener(awaited, state),
        ["describe"] => describe(),
        ["split-barrier"] => split_barrier(),
        ["bad-calls"] => bad_calls(),
        ["parent", child] => parent(child),
        ["squatter"] => squatter(),
        ["fail", how @ ..] => fail(how),
        ["chatter", style] => chatter(style),
        ["concurrent-jobs"] => concurrent_jobs(),
        ["launcher-without-stdin"] => launcher_without_stdin(),
        _ => panic!("no such role: {role:?}"),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::from(9)
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Every rank reads every rank's value.
fn exchange(length: usize) -> Result<(), Error> {
    let mut client = Client::from_env()?;
    let value = |rank: u32| {
        (0..length)
            .map(|at| (at as u32 + rank) as u8)
            .collect::<Vec<_>>()
    };
    client.put(&format!("value/{}", client.rank()), &value(client.rank()))?;
    client.barrier()?;
    let keys: Vec<_> = (0..client.size())
        .map(|rank| format!("value/{rank}"))
        .collect();
    assert!(
        client
            .get_all(&keys)?
            .into_iter()
            .eq((0..client.size()).map(value))
    );
    client.barrier()?;
    client.finalize()
}

/// Says that it waits for the rank at its own position in `awaited`, until it hears of a death.
fn listener(awaited: &str, state: &[&str]) -> Result<(), Error> {
    let mut client = Client::from_env()?;
    let awaited: u32 = awaited
        .split(',')
        .nth(client.rank() as usize)
        .unwrap()
        .parse()
        .unwrap();
    client.listen()?;
    client.barrier()?;
    println!("{} {}", client.rank(), std::process::id());
    loop {
        match client.poll_notice()? {
            Some(Notice::Inquiry) => {
                let activity = format!("waits for rank {awaited}");
                // A slow rank has sent something that has yet to arrive.
                let traffic = |peer| Traffic {
                    peer,
                    sent: 7 + u32::from(state == ["slow"] && client.rank() == 1),
                    received: 7,
                };
                let blocked = Blocked {
                    needs: vec![awaited],
                    traffic: (0..client.size()).map(traffic).collect(),
                };
                match state {
                    ["polling"] => client.answer(&activity, &blocked.needs)?,
                    _ => client.answer_blocked(&activity, &blocked)?,
                }
            }
            Some(Notice::Death { rank, cause }) => {
                println!("heard of {rank}: {cause}");
                abort(1, "a peer is dead");
            }
            None => {
                _ = poll(
                    &mut [PollFd::new(&client.fd().unwrap(), PollFlags::IN)],
                    None,
                )
            }
        }
    }
}

fn describe() -> Result<(), Error> {
    let mut client = Client::from_env()?;
    let kind = if client.is_singleton() {
        "alone"
    } else {
        "launched"
    };
    let (app, hosts) = (client.app_number()?, client.hosts()?.unwrap_or_default());
    println!(
        "{kind} {}/{} app {app} hosts {hosts:?}",
        client.rank(),
        client.size()
    );
    client.finalize()
}

/// Rank 1 enters the second barrier only once rank 0 has done more work inside it.
fn split_barrier() -> Result<(), Error> {
    let mut client = Client::from_env()?;
    if client.rank() == 1 {
        client.put("early", b"x")?;
    }
    client.barrier()?;
    if client.rank() == 0 {
        client.enter_barrier()?;
        assert!(!client.poll_barrier()?);
        assert_eq!(client.get("early")?, b"x");
        std::fs::write("fifo", "go")?;
        // The end of the barrier may arrive in the middle of another call.
        while !client.poll_barrier()? {
            assert_eq!(client.get("early")?, b"x");
        }
    } else {
        std::fs::read("fifo")?;
        client.barrier()?;
    }
    client.finalize()
}

fn bad_calls() -> Result<(), Error> {
    let mut client = Client::from_env()?;
    for key in ["", "a b", "a=b", "a\ncmd=abort", "a#1", &"k".repeat(64)] {
        assert!(
            matches!(client.put(key, b""), Err(Error::BadKey { .. })),
            "{key:?}"
        );
    }
    assert!(matches!(client.get("absent"), Err(Error::NoSuchKey(key)) if key == "absent"));
    assert!(matches!(Client::from_env(), Err(Error::AlreadyConnected)));
    client.finalize()
}

fn parent(child: &str) -> Result<(), Error> {
    let mut client = Client::from_env()?;
    assert!(
        Command::new(this_program())
            .args(["--rank", child])
            .status()?
            .success()
    );
    client.barrier()?;
    client.finalize()
}

/// A rank's child that has a socket of its own where `PMI_FD` points.
fn squatter() -> Result<(), Error> {
    let number = std::env::var("PMI_FD").unwrap().parse().unwrap();
    let (near, far) = UnixStream::pair()?;
    let [near, far] = [near, far].map(|end| fcntl_dupfd_cloexec(end, number + 1).unwrap());
    let squatting = fcntl_dupfd_cloexec(near, number).unwrap();
    fcntl_setfd(&squatting, FdFlags::empty()).unwrap();
    assert_eq!(squatting.into_raw_fd(), number);
    describe()?;
    assert_eq!(
        rustix::io::ioctl_fionread(&far),
        Ok(0),
        "socket {} was written to",
        far.as_raw_fd()
    );
    Ok(())
}

/// The last rank fails, and the others wait for it.
fn fail(how: &[&str]) -> Result<(), Error> {
    let mut client = Client::from_env()?;
    if client.rank() + 1 < client.size() && how != ["together"] {
        return client.barrier();
    }
    match how {
        ["abort", code] => abort(code.parse().unwrap(), "the mesh\nis x=1 tangled"),
        ["together"] => abort(5, "all at once"),
        ["exit", code] => std::process::exit(code.parse().unwrap()),
        ["signal"] => {
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
                .unwrap()
        }
        _ => client.finalize()?,
    }
    Ok(())
}

/// Prints 300 lines, each of one letter repeated, in awkward pieces.
fn chatter(style: &str) -> Result<(), Error> {
    let mut client = Client::from_env()?;
    let letter = char::from(b'a' + client.rank() as u8).to_string();
    let length = |line: usize| {
        if style == "huge" && line.is_multiple_of(150) {
            3_000_000
        } else {
            1 + line * 37 % 900
        }
    };
    let text: String = (0..300)
        .map(|line| letter.repeat(length(line)) + "\n")
        .collect();
    let mut out = std::fs::File::from(rustix::io::dup(std::io::stdout()).unwrap());
    let (early, late) = text.as_bytes().split_at(text.len() / 4096 * 4096);
    for piece in early.chunks(if style == "pieces" { 61 } else { 4096 }) {
        out.write_all(piece)?;
    }
    if style == "blocks" {
        // Like C's stdout, whose last block stays in the buffer until exit.
        client.barrier()?;
    }
    out.write_all(late)?;
    client.finalize()
}

/// Jobs started from several threads at once neither mix nor wait for each other.
fn concurrent_jobs() -> Result<(), Error> {
    std::thread::scope(|scope| {
        for code in 1..=4 {
            scope.spawn(move || {
                let ranks = |args: &[&str]| {
                    Job::new(Program::new(this_program()).args(args).ranks(2)).run()
                };
                for _ in 0..5 {
                    ranks(&["--rank", "exchange", "8"]).unwrap();
                    let failure =
                        ranks(&["--rank", "fail", "exit", &code.to_string()]).unwrap_err();
                    assert_eq!(failure.exit_code(), code);
                }
            });
        }
    });
    Ok(())
}

/// Rust's runtime reopens the streams that a program starts without, so this closes its own.
fn launcher_without_stdin() -> Result<(), Error> {
    // SAFETY: nothing in this process uses its standard input.
    unsafe { libc::close(0) };
    let script =
        r#"[ $PMI_RANK = 0 ] && [ -e /proc/$$/fd/0 ] && exit 1; "$RANK" --rank exchange 9"#;
    let ranks = Program::new("sh").args(["-c", script]).ranks(2);
    Job::new(ranks).run().unwrap();
    assert_eq!(std::fs::File::open("/dev/null")?.as_raw_fd(), 0);
    Ok(())
}
