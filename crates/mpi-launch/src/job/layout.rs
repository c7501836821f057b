//! Which host runs which rank.

use crate::Failure;

pub(super) struct Layout {
    pub(super) host_names: Vec<String>,
    /// Indices into `host_names`.
    pub(super) host_of_rank: Vec<usize>,
}

impl Layout {
    pub(super) fn this_host(size: u32) -> Self {
        Self {
            host_names: vec![this_host_name()],
            host_of_rank: vec![0; size as usize],
        }
    }

    pub(super) fn ranks_on(&self, host: usize) -> impl Iterator<Item = u32> {
        (0..)
            .zip(&self.host_of_rank)
            .filter(move |(_, theirs)| **theirs == host)
            .map(|(rank, _)| rank)
    }

    pub(super) fn host_name(&self, rank: u32) -> &str {
        &self.host_names[self.host_of_rank[rank as usize]]
    }

    pub(super) fn on_host(&self, host: usize, failure: Failure) -> Failure {
        Failure::On(self.host_names[host].clone(), Box::new(failure))
    }

    /// Adds the host to a rank's failure.
    pub(super) fn locate(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Rank { rank, .. } => self.on_host(self.host_of_rank[rank as usize], failure),
            _ => failure,
        }
    }
}

pub(crate) fn this_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
