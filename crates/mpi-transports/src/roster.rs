//! Who runs where: the one exchange with which the processes of a job begin.

use std::collections::HashMap;
use std::io;

use bytemuck::{Pod, Zeroable};
use eager_rndv::Peer;

use crate::shm::{self, Shm};
use crate::{NetworkError, Placement, Site};

/// What each process tells the others. The caller's note follows, and then its shared-memory addresses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BusinessCard {
    placement: Placement,
    simulated_host: u64,
}

struct Member<T> {
    card: BusinessCard,
    note: T,
    shm: Vec<shm::Address>,
}

impl<T: Pod> Member<T> {
    fn read(mut bytes: &[u8]) -> Option<Self> {
        let card = bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<BusinessCard>())?);
        let note = bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<T>())?);
        let shm = bytemuck::try_cast_slice(bytes).ok()?.to_vec();
        (!shm.is_empty()).then_some(Self { card, note, shm })
    }

    fn host(&self) -> ((u64, u64), u64) {
        (self.card.placement.host(), self.card.simulated_host)
    }
}

/// The processes of a job, each with a note `T` of the caller's.
pub struct Roster<T> {
    me: Peer,
    members: Vec<Member<T>>,
    /// This process's, until each has joined its segment.
    endpoints: std::iter::Enumerate<std::vec::IntoIter<shm::Endpoint>>,
    ends: usize,
}

impl<T: Pod> Roster<T> {
    /// Introduces `me` to the job. `allgather` gives every process's bytes, by peer.
    ///
    /// A process may want several `ends`, each a whole set of transports, and all get the smallest
    /// number that any wants. Processes whose `simulated_host` differs share no memory.
    pub fn gather(
        me: Peer,
        ends: usize,
        simulated_host: u32,
        note: T,
        allgather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>, NetworkError>,
    ) -> Result<Self, NetworkError> {
        let endpoints = (0..ends.max(1)).map(|_| shm::Endpoint::open());
        let mut endpoints = (endpoints.collect::<io::Result<Vec<_>>>())
            .map_err(|error| format!("no local socket can be opened: {error}"))?;
        let card = BusinessCard {
            placement: Placement::current()
                .map_err(|error| format!("/proc does not identify this host: {error}"))?,
            simulated_host: simulated_host.into(),
        };
        let shm: Vec<_> = endpoints.iter().map(shm::Endpoint::address).collect();
        let (card, note) = (bytemuck::bytes_of(&card), bytemuck::bytes_of(&note));
        let cards = allgather(&[card, note, bytemuck::cast_slice(&shm)].concat())?;
        let read = |(peer, bytes): (usize, &Vec<u8>)| {
            Member::read(bytes).ok_or_else(|| format!("rank {peer} runs another version of Tenon"))
        };
        let members = (cards.iter().enumerate().map(read)).collect::<Result<Vec<_>, _>>()?;
        let ends = members
            .iter()
            .map(|member| member.shm.len())
            .fold(ends, usize::min)
            .max(1);
        endpoints.truncate(ends);
        let endpoints = endpoints.into_iter().enumerate();
        Ok(Self {
            me,
            members,
            endpoints,
            ends,
        })
    }

    /// Every process's note, by peer.
    pub fn notes(&self) -> Vec<T> {
        self.members.iter().map(|member| member.note).collect()
    }

    /// Where this process opens a network.
    pub fn site(&self) -> Site {
        let here = self.mine().card.placement.host();
        Site {
            me: self.me,
            ends: self.ends,
            spans_hosts: self.placements().any(|other| other.host() != here),
        }
    }

    /// A number for the host of each process, unless they are all on one.
    pub fn hosts(&self) -> Option<Vec<u32>> {
        let mut numbers = HashMap::new();
        let number = |member: &Member<T>| {
            let next = numbers.len() as u32;
            *numbers.entry(member.host()).or_insert(next)
        };
        let hosts = self.members.iter().map(number).collect();
        (numbers.len() > 1).then_some(hosts)
    }

    /// Whether more of the job runs on this process's cores than there are cores.
    pub fn is_crowded(&self) -> bool {
        self.mine().card.placement.is_crowded(self.placements())
    }

    /// The cores of this host's first process, if that one is crowded. All processes of a host get
    /// the same answer, so they can base common choices on it.
    pub fn crowded_cores(&self) -> Option<u32> {
        let first = &self.neighbours().next()?.1.card.placement;
        first.is_crowded(self.placements()).then(|| first.cores())
    }

    /// Joins the host's next segment, one for each end. `None` for a process that is alone on its
    /// host, and once the ends are used up.
    pub fn join_segment(&mut self) -> io::Result<Option<Shm>> {
        let Some((end, endpoint)) = self.endpoints.next() else {
            return Ok(None);
        };
        let addresses: Vec<_> = self
            .neighbours()
            .map(|(peer, member)| (peer, member.shm[end]))
            .collect();
        (addresses.len() > 1)
            .then(|| endpoint.join(&addresses))
            .transpose()
    }

    fn mine(&self) -> &Member<T> {
        &self.members[self.me.index()]
    }

    fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.members.iter().map(|member| &member.card.placement)
    }

    fn neighbours(&self) -> impl Iterator<Item = (Peer, &Member<T>)> {
        let members = (0..).map(Peer).zip(&self.members);
        members.filter(|(_, member)| member.host() == self.mine().host())
    }
}
