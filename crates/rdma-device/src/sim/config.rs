//! What can be adjusted in a simulation.

use std::time::Duration;

use crate::{Atomics, Limits, Mtu};

/// The properties of one simulated device.
#[derive(Clone, Debug)]
pub struct SimConfig {
    /// The limits that it reports and enforces.
    pub limits: Limits,
    /// The most bytes that may be registered at once. As in Linux, each region counts in whole
    /// pages, even where it overlaps another.
    pub locked_memory: Option<u64>,
    /// The port's MTU.
    pub mtu: Mtu,
    /// The largest inline size that it grants.
    pub max_inline: u32,
    /// How many reads and atomics a QP may have in flight.
    pub read_depth: u8,
    /// Hold on to the pages of each region, as hardware does, and report
    /// [`Rule::ReplacedPages`](super::Rule::ReplacedPages) when a request would have used them
    /// after the process replaced them. Costs a descriptor for each region and each further MiB,
    /// and system calls for each access. A `fork` without `exec` can cause false reports.
    pub detect_replaced_pages: bool,
    /// While the device's own link is down, fail its requests with
    /// [`Status::LocalOperation`](crate::Status::LocalOperation), as Soft-RoCE can, instead of
    /// losing their packets, as hardware does.
    pub fail_sends_while_down: bool,
}

impl Default for SimConfig {
    fn default() -> Self {
        Self {
            limits: Limits {
                max_qps: 1 << 17,
                max_qp_depth: 1 << 14,
                max_sge: 16,
                max_cq_capacity: 1 << 20,
                max_srq_depth: 1 << 15,
                max_mrs: 1 << 20,
                max_mr_size: u64::MAX,
                max_message: 1 << 30,
                atomics: Atomics::Device,
                last_receive_event: true,
            },
            locked_memory: None,
            mtu: Mtu::B4096,
            max_inline: 220,
            read_depth: 16,
            detect_replaced_pages: false,
            fail_sends_while_down: false,
        }
    }
}

/// How the fabric treats each message, reply and datagram.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Faults {
    /// The chance that it is lost.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplication: f64,
    /// The least time that it travels.
    pub latency: Duration,
    /// The most random time added to that. This reorders datagrams, and traffic between
    /// different QPs; one connection stays in order.
    pub jitter: Duration,
}

impl Default for Faults {
    /// Nothing is lost, and everything travels for one to two microseconds.
    fn default() -> Self {
        let microsecond = Duration::from_micros(1);
        Self {
            loss: 0.0,
            duplication: 0.0,
            latency: microsecond,
            jitter: microsecond,
        }
    }
}
