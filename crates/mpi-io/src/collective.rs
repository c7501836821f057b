//! The calls that all the ranks of an open file make together.

use std::hash::Hash;
use std::io::SeekFrom;
use std::sync::Arc;

use crate::disk::Disk;
use crate::error::ensure;
use crate::ranks::Ranks;
use crate::transfer::Transfer;
use crate::two_phase::{Domains, Scratch};
use crate::view::{LAST_OFFSET, Tiling};
use crate::{Access, At, Call, Class, Direction, Error, File, Mode, Result, View, lock};

impl File {
    /// As [`access`](Self::access), on all ranks at once and in one direction. Short pieces go through
    /// the aggregators. No rank touches the file until all have made the call with good arguments.
    pub fn access_all<'a>(&self, at: At, access: Access<'a>) -> Call<'a, usize> {
        let (direction, checked) = (access.direction, self.check_all(at, access));
        self.call(move |file, ranks| async move {
            file.transfer_all(&ranks, at, direction, checked).await
        })
    }

    /// As [`access_all`](Self::access_all), for a call that will be resumed where no code of the user's
    /// may run. An access with a [`Conversion`](crate::Conversion) is carried out before this returns,
    /// so it cannot be at the shared pointer.
    pub fn start_access_all<'a>(&self, at: At, access: Access<'a>) -> Call<'a, usize> {
        if access.conversion.is_none() {
            return self.access_all(at, access);
        }
        let direction = access.direction;
        let problem = "an ordered access with a conversion must block";
        let moved = ensure(at != At::Shared, Class::Argument, problem)
            .and_then(|()| self.place(at, access)?.run(&self.0.disk));
        // What is left is an empty access, with which this rank still serves as an aggregator.
        let nothing = match direction {
            Direction::Read => Access::read(&mut []),
            Direction::Write => Access::write(&[]),
        };
        let checked = moved.clone().and_then(|_| self.prepare(nothing));
        self.call(move |file, ranks| async move {
            file.transfer_all(&ranks, at, direction, checked).await?;
            moved
        })
    }

    /// The first half of a split access, which does all the work of [`access_all`](Self::access_all).
    /// A file has one at a time.
    pub fn begin_split<'a>(&self, at: At, access: Access<'a>) -> Call<'a> {
        let (direction, is_free) = (access.direction, lock(&self.0.state).split.is_none());
        let checked = ensure(is_free, Class::Io, "another split access has not ended")
            .and_then(|()| self.check_all(at, access));
        self.call(move |file, ranks| async move {
            let moved = file.transfer_all(&ranks, at, direction, checked).await?;
            lock(&file.0.state).split = Some((direction, moved));
            Ok(())
        })
    }

    /// Ends the split access, and returns how many bytes of memory it took. It needs no other rank.
    pub fn end_split(&self, direction: Direction) -> Result<usize> {
        let ended = (lock(&self.0.state).split).take_if(|(begun, _)| *begun == direction);
        let problem = || Error::new(Class::Io, "no such split access has begun");
        let ended = ended.ok_or_else(problem);
        Ok(ended.map_err(self.explain(direction.verb()))?.1)
    }

    /// Gives this rank another view, and sets all pointers to 0.
    pub fn set_view(&self, view: View) -> Call<'static> {
        const VERB: &str = "set the view of";
        self.call(|file, ranks| async move {
            let is = |mode| file.mode().contains(mode);
            let same = view.representation.clone();
            let checked = ensure(
                view.displacement.is_none() == is(Mode::SEQUENTIAL),
                Class::Argument,
                "the view of a sequential file, and of no other, begins at the shared pointer",
            );
            let tiling = checked.and_then(|()| Tiling::new(view, !is(Mode::READ_ONLY)));
            let known = [lock(&file.0.shared).known];
            let (mut tiling, [shared]) = file.begin(&ranks, (VERB, same), tiling, known).await?;
            if is(Mode::SEQUENTIAL) {
                let here = file.tiling().byte_offset(shared);
                tiling.view.displacement = Some(ranks.end(here.map_err(file.explain(VERB))).await?);
            }
            lock(&file.0.shared).reset(0);
            let mut state = lock(&file.0.state);
            (state.tiling, state.position) = (Arc::new(tiling), 0);
            Ok(())
        })
    }

    /// Moves the shared pointer, counting in etypes.
    pub fn seek_shared(&self, to: SeekFrom) -> Call<'static> {
        self.call(move |file, ranks| async move {
            let (call, known) = (("seek in", format!("{to:?}")), lock(&file.0.shared).known);
            let ((), [current]) = file.begin(&ranks, call, Ok(()), [known]).await?;
            // One rank finds the end, and no other writes until it has.
            let resolve = || file.resolve(to, current, &file.tiling());
            let found = if ranks.is_first() { resolve() } else { Ok(0) };
            let position = [*found.as_ref().unwrap_or(&0)];
            let found = found.map_err(file.explain("seek in"));
            let (_, [position]) = ranks.agree(found, position).await?;
            lock(&file.0.shared).reset(position);
            Ok(())
        })
    }

    /// In atomic mode each access holds a lock on all that it spans, so accesses that overlap take
    /// effect one after the other.
    pub fn set_atomic(&self, is_atomic: bool) -> Call<'static> {
        self.call(move |file, ranks| async move {
            let call = ("set the atomicity of", is_atomic);
            file.begin(&ranks, call, Ok(()), []).await?;
            lock(&file.0.state).is_atomic = is_atomic;
            Ok(())
        })
    }

    /// Cuts the file to `size` bytes, or extends it with zeros.
    pub fn set_size(&self, size: u64) -> Call<'static> {
        self.resize("resize", size, Disk::set_size)
    }

    /// Reserves storage for the first `size` bytes. It never shortens the file.
    pub fn preallocate(&self, size: u64) -> Call<'static> {
        self.resize("preallocate", size, Disk::preallocate)
    }

    /// Ends once all that the ranks have written is on the storage device. Once it has failed, data
    /// may be lost, so every later sync fails too, and so does a close that keeps the file.
    pub fn sync(&self) -> Call<'static> {
        self.call(|file, ranks| async move {
            let synced = file.0.disk.sync();
            file.begin(&ranks, ("sync", ()), synced, []).await.map(drop)
        })
    }

    /// Takes the place of any collective call that this rank cannot make. The others fail with `reason`.
    pub fn refuse(&self, reason: Error) -> Call<'static, usize> {
        self.call(|file, ranks| async move {
            _ = ranks
                .end::<()>(Err(reason.during("use", file.path())))
                .await;
            Ok(0)
        })
    }

    pub(crate) fn call<'a, T, F>(&self, protocol: impl FnOnce(Self, Ranks) -> F) -> Call<'a, T>
    where
        F: Future<Output = Result<T>> + Send + 'a,
    {
        let file = Self(self.0.clone());
        Ranks::call(self.0.me, self.0.ranks, |ranks| protocol(file, ranks))
    }

    /// As [`Ranks::begin`], for this file.
    pub(crate) async fn begin<T, const N: usize>(
        &self,
        ranks: &Ranks,
        call: (&str, impl Hash),
        own: Result<T>,
        numbers: [u64; N],
    ) -> Result<(T, [u64; N])> {
        ranks.begin(self.path(), call, own, numbers).await
    }

    fn resize(
        &self,
        verb: &'static str,
        size: u64,
        work: fn(&Disk, u64) -> Result,
    ) -> Call<'static> {
        self.call(move |file, ranks| async move {
            let fits = ensure(size <= LAST_OFFSET, Class::Argument, "no file is that long");
            let checked = fits.and(file.check_seekable()).and(file.check_writable());
            file.begin(&ranks, (verb, size), checked, []).await?;
            let done = ranks.is_first().then(|| work(&file.0.disk, size));
            let done = done.unwrap_or(Ok(())).map_err(file.explain(verb));
            ranks.end(done).await
        })
    }

    /// Does what needs no other rank, so that the individual pointer moves as the call is made.
    fn check_all<'a>(&self, at: At, access: Access<'a>) -> Result<Transfer<'a>> {
        match at {
            At::Shared => self.prepare(access),
            _ => self.place(at, access),
        }
    }

    /// Places each rank's transfer after those of the lower ranks, from the shared pointer on.
    async fn order<'a>(
        &self,
        ranks: &Ranks,
        verb: &str,
        checked: Result<Transfer<'a>>,
    ) -> Result<Result<Transfer<'a>>> {
        let counted = checked.and_then(|transfer| Ok((transfer.etypes()?, transfer)));
        let (call, known) = ((verb, "in order"), [lock(&self.0.shared).known]);
        let ((etypes, mut transfer), [start]) = self.begin(ranks, call, counted, known).await?;
        let first = start.saturating_add(ranks.sum_before(etypes).await);
        let ((), [end]) = ranks.agree(Ok(()), [first.saturating_add(etypes)]).await?;
        lock(&self.0.shared).reset(end);
        Ok(transfer.place(first).map(|()| transfer))
    }

    async fn transfer_all(
        &self,
        ranks: &Ranks,
        at: At,
        direction: Direction,
        mut checked: Result<Transfer<'_>>,
    ) -> Result<usize> {
        let (verb, disk) = (direction.verb(), &self.0.disk);
        if at == At::Shared {
            checked = self.order(ranks, verb, checked).await?;
        }
        let span = (checked.as_ref().ok()).and_then(|transfer| transfer.to_aggregate(ranks.size));
        let proposal = Domains::propose(span.clone(), &self.hints());
        let (mut transfer, agreed) = self.begin(ranks, (verb, ()), checked, proposal).await?;

        // Each rank decides for itself. One that goes alone may still be the others' aggregator.
        if let Some(domains) = Domains::new(agreed, ranks.size) {
            let own = span.as_ref().map_or(0..0, |_| transfer.positions.clone());
            let (stream, own) = (&mut transfer.stream, transfer.tiling.runs(own));
            let kept = lock(&self.0.state).scratch.take();
            let mut scratch = kept.unwrap_or_else(|| Scratch::new(ranks));
            (domains.run(ranks, (disk, &mut scratch), stream, own, self.explain(verb))).await?;
            lock(&self.0.state).scratch = Some(scratch);
        }
        let moved = match span {
            Some(_) => Ok(transfer.stream.moved()),
            None => transfer.run(disk),
        };
        ranks.end(moved.map_err(self.explain(verb))).await
    }
}
