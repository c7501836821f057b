//! The simulated [`Device`], its memory regions and its address handles.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::host::Host;
use super::signal::Signal;
use super::world::{Node, Qps};
use super::{Fabric, SimChannel, SimConfig, SimCq, SimQp, SimRc, SimSrq, SimUd, memory};
use crate::counters::{Count, Tracked};
use crate::{
    Access, Counters, Device, Error, Event, Gid, Limits, LocalKey, MemoryRegion, PortAddress,
    RcConfig, RemoteKey, Result, UdConfig, rules,
};

/// A device's GID is this unique local prefix plus its index.
const GID_PREFIX: u128 = 0xfd00 << 112;

/// A device on a simulated [`Fabric`].
#[derive(Clone, Debug)]
pub struct SimDevice(pub(super) Arc<Port>);

#[derive(Debug)]
pub(super) struct Port {
    pub(super) fabric: Fabric,
    pub(super) node: usize,
    pub(super) config: SimConfig,
    name: String,
    counters: Counters,
    events: Arc<Signal>,
    _live: [Tracked; 2],
}

impl SimDevice {
    pub(super) fn attach(fabric: &Fabric, config: &SimConfig) -> Self {
        let events = Arc::<Signal>::default();
        let node = fabric.with(|world| {
            let host = Host::new(config, world.net.rng.u32(1..1 << 31), Arc::clone(&events));
            world.nodes.push(Node {
                host,
                qps: Qps::default(),
            });
            world.nodes.len() - 1
        });
        let counters = Counters::default();
        Self(Arc::new(Port {
            fabric: fabric.clone(),
            node,
            config: config.clone(),
            name: format!("sim{node} port 1"),
            events,
            _live: [Count::Contexts, Count::Pds].map(|kind| counters.track(kind)),
            counters,
        }))
    }

    /// Takes the link down or brings it back. While it is down, packets to and from the device
    /// are lost, and no route to or from it can be resolved.
    pub fn set_link(&self, up: bool) {
        self.with_host(|host| {
            if std::mem::replace(&mut host.link_up, up) != up {
                host.raise(if up { Event::PortUp } else { Event::PortDown });
            }
        });
    }

    /// Acts as if the device's process had died: it never again sends, answers or touches memory,
    /// and no peer is told.
    pub fn kill(&self) {
        self.with_host(|host| host.killed = true);
    }

    /// Acts as if the device itself had failed: as [`kill`](Self::kill), but its own process
    /// gets [`Event::DeviceFailed`].
    pub fn fail(&self) {
        self.kill();
        self.with_host(|host| host.raise(Event::DeviceFailed));
    }

    pub(super) fn with_host<T>(&self, act: impl FnOnce(&mut Host) -> T) -> T {
        self.0
            .fabric
            .with(|world| act(&mut world.nodes[self.0.node].host))
    }

    /// Refuses an object that another device made.
    pub(super) fn owns(&self, maker: &Self) -> Result<()> {
        rules::require(Arc::ptr_eq(&self.0, &maker.0), rules::FOREIGN)
    }

    /// The index of the device at an address, if there is a route to it.
    pub(super) fn resolve(&self, to: &PortAddress) -> Result<usize> {
        let node =
            usize::try_from(u128::from_be_bytes(to.gid.0) ^ GID_PREFIX).unwrap_or(usize::MAX);
        let up = self.0.fabric.with(|world| {
            [self.0.node, node].map(|end| world.nodes.get(end).is_some_and(|end| end.host.link_up))
        });
        match up {
            [true, true] => Ok(node),
            [true, false] => Err(Error::os("resolve the route to the peer", Errno::TIMEDOUT)),
            [false, _] => Err(Error::os(
                "resolve the route to the peer",
                Errno::NETUNREACH,
            )),
        }
    }
}

// SAFETY: memory is touched only under a live key, for a QP that has not been stopped.
unsafe impl Device for SimDevice {
    type Mr = SimMr;
    type Channel = SimChannel;
    type Cq = SimCq;
    type Srq = SimSrq;
    type Rc = SimRc;
    type Ud = SimUd;
    type Ah = SimAh;

    fn name(&self) -> &str {
        &self.0.name
    }

    fn address(&self) -> PortAddress {
        let SimConfig {
            mtu, read_depth, ..
        } = self.0.config;
        let gid = Gid((GID_PREFIX | self.0.node as u128).to_be_bytes());
        PortAddress {
            gid,
            lid: 0,
            mtu,
            read_depth,
        }
    }

    fn limits(&self) -> &Limits {
        &self.0.config.limits
    }

    fn counters(&self) -> &Counters {
        &self.0.counters
    }

    fn now(&self) -> Duration {
        self.0.fabric.now()
    }

    unsafe fn register(&self, addr: *mut u8, len: usize, access: Access) -> Result<SimMr> {
        let addr = addr.expose_provenance();
        // SAFETY: the caller allows the device and its peers these rights to the range.
        let key = self.with_host(|host| unsafe {
            host.memory
                .register(&host.config, addr, len, access.granted())
        })?;
        self.counters().add(Count::Registrations, 1);
        Ok(SimMr {
            device: self.clone(),
            addr,
            len,
            key,
            _live: self.counters().track(Count::Mrs),
        })
    }

    fn create_channel(&self) -> Result<SimChannel> {
        Ok(SimChannel::new(self))
    }

    fn create_cq(&self, capacity: u32, channel: Option<&SimChannel>) -> Result<SimCq> {
        SimCq::new(self, capacity, channel)
    }

    fn create_srq(&self, depth: u32, max_sge: u32) -> Result<SimSrq> {
        SimSrq::new(self, depth, max_sge)
    }

    fn create_rc(&self, config: &RcConfig<'_, Self>) -> Result<SimRc> {
        SimQp::new(self, config, None)
    }

    fn create_ud(&self, config: &UdConfig<'_, Self>) -> Result<SimUd> {
        let (queues, qkey) = config.split();
        SimQp::new(self, &queues, Some(qkey))
    }

    fn create_ah(&self, to: &PortAddress) -> Result<SimAh> {
        let node = self.resolve(to)?;
        let live = self.counters().track(Count::Ahs);
        Ok(SimAh {
            device: self.clone(),
            node,
            alive: Arc::new(()),
            _live: live,
        })
    }

    fn poll_event(&self) -> Result<Option<Event>> {
        Ok(self.with_host(Host::next_event))
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.0.events.as_fd()
    }
}

/// A simulated memory region.
#[derive(Debug)]
pub struct SimMr {
    device: SimDevice,
    addr: usize,
    len: usize,
    key: LocalKey,
    _live: Tracked,
}

impl MemoryRegion for SimMr {
    fn addr(&self) -> u64 {
        self.addr as u64
    }

    fn size(&self) -> usize {
        self.len
    }

    fn local_key(&self) -> LocalKey {
        self.key
    }

    fn remote_key(&self) -> RemoteKey {
        memory::remote_key(self.key)
    }
}

impl Drop for SimMr {
    fn drop(&mut self) {
        self.device
            .with_host(|host| host.memory.deregister(self.key));
    }
}

/// A simulated address handle.
#[derive(Debug)]
pub struct SimAh {
    pub(super) device: SimDevice,
    pub(super) node: usize,
    /// Watched by the datagrams that use the handle.
    pub(super) alive: Arc<()>,
    _live: Tracked,
}
