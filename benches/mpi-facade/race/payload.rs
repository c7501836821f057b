//! Writing and checking what is sent, as `compare/program/payload.h` does.

use bytemuck::Pod;

pub(crate) const LINE: usize = 64;
pub(crate) const WORD: usize = 8;

/// Zeroed memory that starts on a page, like the C program's.
#[derive(Default)]
pub(crate) struct Pages(Vec<u8>);

impl Pages {
    const ALIGNMENT: usize = 4096;

    pub(crate) fn make_room(&mut self, bytes: usize) {
        if self.0.len() < bytes + Self::ALIGNMENT {
            self.0 = vec![0; 2 * bytes];
        }
    }

    pub(crate) fn first<T: Pod>(&mut self, count: usize) -> &mut [T] {
        let start = self.0.as_ptr().align_offset(Self::ALIGNMENT);
        bytemuck::cast_slice_mut(&mut self.0[start..][..count * size_of::<T>()])
    }
}

/// The distance, in words, from one word that is written and checked to the next.
#[derive(Clone, Copy)]
pub(crate) struct Step(pub(crate) usize);

impl Step {
    /// Calls `word` with the index of each of `words` to visit. Inlined, it needs no bounds checks.
    #[inline(always)]
    fn visit(self, words: usize, mut word: impl FnMut(usize)) {
        let mut index = 0;
        while index < words {
            word(index);
            index += self.0;
        }
    }

    /// The same for the first `run` words of every `pitch`.
    #[inline(always)]
    pub(crate) fn visit_runs(
        self,
        words: usize,
        run: usize,
        pitch: usize,
        mut word: impl FnMut(usize),
    ) {
        Self(self.0.max(pitch)).visit(words, |start| self.visit(run, |at| word(start + at)));
    }

    #[inline(always)]
    pub(crate) fn fill(self, buffer: &mut [u8], value: usize) {
        let (words, tail) = buffer.as_chunks_mut::<WORD>();
        self.visit(words.len(), |at| {
            words[at] = ((value + at * WORD) as u64).to_ne_bytes()
        });
        for (value, byte) in (value + size_of_val(words)..).zip(tail) {
            *byte = value as u8;
        }
    }

    #[inline(always)]
    pub(crate) fn check(self, buffer: &[u8], value: usize) {
        let (words, tail) = buffer.as_chunks::<WORD>();
        let mut wrong = 0;
        self.visit(words.len(), |at| {
            wrong |= u64::from_ne_bytes(words[at]) ^ (value + at * WORD) as u64
        });
        for (value, byte) in (value + size_of_val(words)..).zip(tail) {
            wrong |= u64::from(byte ^ value as u8);
        }
        assert!(wrong == 0, "received wrong data");
    }

    #[inline(always)]
    pub(crate) fn fill_terms(self, terms: &mut [f64], value: usize) {
        self.visit(terms.len(), |at| {
            terms[at] = (value + at * WORD) as i64 as f64
        });
    }

    /// The sum of two buffers, which were filled with `value` and `value + 1`.
    #[inline(always)]
    pub(crate) fn check_sums(self, sums: &[f64], value: usize) {
        let mut wrong = 0;
        self.visit(sums.len(), |at| {
            wrong |= sums[at].to_bits() ^ ((2 * (value + at * WORD) + 1) as i64 as f64).to_bits();
        });
        assert!(wrong == 0, "received wrong data");
    }
}
