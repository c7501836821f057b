//! Context-ID allocation and agreement for groups of processes.
