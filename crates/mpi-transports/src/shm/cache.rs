//! What the rings know of processor caches. None of it changes what they do.
//!
//! Between cores that share no cache, a line written in the usual way crosses
//! twice: once to take it from the reader, and once to be read. Streaming stores
//! send it through memory, which is over twice as fast there, and slower between
//! cores that do share one. A hypervisor or the scheduler may move a process at
//! any time, so each ring times its own traffic to tell which case it is in.

use std::time::{Duration, Instant};

/// A line takes 10 to 30 ns to come from a shared cache, and 90 or more from another.
const FAR: Duration = Duration::from_nanos(55);

/// How far the consumer of a ring seems to be.
#[derive(Default)]
pub(super) struct Distance {
    /// From 0 to 3, so that one odd sample changes nothing.
    evidence: u8,
}

impl Distance {
    #[inline(always)]
    pub(super) fn is_far(&self) -> bool {
        self.evidence >= 2
    }

    /// Runs `load`, and if it says that it saw a new value, which came from the
    /// consumer's cache, notes how long that took.
    pub(super) fn observe(&mut self, load: impl FnOnce() -> bool) {
        if !arch::is_tuned() {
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

/// `copy_from_slice` for up to 32 bytes, as two moves that overlap and no call.
#[inline(always)]
pub(super) fn copy_short(into: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(into: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        into[..N].copy_from_slice(&from[..N]);
        into[last..][..N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        8..=16 => ends::<8>(into, from),
        17.. => ends::<16>(into, from),
        4.. => ends::<4>(into, from),
        2.. => ends::<2>(into, from),
        1 => into[0] = from[0],
        0 => {}
    }
}

pub(super) use arch::{copy, prefetch, prefetch_to_write};

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    /// The copies here were measured only on AMD's processors, whose groups of cores have a cache each.
    pub(super) fn is_tuned() -> bool {
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| {
            __cpuid(0).ebx.to_le_bytes() == *b"Auth" && is_x86_feature_detected!("avx")
        });
        *IS_AMD
    }

    /// Copies `from` to `into`, past the caches if `STREAMING`.
    #[inline]
    pub(in super::super) fn copy<const STREAMING: bool>(into: &mut [u8], from: &[u8]) {
        // From here on glibc uses `rep movsb`, which is a fifth slower into another core's lines.
        const STRING_COPY: usize = 2 << 10;
        if (STREAMING || from.len() > STRING_COPY) && is_tuned() {
            // SAFETY: the processor has AVX.
            return unsafe { copy_vectors::<STREAMING>(into, from) };
        }
        into.copy_from_slice(from);
    }

    #[target_feature(enable = "avx")]
    fn copy_vectors<const STREAMING: bool>(into: &mut [u8], from: &[u8]) {
        let (head, lines, tail) = bytemuck::pod_align_to_mut::<u8, [__m256i; 2]>(into);
        let (from_head, from) = from.split_at(head.len());
        let (from_lines, from_tail) = from.split_at(size_of_val(lines));
        head.copy_from_slice(from_head);
        tail.copy_from_slice(from_tail);
        for (line, from) in lines.iter_mut().zip(from_lines.as_chunks::<64>().0) {
            for (vector, value) in line
                .iter_mut()
                .zip(bytemuck::cast::<_, [__m256i; 2]>(*from))
            {
                // SAFETY: the pointer comes from a reference, and the fence below comes before
                // anything else can touch it. A volatile store keeps the loop from becoming a `memcpy`.
                unsafe {
                    match STREAMING {
                        true => _mm256_stream_si256(vector, value),
                        false => std::ptr::write_volatile(vector, value),
                    }
                }
            }
        }
        if STREAMING {
            _mm_sfence();
        }
    }

    #[inline(always)]
    pub(in super::super) fn prefetch<T>(line: *const T) {
        // SAFETY: it is only a hint, and any address will do.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) };
    }

    #[inline(always)]
    pub(in super::super) fn prefetch_to_write<T>(line: &T) {
        // SAFETY: it is only a hint, and does nothing where it is not supported.
        unsafe {
            asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
        };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    pub(super) fn is_tuned() -> bool {
        false
    }

    pub(in super::super) fn copy<const STREAMING: bool>(into: &mut [u8], from: &[u8]) {
        into.copy_from_slice(from);
    }

    pub(in super::super) fn prefetch<T>(_: *const T) {}

    pub(in super::super) fn prefetch_to_write<T>(_: &T) {}
}

/// Tested here, since no caller can choose how far apart its cores are.
#[test]
fn streaming_copies_exactly_its_bytes_at_any_alignment() {
    let source: Vec<u8> = (1..=255).collect();
    for (start, len) in (0..40).flat_map(|start| (0..200).map(move |len| (start, len))) {
        let (mut copy, mut expected) = ([0; 256], [0; 256]);
        self::copy::<true>(&mut copy[start..][..len], &source[3..][..len]);
        expected[start..][..len].copy_from_slice(&source[3..][..len]);
        assert_eq!(copy, expected);
    }
}
