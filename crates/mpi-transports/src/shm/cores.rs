//! Who shares a core with whom, for members that outnumber their cores.

use std::sync::atomic::Ordering::Relaxed;

use eager_rndv::Peer;

use super::Shm;

impl Shm {
    /// Tells the other members which core this thread is on.
    pub fn announce_core(&self) {
        let core = rustix::thread::sched_getcpu() as u32 + 1;
        // Every sender reads this line, so it is written only when it has to be.
        if self.control.core.load(Relaxed) != core {
            self.control.core.store(core, Relaxed);
        }
    }

    /// The other members that last announced the same core as this one, or never announced any.
    /// It is a hint, since the system may move them.
    pub fn core_mates(&self) -> impl Iterator<Item = Peer> {
        let mine = self.control.core.load(Relaxed);
        let members = self.members.iter().enumerate();
        members.filter_map(move |(member, &(peer, _))| {
            let core = self.segment.control(member).core.load(Relaxed);
            (member != self.me && (core == mine || core == 0)).then_some(peer)
        })
    }
}
