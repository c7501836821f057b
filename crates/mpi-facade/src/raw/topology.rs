//! Communicators whose ranks have neighbours.

use std::sync::Arc;

use mpi_group::{Cartesian, DistGraph, Graph};

use super::{Buffers, Collective, Comm, Edge, Runtime, Span};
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
        let size = match &topology {
            Topology::Cartesian(grid) => grid.size(),
            Topology::Graph(graph) => graph.size(),
            Topology::DistGraph(_) => available,
        };
        check_intra(comm)?;
        if size > available {
            return Err(Error::argument(format!(
                "the topology needs {size} ranks, but there are {available}"
            )));
        }
        let group = crate::Group::new(comm.group().iter().take(size as usize))?;
        Ok(self
            .derive(comm, group, None)?
            .map(|comm| comm.shaped(topology)))
    }

    /// The part of a graph that concerns this rank, when any rank may name any of its `edges`. Collective.
    pub fn gather_graph(
        &self,
        comm: &Comm,
        edges: &[mpi_group::Edge],
        weighted: bool,
    ) -> Result<DistGraph> {
        check_intra(comm)?;
        type Wire = [u32; 3];
        let size = comm.group().size();
        let mut outgoing = vec![Vec::<Wire>::new(); size as usize];
        for &mpi_group::Edge {
            source,
            destination,
            weight,
        } in edges
        {
            for end in [source]
                .into_iter()
                .chain((destination != source).then_some(destination))
            {
                comm.peer(Rank(end))?;
                outgoing[end as usize].push([source, destination, weight]);
            }
        }
        let mut counts: Vec<_> = outgoing.iter().map(Vec::len).collect();
        let spans = |counts: &[usize]| -> Vec<_> {
            let place = |end: &mut usize, count: &usize| {
                let (offset, len) = (*end as isize, count * size_of::<Wire>());
                *end += len;
                Some(Span { offset, len })
            };
            counts.iter().scan(0, place).collect()
        };
        let sends = &spans(&counts);
        let swap_counts = Collective::Alltoall {
            block: size_of::<usize>(),
        };
        // SAFETY: there is a count for each rank.
        unsafe {
            self.run(
                comm,
                &swap_counts,
                Buffers::in_place(counts.as_mut_ptr().cast()),
            )
        }?;

        let (outgoing, mut incoming) = (
            outgoing.concat(),
            vec![Wire::default(); counts.iter().sum()],
        );
        let swap_edges = Collective::Alltoallv {
            sends,
            receives: &spans(&counts),
        };
        let buffers = Buffers::new(outgoing.as_ptr().cast(), incoming.as_mut_ptr().cast());
        // SAFETY: the spans tile the two vectors, which are plain data.
        unsafe { self.run(comm, &swap_edges, buffers) }?;
        let edge = |[source, destination, weight]: Wire| mpi_group::Edge {
            source,
            destination,
            weight,
        };
        let edges: Vec<_> = incoming.into_iter().map(edge).collect();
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
