//! Patterns in a form that compares and hashes in a few instructions.

use crate::{Context, Envelope, Pattern, Peer, Tag};

/// Patterns fall into four classes, by which wildcards they use.
pub(super) const CLASSES: usize = 4;

const PEER: u64 = !0 << 32;
const TAG: u64 = !PEER;
const MASKS: [u64; CLASSES] = [0, TAG, PEER, PEER | TAG];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Key {
    context: u64,
    /// The peer and the tag, with zero for a wildcard.
    bits: u64,
    /// Which of the bits count.
    mask: u64,
}

impl From<Pattern> for Key {
    #[inline]
    fn from(Pattern { peer, context, tag }: Pattern) -> Self {
        Self {
            context: context.0,
            bits: u64::from(peer.map_or(0, |peer| peer.0)) << 32
                | u64::from(tag.map_or(0, |tag| tag.0)),
            mask: MASKS[usize::from(peer.is_some()) * 2 + usize::from(tag.is_some())],
        }
    }
}

impl From<Key> for Pattern {
    #[inline]
    fn from(
        Key {
            context,
            bits,
            mask,
        }: Key,
    ) -> Self {
        Self {
            peer: (mask & PEER != 0).then_some(Peer((bits >> 32) as u32)),
            context: Context(context),
            tag: (mask & TAG != 0).then_some(Tag(bits as u32)),
        }
    }
}

impl Key {
    /// The key without wildcards.
    #[inline]
    pub(crate) fn of(envelope: &Envelope) -> Self {
        Pattern::from(*envelope).into()
    }

    #[inline]
    pub(super) fn class(&self) -> usize {
        // The top bit of the tag and the bottom bit of the peer.
        (self.mask >> 31) as usize % CLASSES
    }

    /// The one key of `class` that accepts this exact one.
    #[inline]
    pub(super) fn widened(self, class: usize) -> Self {
        let mask = MASKS[class];
        Self {
            bits: self.bits & mask,
            mask,
            ..self
        }
    }

    #[inline]
    pub(crate) fn accepts(&self, exact: Self) -> bool {
        self.context == exact.context && self.bits == exact.bits & self.mask
    }

    /// Its top bits spread runs of tags or peers evenly.
    #[inline]
    pub(super) fn hash(&self) -> u64 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        (self.context.wrapping_mul(GOLDEN).rotate_left(32) ^ self.bits).wrapping_mul(GOLDEN)
    }
}
