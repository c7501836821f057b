//! Shared-memory and RDMA transports for eager-rndv.
