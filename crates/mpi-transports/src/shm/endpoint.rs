//! How the processes of a host come to share a segment.

use std::hash::BuildHasher;
use std::io;
use std::os::fd::AsFd;

use bytemuck::{Pod, Zeroable};
use eager_rndv::Peer;
use rustc_hash::FxBuildHasher;

use super::Shm;
use super::doorbell::{Doorbell, Name};
use super::segment::Segment;
use super::sync::Fences;

/// A process that is about to join a segment.
pub struct Endpoint {
    doorbell: Doorbell,
    fences: Fences,
}

/// What the other members need to know of an [`Endpoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub(super) doorbell: Name,
    has_membarrier: u8,
}

impl Endpoint {
    /// Opens an endpoint. That is quickest while the process has one thread.
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            doorbell: Doorbell::open()?,
            fences: Fences::register(),
        })
    }

    /// Its address.
    pub fn address(&self) -> Address {
        let has_membarrier = (self.fences == Fences::Asymmetric).into();
        Address {
            doorbell: self.doorbell.name,
            has_membarrier,
        }
    }

    /// Joins the segment of `members`, which include this endpoint and are the
    /// same, in the same order, for all of them. It waits for the first member only, and
    /// fails if that one's list differs.
    pub fn join(self, members: &[(Peer, Address)]) -> io::Result<Shm> {
        let me = members
            .iter()
            .position(|(_, address)| *address == self.address());
        let me = me.ok_or_else(|| io::Error::other("the endpoint is not among the members"))?;
        let list = FxBuildHasher.hash_one(members);
        let file = if me == 0 {
            let file = Segment::create(members.len());
            let mut told = Ok(());
            // All are told, whatever fails, since they wait.
            for (_, address) in &members[1..] {
                let file = file.as_ref().ok().map(AsFd::as_fd);
                told = told.and(self.doorbell.give(file, list, &address.doorbell));
            }
            told.and(file)?
        } else {
            match self.doorbell.take(&members[0].1.doorbell)? {
                (file, theirs) if theirs == list => file.into(),
                _ => {
                    return Err(io::Error::other(
                        "the members of a segment disagree on who they are",
                    ));
                }
            }
        };
        let fences = match members
            .iter()
            .all(|(_, address)| address.has_membarrier != 0)
        {
            true => Fences::Asymmetric,
            false => Fences::Symmetric,
        };
        Ok(Shm::new(
            Segment::map(file, members.len())?,
            self.doorbell,
            fences,
            members,
            me,
        ))
    }
}
