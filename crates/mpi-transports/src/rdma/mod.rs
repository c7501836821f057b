//! Frames and one-sided access over RDMA.
