//! A bounded pool of RDMA queue pairs, connected on demand.
