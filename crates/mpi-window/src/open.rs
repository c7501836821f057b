//! Making and closing windows.

use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use eager_rndv::{Exposure, Memory, Peer, Reach, RemoteAddr, RemoteMemory, Transport};
use mpi_group::Group;

use crate::control::Control;
use crate::epoch::{Epochs, Hold};
use crate::heap::{LINE, allocate};
use crate::link::Flights;
use crate::network::NOTHING;
use crate::regions::Regions;
use crate::window::{Target, View};
use crate::windows::{Member, State};
use crate::{Error, Part, Result, Window, Windows};

/// The memory that a process brings to a window.
#[derive(Clone, Copy, Debug)]
pub enum Backing<'a> {
    /// The caller's. Neighbours map it if it came from a [`Heap`](crate::Heap).
    /// If it starts at null, displacements are addresses, and the target refuses those at which
    /// [`Config::has_memory`](crate::Config::has_memory) finds none.
    Given(*mut [u8]),
    /// New zeroed memory, which neighbours map.
    Allocated {
        /// Its size in bytes.
        len: usize,
        /// A power of two that its address is a multiple of, besides 64.
        align: usize,
    },
    /// Its share of new zeroed memory that every member maps.
    Shared {
        /// The size of each member's part, by rank.
        lens: &'a [usize],
        /// Each part begins at a multiple of this power of two; with 1, where the last one ends.
        align: usize,
    },
    /// Whatever it attaches later.
    Dynamic,
}

/// What each member of a new window tells the others.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    slot: u32,
    flags: u32,
    len: u64,
    unit: u64,
    control: RemoteAddr,
    /// The part, for those who can map it. In a shared window, rank 0's has all the parts.
    mapped: RemoteAddr,
    offloaded: RemoteAddr,
}

const MAPPED: u32 = 1;
const OFFLOADED: u32 = 2;
const DECLINED: u32 = 4;
const ABSOLUTE: u32 = 8;

/// A window that waits for its members' cards.
#[must_use]
pub struct Offer {
    card: Card,
    /// That of its state, which tells it from the offers of other [`Windows`].
    view: Arc<View>,
    bytes: NonNull<[u8]>,
    /// In a shared window, where each part begins, and then where the last one ends.
    offsets: Option<Vec<usize>>,
    error: Option<Error>,
}

impl Offer {
    /// This process's card, to be sent to every member.
    pub fn card(&self) -> Card {
        self.card
    }
}

/// A transport, and a member who can map what it allocates.
struct Paths<'a, T> {
    transport: &'a mut T,
    near: Option<Peer>,
}

/// The way to `peer`'s memory, if it is of that kind.
pub(crate) fn path(
    transport: &mut impl Transport,
    peer: Peer,
    reach: Reach,
) -> Option<&mut dyn RemoteMemory> {
    (transport.remote_memory(peer)).filter(|memory| memory.reach(peer) == reach)
}

impl<T: Transport> Paths<'_, T> {
    fn near(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.transport.remote_memory(self.near?)
    }

    /// # Safety
    /// `bytes` must outlive `exposures`.
    unsafe fn expose(
        &mut self,
        to: Option<Peer>,
        bytes: NonNull<[u8]>,
        exposures: &mut Vec<Exposure>,
    ) -> Option<RemoteAddr> {
        let memory = self.transport.remote_memory(to?)?;
        if bytes.is_empty() {
            return Some(RemoteAddr::default());
        }
        // SAFETY: the caller's promise.
        exposures.push(unsafe { memory.expose(bytes, eager_rndv::Access::All) }.ok()?);
        exposures.last().map(Exposure::addr)
    }
}

