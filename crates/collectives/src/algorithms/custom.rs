//! Algorithms that users supply.

use std::sync::Arc;

use super::{Algorithm, Family, Job, verify};
use crate::{Builder, Candidate, InvalidCall, Work};

/// A user's own algorithm for one family of collectives. Add it to a
/// [`Selection`](crate::Selection).
///
/// It runs on a whole group without sides. Its schedule is checked before it runs, so a mistake
/// gives [`InvalidCall::Schedule`] and cannot touch memory outside the call. The order in which it
/// reduces is its own, and so is the rounding of its results.
///
/// ```
/// use collectives::{Builder, CustomAlgorithm, Executor, Family, Job, LogGp, Selection};
///
/// /// Passes the data from each rank to the next.
/// struct Chain;
///
/// impl CustomAlgorithm for Chain {
///     fn name(&self) -> &str {
///         "chain"
///     }
///
///     fn family(&self) -> Family {
///         Family::Broadcast
///     }
///
///     fn build(&self, steps: &mut Builder<'_>, job: &Job<'_>) {
///         if steps.me() != job.root {
///             steps.receive(steps.before(1), job.output);
///             steps.wait();
///         }
///         if steps.after(1) != job.root {
///             steps.send(steps.after(1), job.output);
///         }
///     }
/// }
///
/// let selection = Selection::new(LogGp::default()).with(Chain).tuned("broadcast:chain")?;
/// let executor = Executor::<u32, u32>::new(selection);
/// # Ok::<(), collectives::TuningError>(())
/// ```
pub trait CustomAlgorithm: Send + Sync {
    /// What [`Selection::tuned`](crate::Selection::tuned) calls it.
    fn name(&self) -> &str;

    /// The collectives that it carries out.
    fn family(&self) -> Family;

    /// Writes this rank's steps, for a group of at least two. They are cached, so they must depend
    /// on the arguments alone.
    fn build(&self, steps: &mut Builder<'_>, job: &Job<'_>);

    /// Whether it can carry out this call. Every rank must give the same answer.
    fn supports(&self, _steps: &Builder<'_>, _job: &Job<'_>) -> bool {
        true
    }

    /// What it does along its critical path, for the cost model. By default that is endless, so
    /// that it runs only where it is asked for by name.
    fn work(&self, _ranks: usize, _bytes: usize) -> Work {
        Work {
            rounds: f64::INFINITY,
            ..Work::default()
        }
    }
}

impl<A: CustomAlgorithm + ?Sized> CustomAlgorithm for Arc<A> {
    fn name(&self) -> &str {
        (**self).name()
    }

    fn family(&self) -> Family {
        (**self).family()
    }

    fn build(&self, steps: &mut Builder<'_>, job: &Job<'_>) {
        (**self).build(steps, job);
    }

    fn supports(&self, steps: &Builder<'_>, job: &Job<'_>) -> bool {
        (**self).supports(steps, job)
    }

    fn work(&self, ranks: usize, bytes: usize) -> Work {
        (**self).work(ranks, bytes)
    }
}

/// Writes the steps of the cheapest custom algorithm, if one is cheaper than every built-in one.
pub(crate) fn solve(
    b: &mut Builder<'_>,
    family: Family,
    job: &Job<'_>,
) -> Result<Option<Algorithm>, InvalidCall> {
    let (model, ranks) = (b.model, b.size());
    let offered = (0..=u16::MAX)
        .map(Algorithm::Custom)
        .zip(model.custom_algorithms())
        .filter(|(_, custom)| ranks > 1 && custom.family() == family && custom.supports(b, job));
    let priced = offered.map(|(algorithm, custom)| {
        let candidate = Candidate {
            family,
            algorithm,
            ranks,
            bytes: job.bytes,
            spans_hosts: b.team.spans_hosts,
            work: custom.work(ranks, job.bytes),
            busy_ranks: ranks as f64,
        };
        (model.cost(&candidate), algorithm, custom)
    });
    let Some((_, algorithm, custom)) = priced
        .filter(|(cost, ..)| *cost < super::cheapest(b, family, job.bytes).0)
        .min_by(|a, b| a.0.total_cmp(&b.0))
    else {
        return Ok(None);
    };
    b.signature = b.signature.by(algorithm);
    custom.build(b, job);
    b.wait();
    match verify::check(b, family, job) {
        Ok(()) => Ok(Some(algorithm)),
        Err((step, mistake)) => Err(InvalidCall::Schedule(
            format!("the algorithm `{}` {mistake}: {step:?}", custom.name()).into(),
        )),
    }
}
