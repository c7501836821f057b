//! The report as one page that needs no script and no other file. The template escapes all text.

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::bar;
use super::units::{bytes, count, percent, time};
use super::{ACTIVITIES, Findings};

/// The most rows of a table.
const ROWS: usize = 20;

impl Findings {
    /// The page, which names the file of the `timeline`.
    pub fn page(&self, timeline: &str) -> String {
        let totals = self.totals();
        let whole: u64 = totals.iter().sum();
        let ranks = || self.report.ranks.values();
        let shortest = ranks()
            .map(|rank| rank.timeline.shortest)
            .max()
            .unwrap_or(0);
        let period = ranks().map(|rank| rank.samples.period()).max().unwrap_or(0);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Profile of " (self.headline()) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "Profile of " (self.headline()) }
                    p.verdict { (self.verdict().join(" ")) }
                    div.stack { @for (index, part) in totals.iter().enumerate() {
                        div class={ "a" (index) } style={ "width:" (percent(*part, whole)) } {}
                    } }
                    p { @for (index, name) in ACTIVITIES.iter().enumerate() {
                        span.key { i class={ "a" (index) } {} (name) " " b { (percent(totals[index], whole)) } }
                    } }
                    h2 { "Balance between ranks" }
                    (self.balance())
                    h2 { "What the ranks waited for" }
                    (self.causes())
                    h2 { "Call sites" }
                    p { "Shares of all the ranks' time, from a sample every " (time(period)) "." }
                    (self.sites(whole))
                    h2 { "Functions" }
                    (self.functions(whole))
                    h2 { "Message sizes" }
                    p { "Messages that collectives and windows send count too." }
                    (self.sizes())
                    h2 { "Who talks to whom" }
                    (self.matrix())
                    h2 { "Timeline" }
                    p {
                        "Open " code { (timeline) } ", which is beside this page, in "
                        a href="https://ui.perfetto.dev" { "Perfetto" } ". It has every call"
                        @if shortest > 0 { " that took " (time(shortest)) " or longer" } "."
                    }
                }
            }
        };
        page.into_string()
    }

    fn causes(&self) -> Markup {
        let blame = &self.blame;
        html! { table {
            tr { th { "Of all waiting" } th.text { "For" } th.text { "Which was" } }
            @for &(cause, samples) in blame.causes.iter().take(ROWS / 2).filter(|it| 200 * it.1 >= blame.total) { tr {
                (bar(&percent(samples, blame.total), samples, blame.total))
                td.text { "rank " (cause.rank) " on " (self.report.ranks[&cause.rank].host) }
                td.text { (self.describe(cause)) }
            } }
        } }
    }

    fn sites(&self, whole: u64) -> Markup {
        let mut sites = Vec::from_iter(&self.report.sites.entries);
        sites.sort_by_key(|(_, time)| Reverse(time.before + time.moving + time.waiting));
        html! { table {
            tr { th.text { "Call" } th { "Computing before it" } th { "Moving data" } th { "Waiting" } }
            @for (site, time) in sites.iter().take(ROWS) { tr {
                td.text { b { (site.function) } @for frame in &site.frames { br; code { (frame) } } }
                @for part in [time.before, time.moving, time.waiting] { (bar(&percent(part, whole), part, whole)) }
            } }
        } }
    }

    fn functions(&self, whole: u64) -> Markup {
        let mut functions = Vec::from_iter(&self.report.functions.entries);
        functions.sort_by_key(|(_, cost)| Reverse(cost.time));
        html! { table {
            tr { th.text { "Function" } th { "Of all time" } th { "Calls" } th { "Each" } th { "Of that, waiting" } th { "Sent" } }
            @for (name, cost) in functions.iter().take(ROWS) { tr {
                td.text { (name) }
                (bar(&percent(cost.time, whole), cost.time, whole))
                td { (count(cost.calls)) }
                td { (time(cost.time / cost.calls.max(1))) }
                td { (percent(cost.waiting, cost.time)) }
                td { (bytes(cost.bytes)) }
            } }
        } }
    }

    fn sizes(&self) -> Markup {
        let sizes = &self.report.sizes;
        let (messages, all) = sizes
            .values()
            .fold((0, 0), |sum, it| (sum.0 + it.messages, sum.1 + it.bytes));
        html! { table {
            tr { th.text { "Size" } th { "Messages" } th { "Bytes" } }
            @for (&bits, cell) in sizes { tr {
                td.text { @match bits {
                    1..64 => { (bytes(1 << (bits - 1))) " to under " (bytes(1 << bits)) }
                    _ => "empty",
                } }
                (bar(&count(cell.messages), cell.messages, messages))
                (bar(&bytes(cell.bytes), cell.bytes, all))
            } }
        } }
    }
}
