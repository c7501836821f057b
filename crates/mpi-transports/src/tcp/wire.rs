//! The records on a connection: a head of six little-endian words, and for some a body.

use std::io;

use eager_rndv::{Atomic, Header, RemoteAddr};

/// The last word only pads. The kernel copies with `rep movsb`, which on AMD processors is 17 times
/// slower to a place from 1 to 31 bytes further into its page, and a large `malloc` starts 16 in.
pub(super) const HEAD: usize = 48;

/// The longest payload of a frame.
pub(super) const MAX_PAYLOAD: usize = 128 << 10;

/// From this size on, the kernel spends as long on a frame's bytes as on the call.
pub(super) const LONG_PAYLOAD: usize = 16 << 10;

/// The most requests that one end may have unanswered.
pub(super) const MAX_REQUESTS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Record {
    /// A payload of `len` bytes follows.
    Frame { header: Header, len: usize },
    /// `len` bytes for exposed memory follow.
    Write { to: RemoteAddr, len: usize },
    /// A request, answered by `Data` and then `Done`.
    Read { from: RemoteAddr, len: usize },
    /// A request, answered by `Done`.
    Atomic { at: RemoteAddr, operation: Atomic },
    /// Likewise.
    Flush,
    /// `len` bytes for the oldest request follow.
    Data { len: usize },
    /// Ends the oldest request.
    Done { value: u64 },
}

pub(super) fn violation(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Record {
    #[inline]
    pub(super) fn encode(self) -> [u8; HEAD] {
        let [kind, value, a, b, c] = match self {
            Self::Frame {
                header: Header([a, b, c]),
                len,
            } => [0, len as u64, a, b, c],
            Self::Write { to, len } => [1, len as u64, to.addr, to.key, 0],
            Self::Read { from, len } => [2, len as u64, from.addr, from.key, 0],
            Self::Atomic { at, operation } => match operation {
                Atomic::FetchAdd(addend) => [3, addend, at.addr, at.key, 0],
                Atomic::CompareSwap { expected, new } => [4, new, at.addr, at.key, expected],
            },
            Self::Flush => [5, 0, 0, 0, 0],
            Self::Data { len } => [6, len as u64, 0, 0, 0],
            Self::Done { value } => [7, value, 0, 0, 0],
        };
        bytemuck::cast([kind, value, a, b, c, 0].map(u64::to_le))
    }

    #[inline]
    pub(super) fn decode(head: [u8; HEAD]) -> io::Result<Self> {
        let [kind, value, a, b, c, _] = bytemuck::cast::<_, [u64; 6]>(head).map(u64::from_le);
        let at = RemoteAddr { addr: a, key: b };
        let len = usize::try_from(value).unwrap_or(usize::MAX);
        let atomic = |operation| Self::Atomic { at, operation };
        Ok(match kind {
            0 if len > MAX_PAYLOAD => return Err(violation("a frame that is too long")),
            0 => Self::Frame {
                header: Header([a, b, c]),
                len,
            },
            1 => Self::Write { to: at, len },
            2 => Self::Read { from: at, len },
            3 => atomic(Atomic::FetchAdd(value)),
            4 => atomic(Atomic::CompareSwap {
                expected: c,
                new: value,
            }),
            5 => Self::Flush,
            6 => Self::Data { len },
            7 => Self::Done { value },
            _ => return Err(violation("a record of no known kind")),
        })
    }
}
