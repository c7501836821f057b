#![doc = include_str!("../README.md")]

mod bootstrap;
mod failure;
mod job;
mod pmi;
mod pmix;
mod roll_call;
mod wait;

pub use bootstrap::{Bootstrap, Member, POLL_INTERVAL, Team};
pub use failure::{Cause, Failure};
#[cfg(feature = "ssh")]
pub use job::{
    Agent, Allocation, AllocationError, Cluster, Hosts, HostsError, RankFile, RankFileError,
    serve_as_proxy,
};
pub use job::{
    Binding, Children, Job, MAX_RANKS, Output, Process, Program, SPAWN_FLAG, Spawn, SpawnFailure,
};
pub use mpi_affinity::{Level, Pin, Placement};
pub use pmi::{
    Blocked, Client, Error, Notice, Server, Traffic, abort, abort_from, activity, find_cycle,
};
pub use pmix::Pmix;
pub use roll_call::{RollCall, Turn};
