//! One-sided communication.

/// Drops the windows that the program never freed.
pub(crate) fn clear() {}
