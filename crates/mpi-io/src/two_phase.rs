//! Two-phase access: a few ranks, the aggregators, turn everybody's short pieces into long ones.
//!
//! The file is cut into windows of whole stripes, which are dealt to the aggregators in turn. A round
//! handles one window of each, so memory does not grow with the access. In it the ranks tell each
//! aggregator which runs of its window they want, the data goes one way or the other, and all agree on
//! errors and on where the next round begins. So they skip any stretch that nobody wants.
//!
//! An aggregator writes only the bytes that it was sent. It never reads a gap to write it back, so it
//! needs no lock, and cannot undo another's write.

use std::iter::Peekable;
use std::ops::Range;

use collectives::Rank;

use crate::call::Parcels;
use crate::disk::Disk;
use crate::ranks::Ranks;
use crate::stream::Stream;
use crate::transfer::copy_prefix;
use crate::{Direction, Error, Hints, Result};

/// Offsets within a window are sent in 32 bits.
const LONGEST_WINDOW: u64 = 1 << 30;

/// A run within a window, as it is sent: its start and its end.
type Piece = [u32; 2];

/// The memory of the rounds. A file keeps it, since fresh pages would cost more than the exchange.
pub(crate) struct Scratch {
    window: Vec<u8>,
    /// What goes out, and the lists and the data that come in.
    parcels: [Parcels; 3],
}

impl Scratch {
    pub(crate) fn new(ranks: &Ranks) -> Self {
        Self {
            window: Vec::new(),
            parcels: [(); 3].map(|()| Parcels::new(ranks)),
        }
    }
}

/// How the file is divided among the aggregators.
pub(crate) struct Domains {
    /// The first byte that any rank wants.
    first: u64,
    /// Where window 0 begins.
    origin: u64,
    window: u64,
    aggregators: u64,
    ranks: u64,
}

impl Domains {
    /// What a rank brings to the agreement whose maxima make the domains. A complement turns the least
    /// into the greatest.
    pub(crate) fn propose(offsets: Option<Range<u64>>, hints: &Hints) -> [u64; 5] {
        let (start, end) = offsets.map_or((u64::MAX, 0), |offsets| (offsets.start, offsets.end));
        let [buffer, aggregators, stripe] = [hints.buffer_size, hints.aggregators, hints.stripe]
            .map(|hint| hint.unwrap_or(0).max(1).into());
        [!start, end, buffer, aggregators, stripe]
    }

    /// `None` if no rank needs the aggregators.
    pub(crate) fn new(agreed: [u64; 5], ranks: u32) -> Option<Self> {
        let [start, end, buffer, aggregators, stripe] = agreed;
        let (first, stripe, ranks) = (!start, stripe.min(LONGEST_WINDOW), ranks.into());
        let (origin, aggregators) = (first - first % stripe, aggregators.min(ranks));
        let share = end.checked_sub(origin)?.div_ceil(aggregators);
        let most = (buffer.min(LONGEST_WINDOW) / stripe).max(1);
        Some(Self {
            first,
            origin,
            window: share.div_ceil(stripe).min(most) * stripe,
            aggregators,
            ranks,
        })
    }

    /// The windows of the round that begins with the byte at `offset`, each with its aggregator. These
    /// are spread evenly over the ranks, and so over their hosts.
    fn round(&self, offset: u64) -> impl Iterator<Item = (Rank, Range<u64>)> {
        let first = (offset - self.origin) / self.window;
        (first..first + self.aggregators).map(|index| {
            let aggregator = index % self.aggregators * self.ranks / self.aggregators;
            let start = self.origin + index * self.window;
            (Rank(aggregator as u32), start..start + self.window)
        })
    }

    /// Takes part in every round, as an aggregator and for this rank's `own` runs, which ascend.
    /// Errors pass through `explain` before the ranks agree on them.
    pub(crate) async fn run(
        &self,
        ranks: &Ranks,
        (disk, scratch): (&Disk, &mut Scratch),
        stream: &mut Stream<'_>,
        own: impl Iterator<Item = Range<u64>>,
        explain: impl Fn(Error) -> Error,
    ) -> Result {
        let (mut own, mut next, mut has_ended) = (own.peekable(), self.first, false);
        let Scratch {
            window: buffer,
            parcels: [out, lists, data],
        } = scratch;
        while next != u64::MAX {
            tracing::trace!(offset = next, window = self.window, "two-phase round");
            let (mut wanted, mut start) = (Vec::new(), 0);
            for (aggregator, window) in self.round(next) {
                if aggregator == ranks.me {
                    start = window.start;
                }
                out.add(aggregator, |list| {
                    wanted.push((aggregator, list_runs(&mut own, window, list)));
                    Ok(())
                })?;
            }
            ranks.alltoall(out, lists).await;
            let mut window = Window {
                disk,
                start,
                lists,
                buffer,
            };
            let result = if stream.direction() == Direction::Write {
                let packed = wanted.iter().try_for_each(|&(aggregator, len)| {
                    out.add(aggregator, |bytes| append(stream, len, bytes))
                });
                ranks.alltoall(out, data).await;
                packed.and(window.write(data))
            } else {
                let read = window.read(out);
                ranks.alltoall(out, data).await;
                read.and(wanted.iter().try_for_each(|&(aggregator, len)| {
                    has_ended = has_ended || !deliver(data.get(aggregator), len, stream)?;
                    Ok(())
                }))
            };
            let rest = own.peek().filter(|_| !has_ended);
            let rest = [!rest.map_or(u64::MAX, |run| run.start)];
            next = !ranks.agree(result.map_err(&explain), rest).await?.1[0];
        }
        Ok(())
    }
}

