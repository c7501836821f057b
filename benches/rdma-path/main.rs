//! What a message costs on the RDMA path, from the engine down, in counts and not in time.
//!
//! Work requests, doorbells and registrations come from the simulated fabric. Instructions come from
//! running this program again under Callgrind, on a device that does next to nothing.

#[path = "../qp-pool/loopback.rs"]
mod loopback;

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use eager_rndv::{Context, Engine, Envelope, Mode, Peer, Sending, Tag};
use mpi_transports::rdma::{Config, Rdma};
use rdma_device::sim::Fabric;
use rdma_device::{Device, Stats};

/// Each pattern's name, bytes in a message, and messages sent before any is awaited.
const PATTERNS: [(&str, usize, usize); 4] = [
    ("8 B, one at a time", 8, 1),
    ("8 B, in bursts of 64", 8, 64),
    ("4 KiB, one at a time", 4 << 10, 1),
    ("1 MiB, one at a time", 1 << 20, 1),
];

const MESSAGES: usize = 1024;

/// Two engines, and the buffers that go back and forth between them.
struct Pair<D: Device> {
    sender: Engine<Rdma<D>>,
    receiver: Engine<Rdma<D>>,
    data: Vec<Vec<u8>>,
    places: Vec<Vec<u8>>,
}

fn envelope(peer: u32) -> Envelope {
    Envelope {
        peer: Peer(peer),
        context: Context(0),
        tag: Tag(0),
        word: 0,
    }
}

impl<D: Device> Pair<D> {
    fn new(device: impl Fn() -> D, len: usize, burst: usize) -> Self {
        let mut ends = [0, 1].map(|me| Rdma::open(device(), Peer(me), &Config::default()).unwrap());
        let addresses = ends.each_ref().map(Rdma::address);
        ends[0].add_peer(Peer(1), &addresses[1]).unwrap();
        ends[1].add_peer(Peer(0), &addresses[0]).unwrap();
        let [sender, receiver] = ends.map(|end| {
            let mut engine = Engine::new(end, 2, Default::default());
            // SAFETY: both peers are these engines, and they own their buffers.
            unsafe { engine.allow_zero_copy() };
            engine
        });
        Self {
            sender,
            receiver,
            data: vec![vec![1; len]; burst],
            places: vec![vec![0; len]; burst],
        }
    }

    /// Moves [`MESSAGES`] messages, and calls `pass_time` between polls.
    fn run(&mut self, pass_time: impl Fn()) {
        let (mut sends, mut recvs) = (Vec::new(), Vec::new());
        for _ in 0..MESSAGES / self.data.len() {
            for place in self.places.drain(..) {
                recvs.push(self.receiver.recv(envelope(0).into(), place));
            }
            for _ in 0..recvs.len() {
                let data = self.data.pop().unwrap();
                match self.sender.send(envelope(1), data, Mode::Batched) {
                    Sending::Done(data) => self.data.push(data),
                    Sending::Pending(id) => sends.push(id),
                }
            }
            while !(recvs
                .last()
                .is_some_and(|&id| self.receiver.is_received(id))
                && sends.last().is_none_or(|&id| self.sender.is_sent(id)))
            {
                self.sender.progress();
                pass_time();
                self.receiver.progress();
            }
            let sent = sends.drain(..).map(|id| self.sender.poll_send(id));
            self.data.extend(sent.map(|ended| ended.unwrap().0));
            let received = recvs.drain(..).map(|id| self.receiver.poll_recv(id));
            self.places.extend(received.map(|ended| ended.unwrap().0));
        }
    }

    fn stats(&self) -> [Stats; 2] {
        [&self.sender, &self.receiver].map(|engine| engine.transport().counters().device)
    }
}

/// Callgrind counts what runs inside this function.
#[inline(never)]
fn counted(pair: &mut Pair<loopback::Loopback>) {
    pair.run(|| ());
}

fn instructions(pattern: &str) -> u64 {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let mut callgrind = Command::new("valgrind");
    callgrind
        .args(["-q", "--tool=callgrind", "--toggle-collect=*::counted"])
        .arg(format!("--callgrind-out-file={}", profile.path().display()))
        .arg(env::current_exe().unwrap())
        .arg(pattern);
    assert!(callgrind.status().expect("valgrind is installed").success());
    let profile = fs::read_to_string(profile).unwrap();
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    total.unwrap().parse().unwrap()
}

fn main() {
    let chosen = env::args().nth(1).unwrap_or_default();
    if let Some(&(_, len, burst)) = PATTERNS.iter().find(|(name, ..)| *name == chosen) {
        let mut pair = Pair::new(loopback::Loopback::default, len, burst);
        pair.run(|| ());
        return counted(&mut pair);
    }
    println!("| messages | instructions | work requests | doorbells | signaled | registrations |");
    println!("|---|---|---|---|---|---|");
    for (name, len, burst) in PATTERNS {
        let fabric = Fabric::new(1);
        let pass_time = || fabric.advance(Duration::from_micros(100));
        let mut pair = Pair::new(|| fabric.add_device(), len, burst);
        pair.run(pass_time);
        let before = pair.stats();
        pair.run(pass_time);
        let after = pair.stats();
        let each = |count: fn(&Stats) -> u64| {
            let both = |stats: &[Stats; 2]| stats.iter().map(count).sum::<u64>();
            (both(&after) - both(&before)) as f64 / MESSAGES as f64
        };
        println!(
            "| {name} | {} | {:.2} | {:.2} | {:.2} | {:.2} |",
            instructions(name) / MESSAGES as u64,
            each(|stats| stats.work_requests),
            each(|stats| stats.doorbells),
            each(|stats| stats.signaled),
            each(|stats| stats.registrations),
        );
    }
}
