//! Writes the Fortran interface.
