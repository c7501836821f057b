//! Making and freeing windows, and the memory for them.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::{Backing, Error, Window, hidden_context};
use crate::leaks::Item;
use crate::{Buffers, Collective, Comm, Runtime};
use crate::{ErrorKind, Result};

/// The memory that a process brings to a window.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// Any backing but a shared one, which needs the others' sizes.
    Own(Backing<'static>),
    /// `len` bytes of memory that all members map, at a multiple of the largest `align`.
    Shared {
        /// The size in bytes.
        len: usize,
        /// A power of two.
        align: usize,
    },
}

impl Runtime {
    /// The `value` of each rank.
    fn gather<T: Pod>(&self, comm: &Comm, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; comm.group().size() as usize];
        let block = size_of::<T>();
        let buffers = Buffers::in_place(values.as_mut_ptr().cast());
        // SAFETY: the buffer has a block of plain data for each rank, and outlives the call.
        unsafe { self.run(comm, &Collective::Allgather { block }, buffers) }?;
        Ok(values)
    }

    /// The `outcome` of a step towards a shared window, unless the step failed on another rank.
    fn agree<T>(&self, comm: &Comm, outcome: Result<T>, undo: impl FnOnce(T)) -> Result<T> {
        let (failures, value) = (self.gather(comm, u8::from(outcome.is_err())), outcome?);
        let error = match failures.map(|all| all.iter().position(|&failed| failed != 0)) {
            Ok(None) => return Ok(value),
            Ok(Some(rank)) => ErrorKind::Window(Error::Unmapped(rank as u32)).into(),
            Err(error) => error,
        };
        undo(value);
        Err(error)
    }

    /// Makes a window, in which displacements in this rank's part count in `unit` bytes. Collective.
    ///
    /// # Safety
    /// Memory that is given must stay valid, and free for others to read and write, until the
    /// window is freed.
    #[track_caller]
    pub unsafe fn make_window(&self, comm: &Comm, memory: Memory, unit: usize) -> Result<Window> {
        if comm.remote_group().is_some() {
            return Err(crate::Error::argument(
                "an inter-communicator can have no window",
            ));
        }
        let mut own = self.duplicate_for_window(comm)?;
        // Another rank could match this with a duplicate and collectives of its own, and so forge
        // the addresses on a card, or the barrier after which memory is freed.
        let (members, hosts) = (own.group().clone(), self.hosts_of(own.group()));
        let group = collectives::Group::new(own.rank(), hosts);
        own.public_slot = self.add_group(0, group, members, hidden_context(own.id));
        // SAFETY: the caller's promise.
        match unsafe { self.open_window(&own, memory, unit) } {
            Ok(inner) => {
                self.forget(Item::Comm(own.slot));
                self.windows.fetch_add(1, Relaxed);
                self.note(Item::Window(own.slot));
                Ok(Window { inner, comm: own })
            }
            Err(error) => {
                self.free(own);
                Err(error)
            }
        }
    }

    /// # Safety
    /// As for [`make_window`](Self::make_window).
    unsafe fn open_window(
        &self,
        comm: &Comm,
        memory: Memory,
        unit: usize,
    ) -> Result<mpi_window::Window> {
        let lens: Vec<_>;
        let backing = match memory {
            Memory::Own(backing) => backing,
            Memory::Shared { len, align } => {
                let wishes = self.gather(comm, [len, align])?;
                lens = wishes.iter().map(|&[len, _]| len).collect();
                let align = wishes.iter().fold(1, |most, &[_, align]| align.max(most));
                Backing::Shared { lens: &lens, align }
            }
        };
        let group = comm.group();
        // SAFETY: the caller's promise.
        let offer = self.on_windows(|windows, engine| unsafe {
            windows.find_neighbour(engine.transport_mut(), self.size);
            Ok(windows.offer(engine.transport_mut(), group, backing, unit))
        })?;
        let cards = match self.gather(comm, offer.card()) {
            Ok(cards) => cards,
            Err(error) => {
                self.with(|core| core.one_sided.windows.withdraw(offer));
                return Err(error);
            }
        };
        // SAFETY: only this function gathers in that context, so they are the members' cards. The
        // transport is the same.
        let opened = self.on_windows(|windows, engine| unsafe {
            windows.open(engine.transport_mut(), offer, &cards)
        });
        match memory {
            // What cannot be mapped takes messages, so every rank has come to the same end.
            Memory::Own(_) => opened,
            Memory::Shared { .. } => self.agree(comm, opened, |window| {
                self.with(|core| core.one_sided.windows.close(window));
            }),
        }
    }

    /// Frees a window and the memory that it allocated, with no message.
    ///
    /// # Safety
    /// [`settle`](Self::settle) must have succeeded, with no access since.
    pub unsafe fn free_window(&self, Window { inner, comm }: Window) {
        self.windows.fetch_sub(1, Relaxed);
        self.forget(Item::Window(comm.slot));
        self.with(|core| core.one_sided.windows.close(inner));
        self.free(comm);
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// As for [`make_window`](Self::make_window), until it is detached.
    pub unsafe fn attach_memory(&self, window: &Window, bytes: *mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.on_windows(|windows, _| unsafe { windows.attach(window, bytes) })
    }

    /// Takes the memory that starts at `start` out of a dynamic window.
    pub fn detach_memory(&self, window: &Window, start: *const u8) -> Result<()> {
        self.on_windows(|windows, _| windows.detach(window, start))
    }
}
