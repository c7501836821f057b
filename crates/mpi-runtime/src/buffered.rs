//! Buffered sends, which copy their message and so never wait for its receiver.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use mpi_datatype::{OutOfMemory, Scratch};

use crate::{Destination, Error, Mode, Region, Result, Runtime, Task, Tasks, lock};

/// A message does not fit a [`SendBuffer`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the message needs {needed} bytes with its overhead, but the attached buffer has {capacity}, \
     of which earlier messages hold {held}"
)]
pub struct BufferFull {
    needed: usize,
    capacity: usize,
    held: usize,
}

/// Space for the copies of buffered sends. `E` is the caller's type of error.
///
/// A message is charged its size and an overhead until it has left, and is refused only if the
/// charges exceed the capacity. One that finds no room in one piece goes to the heap, so
/// fragmentation never fails a send.
pub struct SendBuffer<E> {
    /// Without it, all copies are on the heap and there is no limit.
    memory: Option<Region>,
    overhead: usize,
    usage: Arc<Mutex<Usage>>,
    sends: Tasks<E>,
}

#[derive(Default)]
struct Usage {
    charged: usize,
    /// Where the free end of the memory starts.
    next: usize,
}

type Place = NonNull<[u8]>;

/// One message's part of a buffer.
struct Lease {
    usage: Arc<Mutex<Usage>>,
    charge: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = lock(&self.usage);
        usage.charged -= self.charge;
        if usage.charged == 0 {
            usage.next = 0;
        }
    }
}

impl<E: From<Error> + From<BufferFull> + From<OutOfMemory> + Clone> SendBuffer<E> {
    /// A buffer in `memory`, or with none an unlimited one on the heap.
    pub fn new(memory: Option<NonNull<[u8]>>, overhead: usize) -> Self {
        Self {
            memory: memory.map(Region::from),
            overhead,
            usage: Arc::default(),
            sends: Tasks::new(),
        }
    }

    /// The memory that it was given.
    pub fn memory(&self) -> Option<NonNull<[u8]>> {
        self.memory.as_ref()?.as_bytes()
    }

    /// The messages that may not have left. Waiting for them flushes the buffer.
    pub fn sends(&self) -> &Tasks<E> {
        &self.sends
    }

    /// Charges for `size` bytes, and finds their place if the memory has one.
    fn lease(&self, size: usize) -> Result<(Lease, Option<Place>), BufferFull> {
        let capacity = self.memory().map_or(usize::MAX, |memory| memory.len());
        let mut usage = lock(&self.usage);
        let (needed, held) = (size.saturating_add(self.overhead), usage.charged);
        if needed > capacity - held {
            return Err(BufferFull {
                needed,
                capacity,
                held,
            });
        }
        usage.charged += needed;
        let fitting = self.memory().filter(|_| size <= capacity - usage.next);
        let place = fitting.map(|memory| {
            // SAFETY: the offset is within the memory, which `send` may assume to be valid.
            let start = unsafe { memory.cast::<u8>().add(usage.next) };
            usage.next += size;
            NonNull::slice_from_raw_parts(start, size)
        });
        let lease = Lease {
            usage: self.usage.clone(),
            charge: needed,
        };
        Ok((lease, place))
    }

    /// Copies `data` and starts to send the copy. Returns that send, unless it has ended.
    ///
    /// # Safety
    /// `data` must be readable during the call. The buffer must live, and its memory be valid and
    /// left to it, until its [`sends`](Self::sends) have been waited for or the runtime has ended.
    pub unsafe fn send(
        &self,
        runtime: &Runtime,
        to: Destination,
        data: &Region,
    ) -> Result<Option<Arc<Task<E>>>, E> {
        let (lease, place) = self.lease(data.len()).or_else(|_| {
            self.sends.poll(runtime);
            self.sends.sweep(runtime)?;
            self.lease(data.len()).map_err(E::from)
        })?;
        let mut spare = Scratch::new(if place.is_some() { 0 } else { data.len() })?;
        let copy = Region::from(place.unwrap_or(spare.bytes()));
        // SAFETY: the place is this message's alone until the task, which keeps it, has ended.
        let request = unsafe {
            data.copy_to(&copy);
            runtime.start_send_to(to, copy, Mode::Standard)
        };
        if request.is_none() {
            return Ok(None);
        }
        let task = Task::new(request, Vec::new(), move |result| {
            drop((lease, spare));
            result
        });
        self.sends.add(task.clone(), runtime)?;
        Ok(Some(task))
    }
}
