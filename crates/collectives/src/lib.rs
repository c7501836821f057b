//! Collective algorithms as schedules, with their executor and reduction kernels.
