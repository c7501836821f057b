//! Grids and graphs of ranks. Ranks are never reordered.

use std::ffi::c_int;

use mpi_group::{Axis, Cartesian, DistGraph, Edge, Graph};
use mpi_runtime::Topology;

use super::comm::{self, Comm, Communicator, Loan};
use super::info::{self, Info};
use crate::abi::*;
use crate::arg::{Arg, Cells, Int, Open, Out, Slice};
use crate::error::Result;
use crate::instance::runtime;

/// The address that stands for no weights.
pub(crate) const UNWEIGHTED: usize = 10;

/// A communicator that has some topology.
pub(crate) fn shaped(comm: Communicator) -> Result<Loan> {
    let found = Some(comm.lend()?).filter(|found| found.topology().is_some());
    found.ok_or_else(|| comm.error(MPI_ERR_TOPOLOGY, "has no topology"))
}

/// Defines a function that gives a communicator's topology of one kind, and this process's rank.
macro_rules! accessor {
    ($name:ident, $kind:ident, $problem:literal) => {
        fn $name<R>(comm: Communicator, work: impl FnOnce(&$kind, u32) -> Result<R>) -> Result<R> {
            let found = comm.get()?;
            match found.topology() {
                Some(Topology::$kind(shape)) => work(shape, found.rank().0),
                _ => Err(comm.error(MPI_ERR_TOPOLOGY, $problem)),
            }
        }
    };
}

accessor!(with_grid, Cartesian, "has no Cartesian topology");
accessor!(with_graph, Graph, "has no graph topology");
accessor!(
    with_dist_graph,
    DistGraph,
    "has no distributed graph topology"
);

fn create(comm: Communicator, topology: Topology, new: Out<MPI_Comm>) -> Result {
    let parent = comm.intra()?;
    comm::publish(&parent, runtime()?.with_topology(&parent, topology)?, new)
}

fn ints(values: &[u32]) -> impl Iterator<Item = c_int> {
    values.iter().map(|&value| value as c_int)
}

fn rank(rank: Int) -> Result<u32> {
    Ok(rank.unsigned(MPI_ERR_RANK)? as u32)
}

pub(crate) fn test(comm: Communicator, kind: Out<c_int>) -> Result {
    kind.put(match comm.get()?.topology() {
        None => MPI_UNDEFINED,
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::DistGraph(_)) => MPI_DIST_GRAPH,
    })
}

pub(crate) fn dims_create(nodes: Int, dims: Cells<c_int>) -> Result {
    let given: Vec<_> = dims.value.iter().map(|length| length.get()).collect();
    let mut lengths = dims.with(&given[..]).all_unsigned(MPI_ERR_DIMS)?;
    mpi_group::dims_create(nodes.unsigned(MPI_ERR_ARG)? as u32, &mut lengths)?;
    dims.fill(ints(&lengths));
    Ok(())
}

pub(crate) fn cart_create(
    comm: Communicator,
    dims: Slice<c_int>,
    periods: Slice<c_int>,
    _reorder: Int,
    new: Out<MPI_Comm>,
) -> Result {
    create(comm, Topology::Cartesian(grid(dims, periods)?), new)
}

/// This process's rank in a topology of `size` ranks.
fn map(comm: Communicator, size: u32, class: c_int, rank: Out<c_int>) -> Result {
    let found = comm.intra()?;
    if size > found.group().size() {
        return Err(comm.error(
            class,
            format_args!("has fewer than the topology's {size} ranks"),
        ));
    }
    let me = found.rank().0;
    rank.put(if me < size {
        me as c_int
    } else {
        MPI_UNDEFINED
    })
}

pub(crate) fn cart_map(
    comm: Communicator,
    dims: Slice<c_int>,
    periods: Slice<c_int>,
    rank: Out<c_int>,
) -> Result {
    map(comm, grid(dims, periods)?.size(), MPI_ERR_DIMS, rank)
}

fn grid(dims: Slice<c_int>, periods: Slice<c_int>) -> Result<Cartesian> {
    let lengths = dims.all_unsigned(MPI_ERR_DIMS)?.into_iter();
    let axes = lengths.zip(periods.value).map(|(length, &periodic)| Axis {
        length,
        periodic: periodic != 0,
    });
    Ok(Cartesian::new(axes)?)
}

pub(crate) unsafe fn cart_sub(
    comm: Communicator,
    remain: Open<c_int>,
    new: Out<MPI_Comm>,
) -> Result {
    // SAFETY: the array has an element for each axis.
    let remain = with_grid(comm, |grid, _| unsafe { remain.first(grid.axes().len()) })?;
    let keep: Vec<_> = remain.value.iter().map(|&keep| keep != 0).collect();
    let parent = comm.get()?;
    comm::publish(&parent, Some(runtime()?.subgrid(&parent, &keep)?), new)
}

