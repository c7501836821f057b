//! The growable mask of taken bits.

use bitvec::vec::BitVec;

use crate::ContextId;

pub(crate) const WORD_BITS: u32 = u64::BITS;
pub(crate) const MAX_WORDS: u32 = ContextId::CAPACITY / WORD_BITS;

/// Some bits of one word of the mask.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bits {
    pub(crate) word: u32,
    pub(crate) set: u64,
}

impl Bits {
    #[inline]
    pub(crate) fn of(id: ContextId) -> Self {
        Self {
            word: id.index() / WORD_BITS,
            set: 1 << (id.index() % WORD_BITS),
        }
    }

    /// Removes the lowest bit, and returns its index in the mask.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<u32> {
        let lowest = self.set.trailing_zeros();
        self.set &= self.set.checked_sub(1)?;
        Some(self.word * WORD_BITS + lowest)
    }

    /// Removes up to `count` of the lowest bits, and returns them.
    pub(crate) fn split_off_lowest(&mut self, count: u8) -> Self {
        let all = self.set;
        (0..count).for_each(|_| _ = self.pop());
        Self {
            set: all & !self.set,
            ..*self
        }
    }
}

/// A bit is taken while it is live, reserved for a parent, or on offer in an agreement.
#[derive(Debug, Default)]
pub(crate) struct Mask {
    /// Whole words, the last of which is not zero.
    taken: BitVec<u64>,
    occupied: u32,
}

impl Mask {
    /// The first word from which all are empty.
    pub(crate) fn frontier(&self) -> u32 {
        self.taken.as_raw_slice().len() as u32
    }

    /// The number of words that are not empty.
    pub(crate) fn occupied(&self) -> u32 {
        self.occupied
    }

    /// Takes all that is free in `word`.
    pub(crate) fn take_rest(&mut self, word: u32) -> Bits {
        if word >= self.frontier() {
            self.taken.resize(((word + 1) * WORD_BITS) as usize, false);
        }
        let before = std::mem::replace(&mut self.taken.as_raw_mut_slice()[word as usize], u64::MAX);
        self.occupied += u32::from(before == 0);
        Bits { word, set: !before }
    }

    #[inline]
    pub(crate) fn release(&mut self, bits: Bits) {
        if bits.set == 0 {
            return;
        }
        let word = &mut self.taken.as_raw_mut_slice()[bits.word as usize];
        debug_assert_eq!(*word & bits.set, bits.set, "only taken bits are released");
        *word &= !bits.set;
        if *word == 0 {
            self.vacate_word();
        }
    }

    fn vacate_word(&mut self) {
        self.occupied -= 1;
        let last = self
            .taken
            .as_raw_slice()
            .iter()
            .rposition(|&word| word != 0);
        self.taken
            .truncate(last.map_or(0, |last| last + 1) * WORD_BITS as usize);
    }
}
