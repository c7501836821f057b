//! Nodes on a simulated fabric, each run only when a real event loop would wake it.
//!
//! So a missed wake-up, or a deadline that the pool does not announce, shows as a stall.

use std::time::Duration;

use qp_pool::Config;
use rdma_device::Device;
use rdma_device::sim::{Fabric, SimConfig, SimDevice};
use rustix::event::{Timespec, epoll};

use crate::node::{Node, Workload};

pub(crate) struct Cluster {
    pub(crate) fabric: Fabric,
    pub(crate) nodes: Vec<Node<SimDevice>>,
    /// Until when each node is computing, and so not polling. For ever if it is dead.
    pub(crate) away_until: Vec<Duration>,
    /// The least step of the clock, so that large clusters wake many nodes at a time.
    pub(crate) grain: Duration,
    /// When each node will wake by itself.
    alarms: Vec<Duration>,
    /// Reports a node once, and again only after it has been run.
    epoll: std::os::fd::OwnedFd,
    max_qps: u64,
}

impl Cluster {
    pub(crate) fn new(workload: Workload, config: &Config, device: &SimConfig) -> Self {
        let fabric = Fabric::new(workload.seed);
        let devices = (0..workload.nodes).map(|_| fabric.add_device_with(device));
        let config = Config {
            seed: Some(workload.seed),
            ..config.clone()
        };
        let nodes = Node::cluster(devices.collect(), &config, workload);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        for node in &nodes {
            let (source, data) = (
                node.pool.descriptor().unwrap(),
                epoll::EventData::new_u64(0),
            );
            epoll::add(&epoll, source, data, epoll::EventFlags::empty()).unwrap();
        }
        Self {
            away_until: vec![Duration::ZERO; nodes.len()],
            alarms: vec![Duration::ZERO; nodes.len()],
            grain: Duration::from_micros(3),
            fabric,
            nodes,
            epoll,
            max_qps: config.max_qps.into(),
        }
    }

    /// Runs until `done`, for at most `limit`; returns whether it got there.
    pub(crate) fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.fabric.now() + limit;
        // The caller may have given any node something to do.
        self.alarms.fill(Duration::ZERO);
        let mut ready = Vec::with_capacity(self.nodes.len());
        loop {
            let now = self.fabric.now();
            let spare = rustix::buffer::spare_capacity(&mut ready);
            epoll::wait(&self.epoll, spare, Some(&Timespec::default())).unwrap();
            for event in ready.drain(..) {
                self.alarms[event.data.u64() as usize] = Duration::ZERO;
            }
            for index in 0..self.nodes.len() {
                if self.wakes_at(index) <= now {
                    self.run_node(index);
                }
            }
            if done(self) || now >= end {
                return done(self);
            }
            let wakes = (0..self.nodes.len()).map(|index| self.wakes_at(index));
            let next = wakes.chain(self.fabric.next_event()).fold(end, Ord::min);
            self.fabric
                .advance(next.saturating_sub(now).max(self.grain));
        }
    }

    fn wakes_at(&self, index: usize) -> Duration {
        self.alarms[index].max(self.away_until[index])
    }

    fn run_node(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        loop {
            node.turn();
            let qps = node.device.counters().read().live.qps;
            assert!(
                qps <= self.max_qps + 1,
                "{qps} QPs, with the side channel's"
            );
            if node.pool.arm().unwrap() {
                break;
            }
        }
        let timeout = node.pool.timeout();
        self.alarms[index] = timeout.map_or(Duration::MAX, |timeout| self.fabric.now() + timeout);
        let data = epoll::EventData::new_u64(index as u64);
        let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::modify(&self.epoll, node.pool.descriptor().unwrap(), data, once).unwrap();
    }

    pub(crate) fn kill(&mut self, index: usize) {
        self.nodes[index].device.kill();
        self.away_until[index] = Duration::MAX;
    }

    fn is_dead(&self, index: u32) -> bool {
        self.away_until[index as usize] == Duration::MAX
    }

    fn living(&self) -> impl Iterator<Item = &Node<SimDevice>> {
        let nodes = self.nodes.iter().zip(0..);
        nodes.filter_map(|(node, index)| (!self.is_dead(index)).then_some(node))
    }

    /// Whether the living have sent and received all that was queued.
    pub(crate) fn is_quiet(&self) -> bool {
        self.living().all(Node::is_done)
            && (self.living()).all(|to| self.living().all(|from| to.has_all_from(from)))
    }

    /// Finishes the traffic and shuts down; checks that nothing was lost, repeated or leaked, and
    /// that only the dead were blamed, once.
    pub(crate) fn finish(mut self) -> Vec<qp_pool::Stats> {
        let limit = Duration::from_secs(600);
        let is_sent = |cluster: &Self| cluster.living().all(Node::is_done);
        assert!(self.run_until(limit, is_sent), "sending has stalled");
        self.nodes.iter_mut().for_each(|node| node.pool.shutdown());
        let is_over = |cluster: &Self| {
            cluster.living().all(|node| node.pool.is_shut_down()) && cluster.is_quiet()
        };
        let is_over = self.run_until(limit, is_over);
        for node in self.living() {
            for (index, error) in node.failures.iter().enumerate() {
                assert!(self.is_dead(error.peer.0), "{error}");
                assert!(
                    node.failures[..index]
                        .iter()
                        .all(|old| old.peer != error.peer)
                );
            }
        }
        assert!(is_over, "shutdown has stalled, or a message was lost");
        self.living().for_each(|node| node.audit(&self.nodes));
        assert_eq!(self.fabric.traffic().not_ready, 0, "a send found no buffer");

        let stats = self.nodes.iter().map(|node| node.pool.stats()).collect();
        let counters = self
            .nodes
            .drain(..)
            .map(|node| node.device.counters().clone());
        counters.for_each(|counters| assert_eq!(counters.read().live.total(), 0));
        assert_eq!(self.fabric.violations(), []);
        stats
    }
}
