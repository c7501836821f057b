//! The runtime through its public interface, with ranks that are threads.

mod job;
mod parts;
mod sleep;
mod stranded;
mod workers;
