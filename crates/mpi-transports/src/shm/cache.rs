//! What the rings know of processor caches. None of it changes what they do.
//!
//! Between cores that share no cache, a line written in the usual way crosses
//! twice: once to take it from the reader, and once to be read. Streaming stores
//! send it through memory, which is over twice as fast there, and slower between
//! cores that do share one. A hypervisor or the scheduler may move a process at
//! any time, so each ring times its own traffic to tell which case it is in.

use std::time::{Duration, Instant};

use copy_kernels::Method;

/// A line takes 10 to 30 ns to come from a shared cache, and 90 or more from another.
const FAR: Duration = Duration::from_nanos(55);

/// How far the consumer of a ring seems to be.
#[derive(Default)]
pub(super) struct Distance {
    /// From 0 to 3, so that one odd sample changes nothing.
    evidence: u8,
}

impl Distance {
    #[inline]
    pub(super) fn is_far(&self) -> bool {
        self.evidence >= 2
    }

    /// Runs `load`, and if it says that it saw a new value, which came from the
    /// consumer's cache, notes how long that took.
    pub(super) fn observe(&mut self, load: impl FnOnce() -> bool) {
        if !is_tuned() {
            load();
            return;
        }
        let before = Instant::now();
        let missed = load();
        let after = Instant::now();
        if missed {
            let clock = after.elapsed();
            self.evidence = match after - before > clock + FAR {
                true => (self.evidence + 1).min(3),
                false => self.evidence.saturating_sub(1),
            };
        }
    }
}

/// The ways to copy into another core's lines were measured only on AMD's processors, whose groups
/// of cores have a cache each.
fn is_tuned() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static IS_AMD: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            let vendor = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes();
            vendor == *b"Auth" && is_x86_feature_detected!("avx")
        });
        *IS_AMD
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Copies a payload for a consumer that is near.
#[inline]
pub(super) fn copy(into: &mut [u8], from: &[u8]) {
    // From here on glibc uses `rep movsb`, which is a fifth slower into another core's lines.
    const STRING_COPY: usize = 2 << 10;
    if from.len() > STRING_COPY && is_tuned() {
        Method::Vectors.copy(into, from);
    } else {
        into.copy_from_slice(from);
    }
}
