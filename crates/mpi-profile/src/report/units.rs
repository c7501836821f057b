//! Numbers for people.

use crate::Nanos;

/// Three digits of `value`, in the largest of the `units` that leaves a whole part.
fn scaled(value: u64, base: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (value as f64, 0);
    while value >= base && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    let decimals = if value.fract() == 0.0 {
        0
    } else {
        usize::from(value < 100.0) + usize::from(value < 10.0)
    };
    format!("{value:.decimals$} {}", units[unit])
        .trim_end()
        .into()
}

pub(super) fn time(nanos: Nanos) -> String {
    scaled(nanos, 1000.0, &["ns", "µs", "ms", "s"])
}

pub(super) fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub(super) fn count(count: u64) -> String {
    scaled(count, 1000.0, &["", "k", "M", "G"])
}

pub(super) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * share(part, whole))
}
