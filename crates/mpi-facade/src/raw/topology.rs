//! Communicators whose ranks have neighbours.

use std::sync::Arc;

use mpi_group::{Cartesian, DistGraph, Graph};

use super::{Comm, Edge, Runtime, Span};
use crate::{Error, Rank, Result};

/// The shape of a communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid or torus.
    Cartesian(Cartesian),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// This rank's part of a directed graph.
    DistGraph(DistGraph),
}

impl Runtime {
    /// A communicator of the first ranks of `comm`, as many as `topology` has, in that shape.
    #[track_caller]
    pub fn with_topology(&self, comm: &Comm, topology: Topology) -> Result<Option<Comm>> {
        let available = comm.group().size();
        let size = match &topology {
            Topology::Cartesian(grid) => grid.size(),
            Topology::Graph(graph) => graph.size(),
            Topology::DistGraph(_) => available,
        };
        if comm.remote_group().is_some() {
            return Err(Error::argument(
                "an inter-communicator cannot have a topology",
            ));
        } else if size > available {
            return Err(Error::argument(format!(
                "the topology needs {size} ranks, but there are {available}"
            )));
        }
        let group = crate::Group::new(comm.group().iter().take(size as usize))?;
        Ok(self
            .derive(comm, group, None)?
            .map(|comm| comm.shaped(topology)))
    }

    /// The slice of a grid through this rank that spans the axes marked in `keep`.
    #[track_caller]
    pub fn subgrid(&self, comm: &Comm, keep: &[bool]) -> Result<Comm> {
        let Some(Topology::Cartesian(grid)) = comm.topology() else {
            return Err(Error::argument("the communicator is not a grid"));
        };
        let (grid, group) = grid.sub(comm.group(), comm.rank().0, keep)?;
        let slice = self
            .derive(comm, group, None)?
            .expect("a rank is in its own slice");
        Ok(slice.shaped(Topology::Cartesian(grid)))
    }
}

impl Comm {
    fn shaped(mut self, topology: Topology) -> Self {
        self.topology = Some(Arc::new(topology));
        self
    }

    /// The ranks that this one receives from and those that it sends to, in the
    /// order of their blocks in a neighbourhood collective. `None` is off a grid's edge.
    pub fn neighbours(&self) -> Result<[Vec<Option<Rank>>; 2]> {
        let all = |ranks: &[u32]| {
            ranks
                .iter()
                .map(|&rank| Some(Rank(rank)))
                .collect::<Vec<_>>()
        };
        let both_ways = match self.topology() {
            None => return Err(Error::argument("the communicator has no topology")),
            Some(Topology::DistGraph(graph)) => {
                return Ok([all(graph.sources()), all(graph.destinations())]);
            }
            Some(Topology::Graph(graph)) => all(graph.neighbours(self.rank().0)?),
            Some(Topology::Cartesian(grid)) => grid
                .neighbours(self.rank().0)?
                .into_iter()
                .map(|rank| rank.map(Rank))
                .collect(),
        };
        Ok([both_ways.clone(), both_ways])
    }

    /// The sends and the receives of a [`Collective::Neighbors`](super::Collective::Neighbors),
    /// given where the block of each of the [`neighbours`](Self::neighbours) lies.
    pub fn edges(
        &self,
        send: impl Fn(usize) -> Span,
        receive: impl Fn(usize) -> Span,
    ) -> Result<[Vec<Edge>; 2]> {
        let [sources, destinations] = self.neighbours()?;
        // On a ring of one or two, both neighbours are one rank, and what it sends
        // downwards first must land in the block from above.
        let flip = usize::from(matches!(self.topology(), Some(Topology::Cartesian(_))));
        let sends = (0..destinations.len()).filter_map(|i| {
            Some(Edge {
                peer: destinations[i]?,
                span: send(i),
            })
        });
        let receives = (0..sources.len()).map(|i| i ^ flip);
        let receives = receives.filter_map(|i| {
            Some(Edge {
                peer: sources[i]?,
                span: receive(i),
            })
        });
        Ok([sends.collect(), receives.collect()])
    }
}
