//! What the ranks of a call say to each other: agreements, and parcels of bytes.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::mem::take;
use std::path::Path;

use bytemuck::Contiguous;
use collectives::{Rank, Span};

use crate::call::{Exchange, Link, Parcels, Pattern};
use crate::error::ensure;
use crate::{Call, Class, Error, Result};

/// The most numbers that an agreement carries. Each has room for as many, so that ranks in different
/// calls still understand each other, and can say what is wrong.
const NUMBERS: usize = 7;

/// One rank's end of a call.
pub(crate) struct Ranks {
    pub(crate) me: Rank,
    pub(crate) size: u32,
    link: Link,
}

impl Ranks {
    /// The call that runs `protocol` on rank `me` of `size`.
    pub(crate) fn call<'a, T, F>(
        me: Rank,
        size: u32,
        protocol: impl FnOnce(Self) -> F,
    ) -> Call<'a, T>
    where
        F: Future<Output = Result<T>> + Send + 'a,
    {
        let link = Link::default();
        Call::new(link.clone(), (me, size), protocol(Self { me, size, link }))
    }

    /// Whether this rank does what only one must.
    pub(crate) fn is_first(&self) -> bool {
        self.me == Rank(0)
    }

    /// The first [agreement](Self::agree) of a call that is to `verb` the file at `path`. It also checks
    /// that all ranks are in that call, with the `same` arguments.
    pub(crate) async fn begin<T, const N: usize>(
        &self,
        path: &Path,
        (verb, same): (&str, impl Hash),
        own: Result<T>,
        numbers: [u64; N],
    ) -> Result<(T, [u64; N])> {
        const { assert!(2 + N <= NUMBERS) };
        let explain = |error: Error| error.during(verb, path);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((verb, same));
        // The greatest complement is the complement of the least hash.
        let mut all = [0; NUMBERS];
        all[..2].copy_from_slice(&[hash, !hash]);
        all[2..][..N].copy_from_slice(&numbers);
        let (own, all) = self.agree(own.map_err(explain), all).await?;
        let problem =
            "the ranks made different calls, or gave different values that must be the same";
        ensure(all[..2] == [hash, !hash], Class::NotSame, problem).map_err(explain)?;
        Ok((own, std::array::from_fn(|index| all[2 + index])))
    }

    /// Fails on every rank with the error of the lowest that has one. Otherwise it gives the greatest
    /// of each of the `numbers`.
    pub(crate) async fn agree<T, const N: usize>(
        &self,
        own: Result<T>,
        numbers: [u64; N],
    ) -> Result<(T, [u64; N])> {
        let failure = own.as_ref().err().map(|error| Failure::of(self.me, error));
        let mut words = vec![0; 1 + NUMBERS];
        words[0] = failure.map_or(0, Failure::word);
        words[1..][..N].copy_from_slice(&numbers);
        let words = self.words(Pattern::Max, words).await;
        match Failure::from_word(words[0]) {
            Some(failure) => Err(self.spread(failure, own.err()).await),
            None => Ok((own?, std::array::from_fn(|index| words[1 + index]))),
        }
    }

    /// An agreement on errors alone.
    pub(crate) async fn end<T>(&self, own: Result<T>) -> Result<T> {
        Ok(self.agree(own, []).await?.0)
    }

    /// Gives every rank the message of the one that failed.
    async fn spread(&self, failure: Failure, own: Option<Error>) -> Error {
        let Failure { rank, class, len } = failure;
        let mut text = own.map_or_else(Vec::new, |error| error.to_string().into_bytes());
        text.resize(usize::from(len).next_multiple_of(size_of::<u64>()), 0);
        let words = bytemuck::pod_collect_to_vec(&text);
        let words = self.words(Pattern::Broadcast(rank), words).await;
        let text = String::from_utf8_lossy(&bytemuck::cast_slice(&words)[..len.into()]);
        Error::new(class, format_args!("rank {}: {text}", rank.0))
    }

    /// The sum of the `value`s of the lower ranks.
    pub(crate) async fn sum_before(&self, value: u64) -> u64 {
        self.words(Pattern::PrefixSum, vec![value]).await[0].wrapping_sub(value)
    }

    /// Sends each rank its parcel, and returns theirs.
    /// It leaves `out` empty. Both keep their memory.
    pub(crate) async fn alltoall(&self, out: &mut Parcels, back: &mut Parcels) {
        let lens = out.spans.iter().map(|span| span.len as u64).collect();
        let mut end = 0;
        for (span, len) in (back.spans.iter_mut()).zip(self.words(Pattern::Alltoall, lens).await) {
            (span.offset, span.len) = (end, len as usize);
            end = isize::checked_add_unsigned(end, span.len).expect("the parcels fit in memory");
        }
        back.bytes.resize(back.bytes.len().max(end as usize), 0);
        let exchange = Exchange::Parcels {
            out: take(out),
            back: take(back),
        };
        match self.link.run(exchange).await {
            Exchange::Parcels {
                out: sent,
                back: received,
            } => {
                (*out, *back) = (sent, received);
                out.bytes.clear();
                out.spans.fill(Span::default());
            }
            Exchange::Words(..) => unreachable!("an exchange comes back as it went"),
        }
    }

    async fn words(&self, pattern: Pattern, words: Vec<u64>) -> Vec<u64> {
        match self.link.run(Exchange::Words(pattern, words)).await {
            Exchange::Words(_, words) => words,
            Exchange::Parcels { .. } => unreachable!("an exchange comes back as it went"),
        }
    }
}

/// An error without its message, which is `len` bytes long.
#[derive(Clone, Copy)]
struct Failure {
    rank: Rank,
    class: Class,
    len: u16,
}

impl Failure {
    fn of(rank: Rank, error: &Error) -> Self {
        let len = error.to_string().len().try_into().unwrap_or(u16::MAX);
        let class = error.class();
        Self { rank, class, len }
    }

    /// A word that is not zero, and is greater for a lower rank.
    fn word(self) -> u64 {
        u64::from(!self.rank.0) << 32 | (self.class as u64) << 16 | u64::from(self.len)
    }

    fn from_word(word: u64) -> Option<Self> {
        (word != 0).then(|| Self {
            rank: Rank(!(word >> 32) as u32),
            class: Class::from_integer((word >> 16) as u8).unwrap_or(Class::Io),
            len: word as u16,
        })
    }
}

impl Parcels {
    /// An empty parcel for each of the `ranks`.
    pub(crate) fn new(ranks: &Ranks) -> Self {
        Self {
            bytes: Vec::new(),
            spans: vec![Span::default(); ranks.size as usize],
        }
    }

    /// Makes the parcel for `rank` of the bytes that `append` adds. It stays empty if that fails.
    pub(crate) fn add(
        &mut self,
        rank: Rank,
        append: impl FnOnce(&mut Vec<u8>) -> Result,
    ) -> Result {
        let start = self.bytes.len();
        append(&mut self.bytes)?;
        let (offset, len) = (start as isize, self.bytes.len() - start);
        self.spans[rank.0 as usize] = Span { offset, len };
        Ok(())
    }

    pub(crate) fn get(&self, rank: Rank) -> &[u8] {
        let Span { offset, len } = self.spans[rank.0 as usize];
        &self.bytes[offset as usize..][..len]
    }

    /// Those that are not empty, in the order of their ranks.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Rank, &[u8])> {
        let ranks = (0..self.spans.len() as u32).map(Rank);
        (ranks.map(|rank| (rank, self.get(rank)))).filter(|(_, bytes)| !bytes.is_empty())
    }
}
