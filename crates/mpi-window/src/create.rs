//! The exchanges by which members make a window.

use collectives::Blocking;
use mpi_group::Group;

use crate::host::Via;
use crate::{Backing, Driver, Error, Window};

/// The memory that a process brings to [`Calls::create`](crate::Calls::create).
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// Any backing that does not need the others' sizes.
    Own(Backing<'static>),
    /// A part of memory that all members map. Each part lies at a multiple of the largest `align`.
    Shared {
        /// Its size in bytes.
        len: usize,
        /// A power of two.
        align: usize,
    },
    /// The same without gaps, so that only the first part is aligned.
    Contiguous {
        /// Its size in bytes.
        len: usize,
        /// A power of two.
        align: usize,
    },
}

/// # Safety
/// Memory that is given must outlast the window, and the other members match these collectives
/// with nothing but this function.
pub(crate) unsafe fn create<D: Driver>(
    driver: &D,
    members: &mut impl Blocking<Error = D::Error>,
    group: &Group,
    memory: Memory,
    unit: usize,
) -> Result<Window, D::Error> {
    let lens: Vec<_>;
    let (backing, first_align) = match memory {
        Memory::Own(backing) => (backing, 1),
        Memory::Shared { len, align } | Memory::Contiguous { len, align } => {
            let has_gaps = matches!(memory, Memory::Shared { .. });
            let wishes = members.allgather_one([len, if has_gaps { align } else { 1 }, align])?;
            let column = |index: usize| wishes.as_ref().iter().map(move |wish| wish[index]);
            lens = column(0).collect();
            let [align, first_align] = [1, 2].map(|index| column(index).fold(1, usize::max));
            (Backing::Shared { lens: &lens, align }, first_align)
        }
    };
    // SAFETY: the caller keeps what it gives.
    let offer = driver.with(|windows, network| unsafe {
        windows.offer_aligned(&mut Via(network), group, backing, unit, first_align)
    });
    let descriptors = match members.allgather_one(offer.descriptor()) {
        Ok(descriptors) => descriptors,
        Err(error) => {
            driver.with(|windows, _| windows.withdraw(offer));
            return Err(error);
        }
    };
    // SAFETY: the caller says that these are the members' descriptors, and a driver has one engine.
    let opened = driver.with(|windows, network| unsafe {
        windows.open_by(&mut Via(network), offer, descriptors.as_ref())
    });
    let opened = opened.map_err(|error| driver.error(error));
    if !matches!(backing, Backing::Shared { .. }) {
        // What cannot be mapped takes messages, so every member has come to the same end.
        return opened;
    }
    let (objector, window) = (members.first_to_object(opened.is_err()), opened?);
    // If the exchange failed here, others may be using the window, so it is not closed.
    let Some(rank) = objector? else {
        return Ok(window);
    };
    driver.with(|windows, _| windows.close(window));
    Err(driver.error(Error::Unmapped(rank.0)))
}