fn offsets(lens: &[usize], align: usize) -> Vec<usize> {
    // A sum that saturates cannot be allocated.
    let ends = lens.iter().scan(0usize, |end, &len| {
        let next = end.saturating_add(len).checked_next_multiple_of(align);
        *end = next.unwrap_or(usize::MAX);
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

impl Windows {
    /// Begins a window among `group`, whose members are peers and include this one. Displacements
    /// in this process's part count in `unit` bytes. Every member then gives the cards of all to
    /// [`open`](Self::open), which also reports what failed here.
    ///
    /// `transport` is the engine's; for a shared window, any that maps the members' memory.
    ///
    /// # Safety
    /// Memory that is given must stay valid, for other threads and processes to read and write,
    /// until the window is closed after [`settle`](Self::settle) and a barrier have succeeded, or
    /// else until the engine is dropped.
    pub unsafe fn offer(
        &mut self,
        transport: &mut impl Transport,
        group: &Group,
        backing: Backing<'_>,
        unit: usize,
    ) -> Offer {
        let me = self.shared.me;
        let rank = group.rank_of(me.0).expect("this process is a member");
        let mut find = |reach| {
            let mut others = group.iter().map(Peer).filter(|&peer| peer != me);
            others.find(|&peer| path(transport, peer, reach).is_some())
        };
        let is_dynamic = matches!(backing, Backing::Dynamic);
        let is_absolute = is_dynamic
            || matches!(backing, Backing::Given(bytes) if bytes.is_null() && !bytes.is_empty());
        let near = find(Reach::Mapped).filter(|_| !is_absolute);
        let far = find(Reach::Offloaded).filter(|_| !is_absolute && self.shared.offloads);
        let paths = &mut Paths { transport, near };

        let (mut memories, mut exposures, mut error) = (Vec::new(), Vec::new(), None);
        let mut new = |paths: &mut Paths<'_, _>, len, align: usize| {
            let made = allocate(paths.near(), len, align.max(LINE));
            let (memory, bytes) = made.map_err(|cause| error = Some(cause)).ok()?;
            memories.push(memory);
            Some(bytes)
        };
        let mut starts = None;
        let (bytes, len) = match backing {
            Backing::Given(bytes) => (NonNull::new(bytes), bytes.len()),
            Backing::Allocated { len: 0, .. } | Backing::Dynamic => (None, 0),
            Backing::Allocated { len, align } => (new(paths, len, align), len),
            Backing::Shared { lens, align } => {
                let total = starts.insert(offsets(lens, align))[lens.len()];
                let whole = (rank == 0 && total > 0).then(|| new(paths, total, align));
                (whole.flatten(), lens[rank as usize])
            }
        };
        let bytes = bytes.unwrap_or(NOTHING);
        // SAFETY: the state drops the exposures first, and the caller vouches for what it gave.
        let (mapped, offloaded) = unsafe {
            let mapped = paths.expose(near, bytes, &mut exposures);
            (mapped, paths.expose(far, bytes, &mut exposures))
        };

        // The locks are mapped exactly where the part is.
        let (near, words) = (
            near.filter(|_| mapped.is_some()),
            Control::len(group.size()),
        );
        let (memory, words) = allocate(near.and_then(|_| paths.near()), words, LINE)
            .or_else(|_| allocate(None, words, LINE))
            .expect("memory for a few words");
        memories.push(memory);
        // SAFETY: as above.
        let control = unsafe { paths.expose(near, words, &mut exposures) };

        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let card = Card {
            slot: self.states.vacant_key() as u32,
            flags: flag(MAPPED, control.is_some())
                | flag(OFFLOADED, offloaded.is_some())
                | flag(DECLINED, error.is_some())
                | flag(ABSOLUTE, is_absolute),
            len: len as u64,
            unit: unit as u64,
            control: control.unwrap_or_default(),
            mapped: mapped.unwrap_or_default(),
            offloaded: offloaded.unwrap_or_default(),
        };
        let view = View::new(
            group.clone(),
            rank,
            Box::new([]),
            self.shared.threads,
            is_dynamic,
        );
        // Others may have all the cards, and ask things of this state, before we do.
        self.states.insert(State {
            slot: card.slot,
            view: Arc::clone(&view),
            members: Box::new([]),
            epochs: Epochs::default(),
            links: group.iter().map(|_| None).collect(),
            streams: group.iter().map(|_| None).collect(),
            linked: Vec::new(),
            regions: match backing {
                Backing::Dynamic => Regions::Attached(Default::default()),
                _ if is_absolute => Regions::Below {
                    end: len,
                    has_memory: self.shared.has_memory,
                },
                // Every member maps it, so no message may reach it.
                Backing::Shared { .. } => Regions::Fixed { base: 0, len: 0 },
                _ => Regions::Fixed {
                    base: bytes.as_ptr().expose_provenance(),
                    len: bytes.len(),
                },
            },
            // SAFETY: the words are new, and the state keeps them.
            control: unsafe { Control::new(words) },
            _exposures: exposures,
            memories,
        });
        Offer {
            card,
            view,
            bytes,
            offsets: starts,
            error,
        }
    }

    /// Gives an offer up, when the cards could not be exchanged.
    pub fn withdraw(&mut self, offer: Offer) {
        let (slot, view) = (offer.card.slot, offer.view);
        self.close(Window { slot, view });
    }

    /// Makes the window, from the card of each rank.
    ///
    /// # Safety
    /// The cards must be those of the members' offers for this window, and `self` and `transport`
    /// those that made `offer`.
    pub unsafe fn open(
        &mut self,
        transport: &mut impl Transport,
        mut offer: Offer,
        cards: &[Card],
    ) -> Result<Window> {
        let slot = offer.card.slot;
        let state = &mut self.states[slot as usize];
        let declined = cards.iter().position(|card| card.flags & DECLINED != 0);
        let targets = match (offer.error.take(), declined) {
            (Some(error), _) => Err(error),
            (None, Some(rank)) => Err(Error::Declined(rank as u32)),
            (None, None) => state.map_targets(transport, &offer, cards),
        };
        let targets = targets.inspect_err(|_| self.remove(slot))?;

        let state = &mut self.states[slot as usize];
        let member = |(peer, card): (u32, &Card)| Member {
            slot: card.slot,
            is_absolute: card.flags & ABSOLUTE != 0,
            is_near: path(transport, Peer(peer), Reach::Mapped).is_some(),
            exposed: (card.flags & OFFLOADED != 0
                && self.shared.offloads
                && Peer(peer) != self.shared.me
                && path(transport, Peer(peer), Reach::Offloaded).is_some())
            .then_some(card.offloaded),
        };
        let View { group, rank, .. } = &*state.view;
        state.members = group.iter().zip(cards).map(member).collect();
        state.epochs.holds = vec![Hold::None; cards.len()].into();
        state.view = View::new(
            group.clone(),
            *rank,
            targets,
            self.shared.threads,
            state.view.is_dynamic,
        );
        let view = Arc::clone(&state.view);
        Ok(Window { slot, view })
    }

    /// Frees a window, after [`settle`](Self::settle) and a barrier. If the engine still uses its
    /// memory, since those failed or were left out, that stays until the windows are dropped.
    pub fn close(&mut self, window: Window) {
        self.state(&window);
        self.remove(window.slot);
    }

    fn remove(&mut self, slot: u32) {
        let state = &self.states[slot as usize];
        let mut links = state.links.iter().flatten();
        if state
            .streams
            .iter()
            .flatten()
            .all(|stream| stream.is_idle())
            && !links.any(|link| link.has(Flights::All, u64::MAX))
        {
            self.shared.busy_links.retain(|&(busy, _)| busy != slot);
            self.shared.asked.retain(|asked| asked.slot != slot);
            self.states.remove(slot as usize);
        }
    }
}

impl State {
    fn map_targets(
        &mut self,
        transport: &mut impl Transport,
        offer: &Offer,
        cards: &[Card],
    ) -> Result<Box<[Target]>> {
        let (view, is_dynamic) = (&self.view, self.view.is_dynamic);
        let mut map = |rank: u32, at: fn(&Card) -> RemoteAddr, len| {
            let (peer, card) = (view.peer(rank), &cards[rank as usize]);
            let memory =
                path(transport, peer, Reach::Mapped).filter(|_| card.flags & MAPPED != 0)?;
            if len == 0 {
                return Some(NOTHING);
            }
            self.memories.push(memory.map(peer, at(card), len).ok()?);
            self.memories.last().map(Memory::bytes)
        };
        let whole = match &offer.offsets {
            Some(_) if view.rank == 0 => Some(offer.bytes),
            Some(offsets) => map(0, |card| card.mapped, offsets[cards.len()]),
            None => None,
        };
        let target = |(rank, card): (u32, &Card)| {
            let (len, is_me) = (card.len as usize, rank == view.rank);
            let base = match &offer.offsets {
                // SAFETY: the offsets are inside the whole.
                Some(at) => whole.map(|whole| unsafe { whole.cast::<u8>().add(at[rank as usize]) }),
                None if is_dynamic || is_me && offer.bytes.len() != len => None,
                None if is_me => Some(offer.bytes.cast()),
                None => map(rank, |card| card.mapped, len).map(NonNull::cast),
            };
            let control = match is_me {
                true => Some(self.control),
                false => (base
                    .and_then(|_| map(rank, |card| card.control, Control::len(view.group.size()))))
                // SAFETY: they are that member's words, and the state keeps them mapped.
                .map(|words| unsafe { Control::new(words) }),
            };
            let base = base.filter(|_| control.is_some());
            if base.is_none() && offer.offsets.is_some() {
                return Err(Error::NotShared(rank));
            }
            let unit = card.unit as usize;
            Ok(Target {
                part: Part { base, len, unit },
                control,
                open: 0.into(),
                locked: false.into(),
            })
        };
        (0..).zip(cards).map(target).collect()
    }
}
