//! Feeds the PMI server junk and well-formed requests, cut anywhere, from several ranks.

#![no_main]

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use arbitrary::Arbitrary;
use mpi_launch::Server;

const RANKS: usize = 3;
const FRAGMENTS: [&str; 11] = [
    "cmd=init pmi_version=1 pmi_subversion=1\n",
    "cmd=barrier_in\n",
    "cmd=finalize\n",
    "cmd=get_maxes\n",
    "cmd=get_appnum\n",
    "cmd=put key=",
    "cmd=get key=",
    "cmd=abort exitcode=",
    " value=",
    " message=",
    "\n",
];

#[derive(Arbitrary, Debug)]
enum Action<'a> {
    Bytes(&'a [u8]),
    Fragment(u8),
    Exit(u16),
}

libfuzzer_sys::fuzz_target!(|actions: Vec<(u8, Action<'_>)>| {
    let mut server = Server::new([1, RANKS as u32 - 1]);
    let (mut requests, mut replies) = ([0; RANKS], [0; RANKS]);
    for (rank, action) in actions {
        let rank = usize::from(rank) % RANKS;
        let mut send = |bytes: &[u8]| {
            requests[rank] += bytes.iter().filter(|&&byte| byte == b'\n').count();
            server.handle_input(rank as u32, bytes)
        };
        let outcome = match action {
            Action::Bytes(bytes) => send(bytes),
            Action::Fragment(which) => {
                send(FRAGMENTS[usize::from(which) % FRAGMENTS.len()].as_bytes())
            }
            Action::Exit(status) => {
                server.handle_exit(rank as u32, ExitStatus::from_raw(status.into()))
            }
        };
        if let Err(failure) = outcome {
            assert!(
                !failure.to_string().contains(char::is_control),
                "{failure:?}"
            );
            assert_ne!(failure.exit_code(), 0);
            return;
        }
        while let Some((rank, reply)) = server.poll_reply() {
            assert!(
                reply.starts_with("cmd=") && reply.find('\n') == Some(reply.len() - 1),
                "{reply:?}"
            );
            replies[rank as usize] += 1;
        }
        // Only a barrier goes unanswered, and never on all ranks at once.
        let unanswered: Vec<_> = requests
            .iter()
            .zip(replies)
            .map(|(requests, replies)| requests - replies)
            .collect();
        assert!(unanswered.iter().all(|&count| count <= 1) && unanswered.contains(&0));
    }
});