pub(crate) fn cartdim_get(comm: Communicator, axes: Out<c_int>) -> Result {
    with_grid(comm, |grid, _| axes.put_size(grid.axes().len()))
}

pub(crate) fn cart_get(
    comm: Communicator,
    dims: Cells<c_int>,
    periods: Cells<c_int>,
    coords: Cells<c_int>,
) -> Result {
    with_grid(comm, |grid, me| {
        dims.fill(grid.axes().iter().map(|axis| axis.length as c_int));
        periods.fill(grid.axes().iter().map(|axis| axis.periodic.into()));
        cart_coords(comm, Arg::new("rank", me as c_int), coords)
    })
}

pub(crate) fn cart_coords(comm: Communicator, of: Int, coords: Cells<c_int>) -> Result {
    let found = with_grid(comm, |grid, _| Ok(grid.coords(rank(of)?)?))?;
    if coords.value.len() < found.len() {
        return Err(coords.error(
            MPI_ERR_ARG,
            format_args!("has no room for {} dimensions", found.len()),
        ));
    }
    coords.fill(ints(&found));
    Ok(())
}

pub(crate) unsafe fn cart_rank(
    comm: Communicator,
    coords: Open<c_int>,
    found: Out<c_int>,
) -> Result {
    with_grid(comm, |grid, _| {
        // SAFETY: the array has an element for each axis.
        let coords = unsafe { coords.first(grid.axes().len()) }?;
        found.put(grid.rank(coords.value)? as c_int)
    })
}

pub(crate) fn cart_shift(
    comm: Communicator,
    axis: Int,
    by: Int,
    source: Out<c_int>,
    dest: Out<c_int>,
) -> Result {
    let (from, to) = with_grid(comm, |grid, me| {
        Ok(grid.shift(me, axis.unsigned(MPI_ERR_DIMS)?, by.value)?)
    })?;
    let or_nobody = |rank: Option<u32>| rank.map_or(MPI_PROC_NULL, |rank| rank as c_int);
    source.put(or_nobody(from))?;
    dest.put(or_nobody(to))
}

pub(crate) unsafe fn graph_create(
    comm: Communicator,
    index: Slice<c_int>,
    edges: Open<c_int>,
    _reorder: Int,
    new: Out<MPI_Comm>,
) -> Result {
    // SAFETY: the standard has `edges` be as long as `index` says.
    create(comm, Topology::Graph(unsafe { graph(index, edges) }?), new)
}

pub(crate) unsafe fn graph_map(
    comm: Communicator,
    index: Slice<c_int>,
    edges: Open<c_int>,
    rank: Out<c_int>,
) -> Result {
    // SAFETY: the standard has `edges` be as long as `index` says.
    map(
        comm,
        unsafe { graph(index, edges) }?.size(),
        MPI_ERR_ARG,
        rank,
    )
}

unsafe fn graph(index: Slice<c_int>, edges: Open<c_int>) -> Result<Graph> {
    let index = index.all_unsigned(MPI_ERR_ARG)?;
    // SAFETY: the index ends with the number of edges.
    let edges = unsafe { edges.first(index.last().map_or(0, |&end| end as usize)) }?;
    Ok(Graph::new(&index, &edges.all_unsigned(MPI_ERR_RANK)?)?)
}

pub(crate) fn graphdims_get(comm: Communicator, nodes: Out<c_int>, edges: Out<c_int>) -> Result {
    with_graph(comm, |graph, _| {
        nodes
            .put_size(graph.index().len())
            .and(edges.put_size(graph.edges().len()))
    })
}

pub(crate) fn graph_get(comm: Communicator, index: Cells<c_int>, edges: Cells<c_int>) -> Result {
    with_graph(comm, |graph, _| {
        index.fill(ints(graph.index()));
        edges.fill(ints(graph.edges()));
        Ok(())
    })
}

pub(crate) fn graph_neighbors_count(comm: Communicator, of: Int, count: Out<c_int>) -> Result {
    with_graph(comm, |graph, _| {
        count.put_size(graph.neighbours(rank(of)?)?.len())
    })
}

pub(crate) fn graph_neighbors(comm: Communicator, of: Int, neighbors: Cells<c_int>) -> Result {
    with_graph(comm, |graph, _| {
        neighbors.fill(ints(graph.neighbours(rank(of)?)?));
        Ok(())
    })
}

pub(crate) unsafe fn dist_graph_create_adjacent(
    comm: Communicator,
    sources: Slice<c_int>,
    source_weights: Open<c_int>,
    destinations: Slice<c_int>,
    destination_weights: Open<c_int>,
    hints: Info,
    _reorder: Int,
    new: Out<MPI_Comm>,
) -> Result {
    let parent = comm.intra()?;
    info::check_hints(hints)?;
    // SAFETY: the standard has the program give a weight for each neighbour, or a sentinel.
    let graph = unsafe {
        adjacent(
            &parent,
            sources,
            source_weights,
            destinations,
            destination_weights,
        )
    }?;
    create(comm, Topology::DistGraph(graph), new)
}

