//! Rank arithmetic: groups, splits and topologies.
