//! Groups.

use std::ffi::c_int;

use mpi_group::{Group, RankRange, Similarity};

use super::comm::Communicator;
use crate::abi::*;
use crate::arg::{Arg, Cells, Out, Slice};
use crate::error::Result;
use crate::handles::Handles;

type Handle = Arg<MPI_Group>;
type Selected = Result<Group, mpi_group::Error>;

pub(crate) static GROUPS: Handles<MPI_Group, Group> = Handles::new();

impl Handle {
    pub(crate) fn get(self) -> Result<Group> {
        match self.value {
            MPI_GROUP_EMPTY => Ok(Group::EMPTY),
            _ => GROUPS.get(self),
        }
    }
}

pub(crate) fn publish(group: Group, new: Out<MPI_Group>) -> Result {
    match group.size() {
        0 => new.put(MPI_GROUP_EMPTY),
        _ => new.put(GROUPS.insert(group)?),
    }
}

pub(crate) fn free(group: Out<MPI_Group>) -> Result {
    if group.value.get() != MPI_GROUP_EMPTY {
        GROUPS.remove(group.get())?;
    }
    group.put(MPI_GROUP_NULL)
}

pub(crate) fn size(group: Handle, size: Out<c_int>) -> Result {
    size.put(group.get()?.size() as c_int)
}

fn or_undefined(rank: Option<u32>) -> c_int {
    rank.map_or(MPI_UNDEFINED, |rank| rank as c_int)
}

pub(crate) fn rank(group: Handle, rank: Out<c_int>) -> Result {
    let me = Communicator::new("comm", MPI_COMM_WORLD).get()?.rank();
    rank.put(or_undefined(group.get()?.rank_of(me.0)))
}

pub(crate) fn translate_ranks(
    from: Handle,
    ranks: Slice<c_int>,
    to: Handle,
    found: Cells<c_int>,
) -> Result {
    let (from, to) = (from.get()?, to.get()?);
    for (&rank, found) in ranks.value.iter().zip(found.value) {
        found.set(match rank {
            MPI_PROC_NULL => MPI_PROC_NULL,
            _ => {
                or_undefined(from.translate(ranks.with(rank).unsigned(MPI_ERR_RANK)? as u32, &to)?)
            }
        });
    }
    Ok(())
}

pub(crate) fn compare(first: Handle, second: Handle, result: Out<c_int>) -> Result {
    result.put(match first.get()?.compare(&second.get()?) {
        Similarity::Identical => MPI_IDENT,
        Similarity::Similar => MPI_SIMILAR,
        Similarity::Unequal => MPI_UNEQUAL,
    })
}

pub(crate) fn combine(
    first: Handle,
    second: Handle,
    new: Out<MPI_Group>,
    how: fn(&Group, &Group) -> Group,
) -> Result {
    publish(how(&first.get()?, &second.get()?), new)
}

pub(crate) fn by_ranks(
    group: Handle,
    ranks: Slice<c_int>,
    new: Out<MPI_Group>,
    how: fn(&Group, &[u32]) -> Selected,
) -> Result {
    publish(how(&group.get()?, &ranks.all_unsigned(MPI_ERR_RANK)?)?, new)
}

pub(crate) fn by_ranges(
    group: Handle,
    ranges: Slice<[c_int; 3]>,
    new: Out<MPI_Group>,
    how: fn(&Group, &[RankRange]) -> Selected,
) -> Result {
    let rank = |rank: c_int| {
        ranges
            .with(rank)
            .unsigned(MPI_ERR_RANK)
            .map(|rank| rank as u32)
    };
    let range = |&[first, last, stride]: &[c_int; 3]| {
        Ok(RankRange {
            first: rank(first)?,
            last: rank(last)?,
            stride,
        })
    };
    let ranges = ranges.value.iter().map(range).collect::<Result<Vec<_>>>()?;
    publish(how(&group.get()?, &ranges)?, new)
}

pub(crate) fn of_comm(comm: Communicator, new: Out<MPI_Group>) -> Result {
    publish(comm.get()?.group().clone(), new)
}

pub(crate) fn remote_of_comm(comm: Communicator, new: Out<MPI_Group>) -> Result {
    publish(comm.remote_group()?, new)
}
