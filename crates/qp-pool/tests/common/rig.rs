//! A few pools on any device, driven by hand, with a log of what each has reported.

use std::time::Duration;

use qp_pool::{Config, Event, Op, OpError, Peer, PeerError, Pool, SendError};
use rdma_device::Device;

/// Where a test runs.
pub(crate) trait Lab {
    type Device: Device;
    fn device(&self) -> Self::Device;
    /// Lets some time pass.
    fn pause(&self);
}

pub(crate) struct Member<D: Device> {
    pub(crate) pool: Pool<D>,
    pub(crate) device: D,
    /// Whether it is computing, and so not polling.
    pub(crate) away: bool,
    pub(crate) messages: Vec<(u32, Vec<u8>)>,
    pub(crate) completions: Vec<(u64, Result<u64, OpError>)>,
    pub(crate) failures: Vec<PeerError>,
}

pub(crate) struct Rig<'a, L: Lab> {
    lab: &'a L,
    pub(crate) members: Vec<Member<L::Device>>,
}

impl<'a, L: Lab> Rig<'a, L> {
    pub(crate) fn new(lab: &'a L, size: usize, config: &Config) -> Self {
        Self::on(lab, (0..size).map(|_| (lab.device(), config)))
    }

    pub(crate) fn on<'c>(
        lab: &'a L,
        parts: impl IntoIterator<Item = (L::Device, &'c Config)>,
    ) -> Self {
        let member = |((device, config), id)| Member {
            pool: Pool::new(&device, Peer(id), config).unwrap(),
            device,
            away: false,
            messages: Vec::new(),
            completions: Vec::new(),
            failures: Vec::new(),
        };
        let mut members: Vec<_> = parts.into_iter().zip(0..).map(member).collect();
        for id in 0..members.len() {
            let address = members[id].pool.address();
            for member in &mut members {
                member.pool.add_peer(Peer(id as u32), address);
            }
        }
        Self { lab, members }
    }

    pub(crate) fn now(&self) -> Duration {
        self.members[0].device.now()
    }

    /// Polls until `done`, which may also act.
    #[track_caller]
    pub(crate) fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let start = self.now();
        while !done(self) {
            assert!(self.now() - start < Duration::from_secs(7200), "stalled");
            let mut progress = false;
            for member in self.members.iter_mut().filter(|member| !member.away) {
                let sink = |event: Event<'_>| match event {
                    Event::Message { peer, bytes } => member.messages.push((peer.0, bytes.into())),
                    Event::Completed { token, result, .. } => {
                        member.completions.push((token, result))
                    }
                    Event::Failed(error) => member.failures.push(error),
                };
                progress |= member.pool.poll(sink).unwrap() || !member.pool.arm().unwrap();
            }
            if !progress {
                self.lab.pause();
            }
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        self.until(|rig| rig.now() >= end);
    }

    pub(crate) fn try_send(&mut self, from: usize, to: u32, bytes: &[u8]) -> Result<(), SendError> {
        let fill = |buffer: &mut [u8]| buffer.copy_from_slice(bytes);
        self.members[from]
            .pool
            .try_send(Peer(to), bytes.len(), fill)
    }

    /// Polls until the message is accepted.
    #[track_caller]
    pub(crate) fn send(&mut self, from: usize, to: u32, bytes: &[u8]) {
        self.until(|rig| accepted(rig.try_send(from, to, bytes)));
    }

    /// Polls until the message has arrived.
    #[track_caller]
    pub(crate) fn deliver(&mut self, from: usize, to: u32, bytes: &[u8]) {
        self.send(from, to, bytes);
        let expected = (from as u32, bytes.to_vec());
        self.until(|rig| rig.members[to as usize].messages.last() == Some(&expected));
    }

    /// Polls until the operation is accepted.
    ///
    /// # Safety
    ///
    /// As for [`Pool::try_post`].
    pub(crate) unsafe fn post(&mut self, from: usize, to: u32, op: Op, token: u64) {
        self.until(|rig| {
            // SAFETY: by the caller.
            accepted(unsafe { rig.members[from].pool.try_post(Peer(to), op, token) })
        });
    }

    /// Polls until a member has reported this many operations, and takes them.
    pub(crate) fn completions(
        &mut self,
        of: usize,
        count: usize,
    ) -> Vec<(u64, Result<u64, OpError>)> {
        self.until(|rig| rig.members[of].completions.len() >= count);
        std::mem::take(&mut self.members[of].completions)
    }

    /// Polls until a member reports a failure, and for long enough to see that it is the only one.
    pub(crate) fn failure(&mut self, of: usize) -> PeerError {
        self.until(|rig| !rig.members[of].failures.is_empty());
        self.run_for(Duration::from_secs(1));
        let [error] = std::mem::take(&mut self.members[of].failures)
            .try_into()
            .unwrap();
        error
    }

    /// Shuts all down, and checks that nothing unexpected failed and that nothing is left.
    pub(crate) fn finish(mut self) {
        self.members
            .iter_mut()
            .for_each(|member| member.pool.shutdown());
        self.until(|rig| {
            (rig.members.iter()).all(|member| member.away || member.pool.is_shut_down())
        });
        for member in self.members.into_iter().filter(|member| !member.away) {
            assert_eq!(member.failures, []);
            assert_eq!(member.pool.counters().send_buffers_held, 0);
            drop(member.pool);
            let live = member.device.counters().read().live;
            assert_eq!(
                [live.qps, live.cqs, live.srqs, live.ahs, live.channels],
                [0; 5]
            );
        }
    }
}

#[track_caller]
fn accepted(result: Result<(), SendError>) -> bool {
    assert!(
        matches!(result, Ok(()) | Err(SendError::Busy)),
        "{result:?}"
    );
    result.is_ok()
}
