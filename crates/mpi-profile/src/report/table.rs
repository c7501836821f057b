//! The few lines that are printed when a job ends.

use std::fmt;

use super::blame::Cause;
use super::units::{percent, share, time};
use super::{ACTIVITIES, Findings};

/// Less waiting than this share of the job's time needs no explanation.
const LITTLE: f64 = 0.02;

impl Findings {
    pub(super) fn headline(&self) -> String {
        let (heard, size) = (self.report.ranks.len(), self.report.size as usize);
        let some = if heard < size {
            format!("{heard} of ")
        } else {
            String::new()
        };
        format!(
            "{some}{size} rank{} for {}",
            if size == 1 { "" } else { "s" },
            time(self.end - self.start)
        )
    }

    /// Sentences that say who the ranks waited for.
    pub(super) fn verdict(&self) -> Vec<String> {
        let (blame, totals) = (&self.blame, self.totals());
        if share(totals[2], totals.iter().sum()) < LITTLE {
            return vec!["The ranks hardly waited for each other.".into()];
        }
        let mut sentences = Vec::new();
        if let Some((&rank, &count)) = blame.by_rank.iter().max_by_key(|(_, count)| **count) {
            let (host, part) = (&self.report.ranks[&rank].host, percent(count, blame.total));
            sentences.push(format!(
                "The others waited most for rank {rank} on {host}: {part} of all waiting."
            ));
            let causes = blame.causes.iter().filter(|(cause, _)| cause.rank == rank);
            sentences.extend(
                causes
                    .take(1)
                    .map(|&(cause, _)| format!("It was mostly {}.", self.describe(cause))),
            );
        }
        let unexplained = blame.total - blame.by_rank.values().sum::<u64>();
        if share(unexplained, blame.total) > 0.25 {
            let part = percent(unexplained, blame.total);
            sentences.push(format!(
                "{part} of the waiting was for no late rank, but for messages on their way."
            ));
        }
        sentences
    }

    pub(super) fn describe(&self, cause: Cause) -> String {
        let site = cause.site.map(|site| self.site(site));
        let function = site.map_or("a call", |site| &site.function);
        let caller = site
            .and_then(|site| site.frames.first())
            .map(|frame| format!(" in {frame}"));
        let doing = if cause.is_computing {
            "computing before"
        } else {
            "moving data for"
        };
        format!("{doing} {function}{}", caller.unwrap_or_default())
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = self.totals();
        writeln!(
            f,
            "{}\n  {:11} {:>6}  {:24}most",
            self.headline(),
            "",
            "share",
            "least"
        )?;
        for (activity, name) in ACTIVITIES.iter().enumerate() {
            let each = self.times().map(|(rank, times)| (times[activity], rank));
            let [least, most] = [each.clone().min(), each.max()].map(|end| {
                end.map_or(String::new(), |(nanos, rank)| {
                    format!("{} (rank {rank})", time(nanos))
                })
            });
            writeln!(
                f,
                "  {name:11} {:>6}  {least:24}{most}",
                percent(totals[activity], totals.iter().sum())
            )?;
        }
        self.verdict()
            .iter()
            .try_for_each(|sentence| writeln!(f, "  {sentence}"))
    }
}
