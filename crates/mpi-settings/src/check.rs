//! Bad settings, told once for a whole job.

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bytemuck::{Pod, Zeroable};
use eager_rndv::Peer;

use crate::parse::nearest;
use crate::{Path, Setting, Settings, TABLE};

/// A variable that cannot be used as it is.
///
/// ```
/// let typo = mpi_settings::Complaint::Unknown("TENON_STAT".into());
/// assert!(!typo.is_fatal() && typo.to_string().contains("did you mean TENON_STATS"));
/// ```
#[derive(Clone, Debug, Hash)]
pub enum Complaint {
    /// No setting has this name.
    Unknown(String),
    /// The value is bad, and why.
    Malformed(&'static str, String, String),
}

impl Display for Complaint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unknown(name) => {
                write!(f, "{name:?} is not a setting, and is ignored")?;
                match nearest(name, TABLE.iter().map(|setting| (setting.name, setting))) {
                    Some(Setting { name, takes, .. }) => {
                        write!(f, "; did you mean {name} ({takes})?")
                    }
                    None => f.write_str("; `tenon-info` lists the settings"),
                }
            }
            Self::Malformed(name, value, problem) => write!(f, "{name}={value:?}: {problem}"),
        }
    }
}

impl Complaint {
    /// Whether the job must not start.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Malformed(..))
    }
}

/// What the other ranks need to know of one rank's settings.
///
/// ```
/// # use {eager_rndv::Peer, mpi_settings::*};
/// let (first, complaints) = Settings::from_env();
/// let mut second = first.clone();
/// second.engine.budget /= 2;
/// let all = [(Peer(0), first), (Peer(1), second)].map(|(rank, own)| (rank, own.digest(&complaints, ())));
///
/// let (rank, why) = Digest::objection(&all).unwrap();
/// assert!(rank == Peer(1) && why.contains("TENON_BUDGET"));
/// assert!(all[0].1.is_speaker(Peer(0), &all) && !all[1].1.is_speaker(Peer(1), &all));
/// ```
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Digest {
    is_fatal: u64,
    complaints: u64,
    /// A hash of what all ranks must share.
    common: u64,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Settings {
    /// `parts` stands for whatever else must be the same on every rank.
    pub fn digest(&self, complaints: &[Complaint], parts: impl Hash) -> Digest {
        let paths = [Path::Shm, Path::Rdma, Path::Ofi, Path::Tcp].map(|path| self.allows(path));
        Digest {
            is_fatal: complaints.iter().any(Complaint::is_fatal).into(),
            complaints: hash(complaints),
            common: hash((
                paths,
                self.engine.budget,
                &self.algorithms,
                self.profile.is_some(),
                parts,
            )),
        }
    }
}

impl Digest {
    /// Whether `me` is the first rank with its complaints, and so the one to voice them. `all` has
    /// the job's different digests in order, each with the first rank that has it.
    pub fn is_speaker(&self, me: Peer, all: &[(Peer, Self)]) -> bool {
        let first = (all.iter()).find(|(_, digest)| digest.complaints == self.complaints);
        first.is_some_and(|&(rank, _)| rank == me)
    }

    /// The first rank that keeps the job from starting, and a sentence that says so.
    pub fn objection(all: &[(Peer, Self)]) -> Option<(Peer, String)> {
        let ((rank, _), problem) = match all.iter().find(|(_, digest)| digest.is_fatal != 0) {
            Some(fatal) => (fatal, "a bad setting"),
            None => (
                (all.iter()).find(|(_, digest)| digest.common != all[0].1.common)?,
                "another TENON_TRANSPORTS, TENON_BUDGET, TENON_ALGORITHMS or TENON_PROFILE than rank 0, or other parts",
            ),
        };
        Some((*rank, format!("rank {rank} has {problem}")))
    }
}
