//! Fortran programs on the installed MPI.

use crate::install::Installation;
use crate::suite::Suite;

pub(super) fn cases(_: &mut Suite, _: &Installation) {}
