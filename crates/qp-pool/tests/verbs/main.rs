//! The pool on libibverbs and Soft-RoCE.

#[path = "../common/contract.rs"]
mod contract;
#[path = "../common/node.rs"]
mod node;
#[path = "../common/rig.rs"]
mod rig;

mod allocations;
mod outage;
mod plain_peer;
mod processes;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdma_device::verbs::{Selection, VerbsDevice};

/// Only one exists at a time, since some tests add devices or fork.
struct VerbsLab {
    _turn: MutexGuard<'static, ()>,
}

fn lab() -> VerbsLab {
    static TURN: Mutex<()> = Mutex::new(());
    VerbsLab {
        _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
    }
}

impl rig::Lab for VerbsLab {
    type Device = VerbsDevice;

    fn device(&self) -> VerbsDevice {
        VerbsDevice::open(&Selection::default()).unwrap()
    }

    fn pause(&self) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

contract::tests!(lab);
