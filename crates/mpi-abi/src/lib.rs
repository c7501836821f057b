//! The C interface of Tenon's MPI, with the MPICH ABI.