unsafe fn adjacent(
    parent: &Comm,
    sources: Slice<c_int>,
    source_weights: Open<c_int>,
    destinations: Slice<c_int>,
    destination_weights: Open<c_int>,
) -> Result<DistGraph> {
    let read = |weights: Open<c_int>, ranks: Slice<c_int>| {
        // SAFETY: there is a weight for each neighbour, unless there are none at all.
        unsafe { weights.first(ranks.value.len()) }?.all_unsigned(MPI_ERR_ARG)
    };
    let weights = match [source_weights, destination_weights]
        .iter()
        .any(|weights| weights.value.addr() == UNWEIGHTED)
    {
        true => None,
        false => Some((
            read(source_weights, sources)?,
            read(destination_weights, destinations)?,
        )),
    };
    let graph = DistGraph::adjacent(
        parent.group().size(),
        &sources.all_unsigned(MPI_ERR_RANK)?,
        &destinations.all_unsigned(MPI_ERR_RANK)?,
        weights
            .as_ref()
            .map(|(incoming, outgoing)| (&incoming[..], &outgoing[..])),
    );
    Ok(graph?)
}

pub(crate) unsafe fn dist_graph_create(
    comm: Communicator,
    sources: Slice<c_int>,
    degrees: Slice<c_int>,
    destinations: Open<c_int>,
    weights: Open<c_int>,
    hints: Info,
    _reorder: Int,
    new: Out<MPI_Comm>,
) -> Result {
    let parent = comm.intra()?;
    info::check_hints(hints)?;
    // SAFETY: the standard has the program give a destination and a weight for each edge.
    let edges = unsafe { edges(sources, degrees, destinations, weights) }?;
    let weighted = weights.value.addr() != UNWEIGHTED;
    let graph = runtime()?.gather_graph(&parent, &edges, weighted)?;
    create(comm, Topology::DistGraph(graph), new)
}

unsafe fn edges(
    sources: Slice<c_int>,
    degrees: Slice<c_int>,
    destinations: Open<c_int>,
    weights: Open<c_int>,
) -> Result<Vec<Edge>> {
    let degrees = degrees.all_unsigned(MPI_ERR_ARG)?;
    let count = degrees.iter().map(|&degree| degree as usize).sum();
    // SAFETY: the arrays have an element for each edge.
    let read = |array: Open<c_int>, class| unsafe { array.first(count) }?.all_unsigned(class);
    let destinations = read(destinations, MPI_ERR_RANK)?;
    let weights = if weights.value.addr() == UNWEIGHTED {
        vec![1; count]
    } else {
        read(weights, MPI_ERR_ARG)?
    };
    let sources = sources.all_unsigned(MPI_ERR_RANK)?.into_iter().zip(degrees);
    Ok(sources
        .flat_map(|(source, degree)| std::iter::repeat_n(source, degree as usize))
        .zip(destinations.into_iter().zip(weights))
        .map(|(source, (destination, weight))| Edge {
            source,
            destination,
            weight,
        })
        .collect())
}

pub(crate) fn dist_graph_neighbors_count(
    comm: Communicator,
    incoming: Out<c_int>,
    outgoing: Out<c_int>,
    weighted: Out<c_int>,
) -> Result {
    with_dist_graph(comm, |graph, _| {
        incoming.put_size(graph.sources().len())?;
        outgoing.put_size(graph.destinations().len())?;
        weighted.put(graph.weights().is_some())
    })
}

pub(crate) unsafe fn dist_graph_neighbors(
    comm: Communicator,
    sources: Cells<c_int>,
    source_weights: Arg<*mut c_int>,
    destinations: Cells<c_int>,
    destination_weights: Arg<*mut c_int>,
) -> Result {
    with_dist_graph(comm, |graph, _| {
        let (incoming, outgoing) = graph.weights().unzip();
        let sides = [
            (sources, graph.sources(), source_weights, incoming),
            (
                destinations,
                graph.destinations(),
                destination_weights,
                outgoing,
            ),
        ];
        for (room, ranks, weight_room, weights) in sides {
            room.fill(ints(ranks));
            if let Some(weights) = weights.filter(|_| weight_room.value.addr() != UNWEIGHTED) {
                let len = room.with(room.value.len().min(weights.len()) as i64);
                // SAFETY: there is as much room for weights as for ranks.
                unsafe { weight_room.cells(len) }?.fill(ints(weights));
            }
        }
        Ok(())
    })
}
