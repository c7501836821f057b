//! A cache of RDMA memory registrations that never returns a stale one.
