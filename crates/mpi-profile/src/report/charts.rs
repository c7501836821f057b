//! The page's pictures.

use maud::{Markup, html};

use super::units::{bytes, count, percent, share, time};
use super::{ACTIVITIES, Findings, Times};
use crate::record::group_size;

const WIDTH: f64 = 880.0;
/// Room for the labels of an axis.
const MARGIN: f64 = 40.0;

impl Findings {
    /// How many ranks share a column, and how many columns there are.
    fn groups(&self) -> (u32, usize) {
        let each = group_size(self.report.size);
        (each, self.report.size.div_ceil(each) as usize)
    }

    fn group_name(&self, group: usize) -> String {
        let each = self.groups().0;
        let first = group as u32 * each;
        match each {
            1 => format!("rank {first}"),
            _ => format!(
                "ranks {first} to {}",
                (first + each).min(self.report.size) - 1
            ),
        }
    }

    /// The groups that get a label on an axis, each with its first rank.
    fn ticks(&self) -> impl Iterator<Item = (f64, u32)> {
        let (each, groups) = self.groups();
        (0..groups)
            .step_by(groups.div_ceil(16).max(1))
            .map(move |group| (group as f64 + 0.5, group as u32 * each))
    }

    /// A column of times for each rank, and under it the share of the waiting that it caused.
    pub(super) fn balance(&self) -> Markup {
        let (each, groups) = self.groups();
        let (mut times, mut caused) = (vec![Times::default(); groups], vec![0; groups]);
        for (rank, own) in self.times() {
            let group = (rank / each) as usize;
            (0..3).for_each(|activity| times[group][activity] += own[activity]);
            caused[group] += self.blame.by_rank.get(&rank).unwrap_or(&0);
        }
        let (step, worst) = (
            (WIDTH - MARGIN) / groups as f64,
            caused.iter().copied().max().unwrap_or(0),
        );
        let left = |group: usize| MARGIN + step * (group as f64 + 0.08);
        html! {
            svg viewBox={ "0 0 " (WIDTH) " 290" } role="img" aria-label="Each rank's time" {
                text x="34" y="12" class="end" { "100%" }
                text x="34" y="180" class="end" { "0" }
                text x=(MARGIN) y="222" { "Share of all waiting that each caused, up to " (percent(worst, self.blame.total)) }
                @for (place, rank) in self.ticks() { text x=(MARGIN + step * place) y="197" class="middle" { (rank) } }
                @for (group, own) in times.iter().enumerate() {
                    @let height = |nanos: &[u64]| 180.0 * share(nanos.iter().sum(), own.iter().sum());
                    @for (activity, name) in ACTIVITIES.iter().enumerate() {
                        rect class={ "a" (activity) } x=(left(group)) width=(step * 0.84)
                            y=(180.0 - height(&own[..=activity])) height=(height(&own[activity..=activity])) {
                            title { (self.group_name(group)) ": " (time(own[activity])) " " (name) }
                        }
                    }
                    @let height = 56.0 * share(caused[group], worst);
                    rect class="cause" x=(left(group)) width=(step * 0.84) y=(288.0 - height) height=(height) {
                        title { (self.group_name(group)) ": " (percent(caused[group], self.blame.total)) }
                    }
                }
                rect class="axis" x=(MARGIN) y="288" width=(WIDTH - MARGIN) height="1" {}
            }
        }
    }

    /// Senders down the side, and receivers along the top.
    pub(super) fn matrix(&self) -> Markup {
        let groups = self.groups().1 as f64;
        let side = (48.0 * groups).min(640.0);
        let (step, most) = (
            side / groups,
            self.report
                .matrix
                .values()
                .map(|cell| cell.bytes)
                .max()
                .unwrap_or(0),
        );
        html! {
            p { "Rows send and columns receive. The darkest cell is " (bytes(most)) ", and the scale is the square root." }
            svg viewBox={ "0 0 " (WIDTH) " " (side + 24.0) } role="img" aria-label="Bytes between ranks" {
                rect class="ground" x=(MARGIN) y="22" width=(side) height=(side) {}
                @for (place, rank) in self.ticks() {
                    text x=(MARGIN + step * place) y="14" class="middle" { (rank) }
                    text x="34" y=(26.0 + step * place) class="end" { (rank) }
                }
                @for (&(from, to), cell) in &self.report.matrix {
                    rect class="a0" x=(MARGIN + step * to as f64) y=(22.0 + step * from as f64) width=(step) height=(step)
                        opacity=(format!("{:.2}", 0.12 + 0.88 * share(cell.bytes, most).sqrt())) {
                        title {
                            (self.group_name(from)) " → " (self.group_name(to)) ": "
                            (bytes(cell.bytes)) " in " (count(cell.messages)) " messages"
                        }
                    }
                }
            }
        }
    }
}

/// A table's cell with `text`, over a bar for `part` of `whole`.
pub(super) fn bar(text: &str, part: u64, whole: u64) -> Markup {
    html! { td.bar style={ "--share:" (percent(part, whole)) } { (text) } }
}
