//! Communicators whose ranks have neighbours.

use std::sync::Arc;

use collectives::Blocking;
use mpi_group::{DistGraph, Topology};

use super::{Comm, Edge, Runtime, Span};
use crate::{Error, Rank, Result};

fn check_intra(comm: &Comm) -> Result<()> {
    match comm.remote_group() {
        None => Ok(()),
        Some(_) => Err(Error::argument(
            "an inter-communicator cannot have a topology",
        )),
    }
}

impl Runtime {
    /// A communicator of the first ranks of `comm`, as many as `topology` has, in that shape.
    #[track_caller]
    pub fn with_topology(&self, comm: &Comm, topology: Topology) -> Result<Option<Comm>> {
        let available = comm.group().size();
        let size = topology.size().unwrap_or(available);
        let fits = || {
            (size <= available).then_some(()).ok_or_else(|| {
                Error::argument(format!(
                    "the topology needs {size} ranks, but there are {available}"
                ))
            })
        };
        check_intra(comm)
            .and_then(|()| fits())
            .inspect_err(|_| self.refuse(comm))?;
        let group = crate::Group::new(comm.group().iter().take(size as usize))?;
        let made = self.derive(comm, &self.convene(comm)?, group, None)?;
        Ok(made.map(|comm| comm.shaped(topology)))
    }

    /// The part of a graph that concerns this rank, when any rank may name any of its `edges`. Collective.
    pub fn gather_graph(
        &self,
        comm: &Comm,
        edges: &[mpi_group::Edge],
        weighted: bool,
    ) -> Result<DistGraph> {
        check_intra(comm).inspect_err(|_| self.refuse(comm))?;
        let size = comm.group().size();
        let routed = DistGraph::route(size, edges).map_err(Error::from);
        let lists = self.check_together(comm, routed)?;
        let edges = self.members(comm)?.alltoall_lists(&lists)?;
        Ok(DistGraph::from_edges(
            size,
            comm.rank().0,
            &edges,
            weighted,
        )?)
    }

    /// The slice of a grid through this rank that spans the axes marked in `keep`.
    #[track_caller]
    pub fn subgrid(&self, comm: &Comm, keep: &[bool]) -> Result<Comm> {
        let sliced = match comm.topology() {
            Some(Topology::Cartesian(grid)) => grid
                .sub(comm.group(), comm.rank().0, keep)
                .map_err(Error::from),
            _ => Err(Error::argument("the communicator is not a grid")),
        };
        let (grid, group) = sliced.inspect_err(|_| self.refuse(comm))?;
        let slice = self.derive(comm, &self.convene(comm)?, group, None)?;
        let slice = slice.expect("a rank is in its own slice");
        Ok(slice.shaped(Topology::Cartesian(grid)))
    }
}

impl Comm {
    fn shaped(mut self, topology: Topology) -> Self {
        self.topology = Some(Arc::new(topology));
        self
    }

    fn shape(&self) -> Result<&Topology> {
        (self.topology()).ok_or_else(|| Error::argument("the communicator has no topology"))
    }

    /// The ranks that this one receives from and those that it sends to, in the
    /// order of their blocks in a neighbourhood collective. `None` is off a grid's edge.
    pub fn neighbours(&self) -> Result<[Vec<Option<Rank>>; 2]> {
        let neighbours = self.shape()?.neighbours(self.rank().0)?;
        Ok(neighbours.map(|ranks| ranks.into_iter().map(|rank| rank.map(Rank)).collect()))
    }

    /// The sends and the receives of a [`Collective::Neighbors`](super::Collective::Neighbors),
    /// given where the block of each of the [`neighbours`](Self::neighbours) lies.
    pub fn edges(
        &self,
        send: impl Fn(usize) -> Span,
        receive: impl Fn(usize) -> Span,
    ) -> Result<[Vec<Edge>; 2]> {
        let [sources, destinations] = self.neighbours()?;
        let shape = self.shape()?;
        let sends = (0..destinations.len()).filter_map(|i| {
            Some(Edge {
                peer: destinations[i]?,
                span: send(i),
            })
        });
        let receives = (0..sources.len()).map(|nth| shape.nth_receive(nth));
        let receives = receives.filter_map(|i| {
            Some(Edge {
                peer: sources[i]?,
                span: receive(i),
            })
        });
        Ok([sends.collect(), receives.collect()])
    }
}
