//! Choosing a port, a GID and an MTU.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv6Addr};

use ibverbs_sys::*;

use super::library::Library;
use super::object::{Object, check};
use crate::{Atomics, Gid, Limits, Mtu, PortAddress};

/// `IBV_QPF_GRH_REQUIRED`: set on virtual ports that share a LID.
const GRH_REQUIRED: u8 = 1;
/// The vendor ID that the `rxe` driver reports.
const SOFT_ROCE: u32 = 0xff_ffff;

/// Overrides for the choice of port. By default it is the first active InfiniBand port, or else
/// the active RoCE port with the most routable GID: RoCE v2 over IPv4, over global IPv6, over a
/// link-local address, and last RoCE v1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// The port's number, from 1.
    pub port: Option<u8>,
    /// The index in the port's GID table.
    pub gid_index: Option<u8>,
    /// An upper bound on the MTU, for a path that carries less than the port does.
    pub mtu: Option<Mtu>,
    /// The InfiniBand service level.
    pub service_level: u8,
    /// The traffic class; on RoCE v2 it holds the DSCP that selects a lossless priority.
    pub traffic_class: u8,
}

/// The kinds of GID, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    RoceV1,
    LinkLocal,
    Ipv6,
    Ipv4,
    InfiniBand,
}

/// `None` for a hole in the table.
fn reach(kind: ibv_gid_type, gid: Gid) -> Option<Reach> {
    let address = Ipv6Addr::from(gid.0);
    Some(match (kind, address.to_canonical()) {
        _ if address.is_unspecified() => return None,
        (IBV_GID_TYPE_IB, _) => Reach::InfiniBand,
        (IBV_GID_TYPE_ROCE_V2, IpAddr::V4(ip)) if !ip.is_link_local() => Reach::Ipv4,
        (IBV_GID_TYPE_ROCE_V2, IpAddr::V6(ip)) if !ip.is_unicast_link_local() => Reach::Ipv6,
        (IBV_GID_TYPE_ROCE_V2, _) => Reach::LinkLocal,
        _ => Reach::RoceV1,
    })
}

/// The first of the best candidates, or why each was refused.
pub(super) fn best<T>(
    candidates: impl Iterator<Item = Result<T, String>>,
    rank: impl Fn(&T) -> Reach,
    if_none: impl FnOnce() -> String,
) -> Result<T, String> {
    let mut refusals = Vec::new();
    let usable =
        candidates.filter_map(|candidate| candidate.map_err(|why| refusals.push(why)).ok());
    usable
        .min_by_key(|candidate| std::cmp::Reverse(rank(candidate)))
        .ok_or_else(|| {
            if refusals.is_empty() {
                if_none()
            } else {
                refusals.join("; ")
            }
        })
}

/// # Safety
///
/// `device` must be valid.
unsafe fn device_name(device: *mut ibv_device) -> String {
    // SAFETY: the caller keeps the device valid, and its name ends in a zero.
    unsafe { CStr::from_ptr((*device).name.as_ptr()) }
        .to_string_lossy()
        .into_owned()
}

/// The host's devices.
pub(super) struct DeviceList {
    library: &'static Library,
    /// Null on a kernel without RDMA.
    first: *mut *mut ibv_device,
    count: i32,
}

