//! The end of a job.

use std::io::Write;

use eager_rndv::Transport;

use super::request::engine_error;
use super::{Core, Runtime, stats};
use crate::Result;

impl Runtime {
    /// Waits for every rank, closes the transports, and reclaims whatever was
    /// leaked. Fails if a rank is lost, or with an error that no other call could
    /// return: a detached request's, or a mismatch in a finished collective.
    pub fn finalize(self) -> Result<()> {
        // Once all are here, every message that anyone wanted has been received.
        self.barrier()?;
        if self.with(|core| core.engine.transport().network().is_some()) {
            self.until(|core| Ok(core.engine.is_flushed()))?;
            self.until(|core| Ok(core.engine.transport_mut().poll_close().is_ready()))?;
            // Until all have closed, a peer may still need an answer from us.
            self.barrier()?;
        }

        let mut core = self.core.into_inner();
        while core.engine.progress() {}
        core.sweep_orphans();
        let slots: Vec<_> = core.comms.iter().map(|(slot, _)| slot as u32).collect();
        slots.into_iter().for_each(|slot| core.note_strays(slot));

        let mut lines: Vec<_> = core
            .ledger
            .iter()
            .flat_map(|ledger| ledger.report())
            .collect();
        let stats = self.settings.stats.then(|| stats::read(&core));
        let Core {
            engine,
            one_sided,
            me,
            launcher,
            unreported,
            ..
        } = core;
        drop((engine, one_sided));
        lines.extend(stats.into_iter().flat_map(|stats| stats()));
        let text: String = lines
            .iter()
            .map(|line| format!("tenon: rank {me}: {line}\n"))
            .collect();
        // In one write, so that ranks do not interleave. A closed stderr is no failure.
        let _ = std::io::stderr().write_all(text.as_bytes());

        launcher.finalize()?;
        unreported.map_or(Ok(()), Err)
    }

    /// The launcher's barrier, during which the transports are still driven.
    fn barrier(&self) -> Result<()> {
        self.with(|core| core.launcher.enter_barrier())?;
        self.until(|core| core.launcher.poll_barrier())
    }

    fn until(&self, mut done: impl FnMut(&mut Core) -> Result<bool>) -> Result<()> {
        self.sleep_until(|core| match done(core) {
            Ok(false) => core
                .engine
                .check(None)
                .err()
                .map(|lost| Err(engine_error(core.me, lost))),
            result => Some(result.map(drop)),
        })
    }
}
