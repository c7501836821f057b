//! Settings and statistics.

use std::time::Duration;

use eager_rndv::{Rendezvous, Tuning};

use super::Interfaces;

/// How to make a [`Tcp`](super::Tcp).
#[derive(Clone, Debug)]
pub struct Config {
    /// Where to listen. By default on every interface but loopback.
    pub interfaces: Interfaces,
    /// When and how messages go by rendezvous. By default the sender writes those over 128 KiB.
    pub tuning: Tuning,
    /// How long a peer's host may be silent before the peer is lost, and a caller may take to prove
    /// itself. It is clamped to between 2 s and an hour, and is 20 s by default.
    pub timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interfaces: Interfaces::External,
            tuning: Tuning {
                eager_limit: 128 << 10,
                rendezvous: Rendezvous::Write,
            },
            timeout: Duration::from_secs(20),
        }
    }
}

/// What a [`Tcp`](super::Tcp) has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Connections made to or by peers.
    pub connections: u64,
    /// Callers dropped before they proved to be peers.
    pub strangers: u64,
    /// Frames sent.
    pub frames_sent: u64,
    /// The bytes of their payloads.
    pub bytes_sent: u64,
    /// The system calls that sent them.
    pub batches: u64,
    /// Batches that the kernel did not take whole.
    pub spills: u64,
    /// Bytes of the one-sided writes that were started.
    pub bytes_written: u64,
}
