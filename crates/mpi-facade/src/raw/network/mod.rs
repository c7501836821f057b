//! The transport between hosts: RDMA, if it is built in.

#[cfg_attr(feature = "ibverbs", path = "verbs.rs")]
#[cfg_attr(not(feature = "ibverbs"), path = "absent.rs")]
mod built;

pub(super) use built::{Network, open, stats};
