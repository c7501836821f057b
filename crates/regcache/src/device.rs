//! Every [`rdma_device::Device`] is a [`Registrar`].

use rdma_device::{Access as Verbs, Device};

use crate::registrar::{Access, Registrar};

impl<D: Device> Registrar for D {
    type Registration = D::Mr;
    type Error = rdma_device::Error;

    unsafe fn register(
        &self,
        addr: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<D::Mr, Self::Error> {
        let mut rights = Verbs::empty();
        rights.set(Verbs::LOCAL_WRITE, access.contains(Access::LOCAL_WRITE));
        rights.set(Verbs::REMOTE_READ, access.contains(Access::REMOTE_READ));
        rights.set(Verbs::REMOTE_WRITE, access.contains(Access::REMOTE_WRITE));
        rights.set(Verbs::REMOTE_ATOMIC, access.contains(Access::REMOTE_ATOMIC));
        // SAFETY: the caller allows the device these rights to the range, which is all that it needs.
        unsafe { Device::register(self, addr, len, rights) }
    }

    fn is_exhausted(&self, error: &Self::Error) -> bool {
        error.is_exhaustion()
    }
}