/// Moves those of the `runs` that lie in `window` to `list`, and returns how many bytes they hold.
fn list_runs(
    runs: &mut Peekable<impl Iterator<Item = Range<u64>>>,
    window: Range<u64>,
    list: &mut Vec<u8>,
) -> usize {
    let mut len = 0;
    while let Some(run) = (runs.peek_mut()).filter(|run| window.contains(&run.start)) {
        let end = run.end.min(window.end);
        let piece: Piece = [run.start, end].map(|offset| (offset - window.start) as u32);
        list.extend_from_slice(bytemuck::bytes_of(&piece));
        len += (end - run.start) as usize;
        run.start = end;
        if run.is_empty() {
            runs.next();
        }
    }
    len
}

fn pieces(list: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let each = list.chunks_exact(size_of::<Piece>());
    (each.map(bytemuck::pod_read_unaligned::<Piece>))
        .map(|[start, end]| start as usize..end as usize)
}

fn append(stream: &mut Stream<'_>, len: usize, bytes: &mut Vec<u8>) -> Result {
    bytes.reserve(len);
    stream.take(len, |piece| {
        bytes.extend_from_slice(piece);
        Ok(())
    })
}

/// Gives a read the `data` that came for `len` bytes, and returns whether the file had them all.
fn deliver(mut data: &[u8], len: usize, stream: &mut Stream<'_>) -> Result<bool> {
    stream.fill(len, |piece| {
        let copied = copy_prefix(data, piece);
        data = &data[copied..];
        Ok(copied)
    })
}

/// An aggregator's part of a round.
struct Window<'a> {
    disk: &'a Disk,
    /// Its offset in the file.
    start: u64,
    /// The pieces that each rank wants.
    lists: &'a Parcels,
    /// The file from `start` on. Only the wanted bytes are current.
    buffer: &'a mut Vec<u8>,
}

impl Window<'_> {
    /// The wanted bytes, from the first to the last. It makes room for them.
    fn reserve(&mut self) -> Option<Range<usize>> {
        let all = self.lists.iter().flat_map(|(_, list)| pieces(list));
        let hull = all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        self.buffer.resize(self.buffer.len().max(hull.end), 0);
        Some(hull)
    }

    fn offsets(&self, bytes: &Range<usize>) -> Range<u64> {
        self.start + bytes.start as u64..self.start + bytes.end as u64
    }

    /// Stores the ranks' `data`. A rank that failed to pack its own has sent none.
    fn write(&mut self, data: &Parcels) -> Result {
        let Some(hull) = self.reserve() else {
            return Ok(());
        };
        let mut filled = Vec::new();
        for (rank, mut bytes) in data.iter() {
            for piece in pieces(self.lists.get(rank)) {
                bytes = &bytes[copy_prefix(bytes, &mut self.buffer[piece.clone()])..];
                filled.push(piece);
            }
        }
        // Each rank's pieces ascend already, which a stable sort makes use of.
        filled.sort_by_key(|piece| piece.start);
        filled.dedup_by(|next, joined| {
            let touches = next.start <= joined.end;
            if touches {
                joined.end = joined.end.max(next.end);
            }
            touches
        });
        let _guard = self.disk.refresh(Direction::Write, self.offsets(&hull))?;
        filled.into_iter().try_for_each(|run| {
            let offset = self.offsets(&run).start;
            self.disk.write(&self.buffer[run], offset)
        })
    }

    /// Makes a parcel for each rank of the bytes that it wants, as far as the file goes.
    fn read(&mut self, data: &mut Parcels) -> Result {
        let Some(hull) = self.reserve() else {
            return Ok(());
        };
        let offsets = self.offsets(&hull);
        let _guard = self.disk.refresh(Direction::Read, offsets.clone())?;
        let end = hull.start + self.disk.read(&mut self.buffer[hull], offsets.start)?;
        self.lists.iter().try_for_each(|(rank, list)| {
            data.add(rank, |bytes| {
                for piece in pieces(list).take_while(|piece| piece.start < end) {
                    bytes.extend_from_slice(&self.buffer[piece.start..piece.end.min(end)]);
                }
                Ok(())
            })
        })
    }
}
