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

/// The bytes from one word that is written and checked to the next.
#[derive(Clone, Copy)]
pub(crate) struct Step(pub(crate) usize);

impl Step {
    #[inline(always)]
    fn visit(self, bytes: usize, mut word: impl FnMut(usize)) {
        let mut at = 0;
        while at + WORD <= bytes {
            word(at);
            at += self.0;
        }
    }

    #[inline(always)]
    pub(crate) fn fill(self, buffer: &mut [u8], value: usize) {
        self.visit(buffer.len(), |at| {
            buffer[at..at + WORD].copy_from_slice(&((value + at) as u64).to_ne_bytes());
        });
        let words = buffer.len() / WORD * WORD;
        for (at, byte) in (words..).zip(&mut buffer[words..]) {
            *byte = (value + at) as u8;
        }
    }

    #[inline(always)]
    pub(crate) fn check(self, buffer: &[u8], value: usize) {
        let mut wrong = 0;
        self.visit(buffer.len(), |at| {
            let word: u64 = bytemuck::pod_read_unaligned(&buffer[at..at + WORD]);
            wrong |= word ^ (value + at) as u64;
        });
        let words = buffer.len() / WORD * WORD;
        for (at, byte) in (words..).zip(&buffer[words..]) {
            wrong |= u64::from(byte ^ (value + at) as u8);
        }
        assert!(wrong == 0, "received wrong data");
    }

    #[inline(always)]
    pub(crate) fn fill_terms(self, buffer: &mut [f64], value: usize) {
        self.visit(size_of_val(buffer), |at| {
            buffer[at / WORD] = (value + at) as i64 as f64;
        });
    }

    /// The sum of two buffers, which were filled with `value` and `value + 1`.
    #[inline(always)]
    pub(crate) fn check_sums(self, buffer: &[f64], value: usize) {
        let mut wrong = 0;
        self.visit(size_of_val(buffer), |at| {
            wrong |= buffer[at / WORD].to_bits() ^ ((2 * (value + at) + 1) as i64 as f64).to_bits();
        });
        assert!(wrong == 0, "received wrong data");
    }
}
