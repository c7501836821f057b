//! Messages from and into memory that is not contiguous.
