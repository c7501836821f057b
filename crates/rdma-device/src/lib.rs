//! Safe RDMA verbs behind one trait: libibverbs, and a strict simulated fabric.
