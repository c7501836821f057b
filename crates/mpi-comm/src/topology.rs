//! Communicators whose ranks have neighbours.

use std::sync::Arc;

use collectives::{Edge, Rank, Span};
use mpi_group::{DistGraph, Group, Topology};

use crate::{Error, Members, Part, Shape, check_together};

impl Shape {
    /// A communicator of the first ranks, as many as `topology` has, in that shape. Collective.
    pub fn with_topology<M: Members>(
        &self,
        all: &mut M,
        topology: Topology,
    ) -> Result<Part, M::Error> {
        self.check_intra().inspect_err(|_| all.refuse())?;
        let available = self.group().size();
        let size = topology.size().unwrap_or(available);
        if size > available {
            all.refuse();
            return Err(Error::TopologyTooLarge { size, available }.into());
        }
        let sizes = all.allgather_one(size)?;
        if let Some(other) = sizes
            .as_ref()
            .iter()
            .position(|&size| size != sizes.as_ref()[0])
        {
            return Err(Error::TwoTopologies(Rank(other as u32)).into());
        }
        let group = Group::new(self.group().iter().take(size as usize));
        Ok(group
            .map_err(Error::from)
            .and_then(|group| self.shaped(group, topology)))
    }

    /// The slice of a grid through this rank that spans the axes marked in `keep`. Collective.
    pub fn subgrid<M: Members>(&self, all: &mut M, keep: &[bool]) -> Result<Part, M::Error> {
        let sliced = match self.topology() {
            Some(Topology::Cartesian(grid)) => grid
                .sub(self.group(), self.rank().0, keep)
                .map_err(Error::from),
            _ => Err(Error::Argument("the communicator is not a grid")),
        };
        let (grid, group) = check_together(all, sliced.map_err(M::Error::from))?;
        Ok(self.shaped(group, Topology::Cartesian(grid)))
    }

    /// The part of a graph that concerns this rank, when any rank may name any of its `edges`. Collective.
    pub fn gather_graph<M: Members>(
        &self,
        all: &mut M,
        edges: &[mpi_group::Edge],
        weighted: bool,
    ) -> Result<DistGraph, M::Error> {
        let size = self.group().size();
        let routed = self
            .check_intra()
            .and_then(|()| Ok(DistGraph::route(size, edges)?));
        let lists = check_together(all, routed.map_err(M::Error::from))?;
        let edges = all.alltoall_lists(&lists)?;
        Ok(DistGraph::from_edges(size, self.rank().0, &edges, weighted).map_err(Error::from)?)
    }

    /// The ranks that this one receives from and those that it sends to, in the order of their blocks
    /// in a neighbourhood collective. `None` is off a grid's edge.
    pub fn neighbours(&self) -> Result<[Vec<Option<Rank>>; 2], Error> {
        let neighbours = self.require_topology()?.neighbours(self.rank().0)?;
        Ok(neighbours.map(|ranks| ranks.into_iter().map(|rank| rank.map(Rank)).collect()))
    }

    /// The sends and the receives of a [`Collective::Neighbors`](collectives::Collective::Neighbors),
    /// given where the block of each of the [`neighbours`](Self::neighbours) lies.
    pub fn edges(
        &self,
        send: impl Fn(usize) -> Span,
        receive: impl Fn(usize) -> Span,
    ) -> Result<[Vec<Edge>; 2], Error> {
        let ([sources, destinations], topology) = (self.neighbours()?, self.require_topology()?);
        let sends = (0..destinations.len()).filter_map(|block| {
            destinations[block].map(|peer| Edge {
                peer,
                span: send(block),
            })
        });
        let receives = (0..sources.len())
            .map(|nth| topology.nth_receive(nth))
            .filter_map(|block| {
                sources[block].map(|peer| Edge {
                    peer,
                    span: receive(block),
                })
            });
        Ok([sends.collect(), receives.collect()])
    }

    fn shaped(&self, group: Group, topology: Topology) -> Part {
        let mut part = self.part(group, None)?;
        if let Some(shape) = &mut part {
            shape.topology = Some(Arc::new(topology));
        }
        Ok(part)
    }

    fn require_topology(&self) -> Result<&Topology, Error> {
        self.topology()
            .ok_or(Error::Argument("the communicator has no topology"))
    }

    fn check_intra(&self) -> Result<(), Error> {
        match self.remote_group() {
            None => Ok(()),
            Some(_) => Err(Error::Argument(
                "an inter-communicator cannot have a topology",
            )),
        }
    }
}
