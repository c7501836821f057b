//! What a device reports outside any completion queue.

use std::fmt;

use crate::QpNum;

/// An asynchronous event. It is already acknowledged, so it never holds up a drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A failed QP will take no more buffers from its shared receive queue; those that it took
    /// are in its completion queue.
    LastReceiveReached(QpNum),
    /// A peer named memory that it may not access, and the QP has failed.
    AccessViolation(QpNum),
    /// A peer sent an invalid request, and the QP has failed.
    InvalidRequest(QpNum),
    /// A QP has failed in a way that no completion could report.
    QpFailed(QpNum),
    /// A completion queue overran, and is unusable.
    CqOverrun,
    /// A shared receive queue fell below its armed limit.
    SrqLow,
    /// A shared receive queue has failed.
    SrqFailed,
    /// The port's link went down.
    PortDown,
    /// The port's link came up.
    PortUp,
    /// The device has failed.
    DeviceFailed,
    /// Another value of `enum ibv_event_type`, or an event of another port.
    Other(u32),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LastReceiveReached(qp) => write!(f, "{qp} has taken its last shared receive"),
            Self::AccessViolation(qp) => write!(f, "the peer of {qp} used a key that is not valid"),
            Self::InvalidRequest(qp) => write!(f, "the peer of {qp} sent an invalid request"),
            Self::QpFailed(qp) => write!(f, "{qp} has failed"),
            Self::CqOverrun => f.write_str("a completion queue overran"),
            Self::SrqLow => f.write_str("a shared receive queue is running low"),
            Self::SrqFailed => f.write_str("a shared receive queue has failed"),
            Self::PortDown => f.write_str("the link went down"),
            Self::PortUp => f.write_str("the link came up"),
            Self::DeviceFailed => f.write_str("the device has failed"),
            Self::Other(code) => write!(f, "device event {code}"),
        }
    }
}