impl DeviceList {
    pub(super) fn new(library: &'static Library) -> Self {
        let mut count = 0;
        // SAFETY: the pointer is valid.
        let first = unsafe { (library.ibv_get_device_list)(&mut count) };
        Self {
            library,
            first,
            count,
        }
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (*mut ibv_device, String)> {
        let count = if self.first.is_null() {
            0
        } else {
            self.count as usize
        };
        // SAFETY: the list has `count` valid devices until it is freed.
        (0..count).map(|index| unsafe {
            let device = *self.first.add(index);
            (device, device_name(device))
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if !self.first.is_null() {
            // SAFETY: the list is ours.
            unsafe { (self.library.ibv_free_device_list)(self.first) }
        }
    }
}

/// A port that can be used.
pub(super) struct Port {
    pub(super) name: String,
    pub(super) number: u8,
    pub(super) address: PortAddress,
    pub(super) limits: Limits,
    pub(super) reach: Reach,
    /// How many reads and atomics a QP can have in flight as the requester.
    pub(super) issue_depth: u8,
    /// A route from this port, less its destination.
    route: ibv_ah_attr,
}

impl Port {
    /// The best port of one device.
    pub(super) fn choose(
        library: &Library,
        context: &Object<ibv_context>,
        selection: &Selection,
    ) -> Result<Self, String> {
        // SAFETY: an open context points to its device.
        let (name, transport) = unsafe {
            let device = (*context.as_ptr()).device;
            (device_name(device), (*device).transport_type)
        };
        if transport != IBV_TRANSPORT_IB {
            return Err(format!("{name} is neither InfiniBand nor RoCE"));
        }
        let mut device = ibv_device_attr::default();
        // SAFETY: both pointers are valid.
        check("query it", unsafe {
            (library.ibv_query_device)(context.as_ptr(), &mut device)
        })
        .map_err(|error| format!("{name}: {error}"))?;
        let ports = (1..=device.phys_port_cnt)
            .filter(|&number| selection.port.is_none_or(|wanted| wanted == number))
            .map(|number| {
                Self::query(
                    library,
                    context,
                    &device,
                    format!("{name} port {number}"),
                    number,
                    selection,
                )
            });
        best(
            ports,
            |port| port.reach,
            || format!("{name} has ports 1 to {} only", device.phys_port_cnt),
        )
    }

    fn query(
        library: &Library,
        context: &Object<ibv_context>,
        device: &ibv_device_attr,
        name: String,
        number: u8,
        selection: &Selection,
    ) -> Result<Self, String> {
        let mut port = ibv_port_attr::default();
        // SAFETY: the call fills a prefix of `ibv_port_attr`.
        let status =
            unsafe { (library.ibv_query_port)(context.as_ptr(), number, (&raw mut port).cast()) };
        check("query it", status).map_err(|error| format!("{name}: {error}"))?;
        match port.state {
            ibv_port_state::IBV_PORT_ACTIVE => {}
            ibv_port_state::IBV_PORT_INIT => return Err(format!("{name} awaits a subnet manager")),
            _ => return Err(format!("{name} is down")),
        }

        let gids = (0..=u8::MAX)
            .take(port.gid_tbl_len as usize)
            .filter(|&index| selection.gid_index.is_none_or(|wanted| wanted == index))
            .filter_map(|index| query_gid(library, context, number, index).map(Ok));
        let (gid_index, gid, reach) = best(
            gids,
            |gid| gid.2,
            || match selection.gid_index {
                Some(index) => format!("{name} has no GID at index {index}"),
                None => format!("{name} has no GID; give its network interface an address"),
            },
        )?;

        let active = Mtu::from_code(port.active_mtu).ok_or(format!("{name} has no valid MTU"))?;
        let depth = |count: i32| count.clamp(0, u8::MAX.into()) as u8;
        let count = |count: i32| count.max(0) as u32;
        Ok(Self {
            name,
            number,
            reach,
            address: PortAddress {
                gid,
                lid: port.lid,
                mtu: selection.mtu.map_or(active, |bound| bound.min(active)),
                read_depth: depth(device.max_qp_rd_atom),
            },
            issue_depth: depth(device.max_qp_init_rd_atom),
            limits: Limits {
                max_qps: count(device.max_qp),
                max_qp_depth: count(device.max_qp_wr),
                max_sge: count(device.max_sge),
                max_cq_capacity: count(device.max_cqe),
                max_srq_depth: if device.max_srq > 0 {
                    count(device.max_srq_wr)
                } else {
                    0
                },
                max_mrs: count(device.max_mr),
                max_mr_size: device.max_mr_size,
                max_message: port.max_msg_sz,
                atomics: match device.atomic_cap {
                    IBV_ATOMIC_GLOB => Atomics::Global,
                    IBV_ATOMIC_HCA => Atomics::Device,
                    _ => Atomics::None,
                },
                last_receive_event: device.vendor_id != SOFT_ROCE,
            },
            route: ibv_ah_attr {
                grh: ibv_global_route {
                    sgid_index: gid_index,
                    hop_limit: u8::MAX,
                    traffic_class: selection.traffic_class,
                    ..Default::default()
                },
                sl: selection.service_level,
                is_global: (reach != Reach::InfiniBand || port.flags & GRH_REQUIRED != 0).into(),
                port_num: number,
                ..Default::default()
            },
        })
    }

    /// The GID is looked up each time, because an address that is removed and added again, as
    /// happens when a link flaps, can return at another index.
    pub(super) fn route(
        &self,
        library: &Library,
        context: &Object<ibv_context>,
        to: &PortAddress,
    ) -> Option<ibv_ah_attr> {
        let mut route = self.route;
        let is_ours = |&index: &u8| {
            query_gid(library, context, self.number, index)
                == Some((index, self.address.gid, self.reach))
        };
        route.grh.sgid_index = [route.grh.sgid_index]
            .into_iter()
            .chain(0..=u8::MAX)
            .find(is_ours)?;
        // InfiniBand routes by LID within a subnet, which the first half of a GID names.
        let other_subnet = to.gid != Gid::default() && to.gid.0[..8] != self.address.gid.0[..8];
        route.is_global |= u8::from(other_subnet);
        route.dlid = to.lid;
        route.grh.dgid = ibv_gid { raw: to.gid.0 };
        Some(route)
    }
}

fn query_gid(
    library: &Library,
    context: &Object<ibv_context>,
    port: u8,
    index: u8,
) -> Option<(u8, Gid, Reach)> {
    let mut entry = ibv_gid_entry::default();
    let size = size_of_val(&entry);
    // SAFETY: both pointers are valid, and `size` is the entry's.
    let status = unsafe {
        (library._ibv_query_gid_ex)(
            context.as_ptr(),
            port.into(),
            index.into(),
            &mut entry,
            0,
            size,
        )
    };
    // SAFETY: any 16 bytes are a GID.
    let gid = Gid(unsafe { entry.gid.raw });
    reach(entry.gid_type, gid)
        .filter(|_| status == 0)
        .map(|reach| (index, gid, reach))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_the_most_routable_gids_wins() {
        let mut table = [
            (IBV_GID_TYPE_ROCE_V1, "fe80::1"),
            (IBV_GID_TYPE_ROCE_V2, "::"),
            (IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1"),
            (IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
            (IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1"),
            (IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
            (IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.2"),
        ];
        for expected in [Some(5), Some(6), Some(3), Some(2), Some(0), Some(4), None] {
            let gids = table
                .iter()
                .enumerate()
                .filter_map(|(index, (kind, text))| {
                    let gid = Gid(text.parse::<Ipv6Addr>().unwrap().octets());
                    Some(Ok((index, reach(*kind, gid)?)))
                });
            let chosen = best(gids, |gid| gid.1, String::new).ok().map(|gid| gid.0);
            assert_eq!(chosen, expected);
            table[chosen.unwrap_or(0)].1 = "::";
        }
    }
}
