//! The work of each function, by chapter of the standard. The table in `mpi-bindgen` binds C names
//! to these, and several names may share one.

#![expect(
    clippy::too_many_arguments,
    reason = "the standard fixes the parameters"
)]

pub(crate) mod abi_info;
pub(crate) mod attribute;
pub(crate) mod buffered;
pub(crate) mod codes;
pub(crate) mod collective;
pub(crate) mod comm;
pub(crate) mod completion;
pub(crate) mod datatype;
pub(crate) mod environment;
pub(crate) mod errors;
pub(crate) mod exchange;
pub(crate) mod express;
pub(crate) mod fortran;
pub(crate) mod generalized;
pub(crate) mod group;
pub(crate) mod host;
pub(crate) mod info;
pub(crate) mod keyval;
pub(crate) mod neighbor;
pub(crate) mod object;
pub(crate) mod op;
pub(crate) mod p2p;
pub(crate) mod persistent;
pub(crate) mod reduction;
pub(crate) mod request;
pub(crate) mod status;
pub(crate) mod task;
pub(crate) mod tool;
pub(crate) mod topology;
pub(crate) mod window;
