//! A PMI-1 client, and the mpiexec that serves it.
