//! Explaining a job that makes no progress.

use std::fmt::Write;

/// What one rank is doing.
pub(super) struct Activity<'a> {
    /// Completes a sentence whose subject is the rank.
    pub(super) text: &'a str,
    /// The ranks that it waits for.
    pub(super) awaited: &'a [u32],
}

/// A line for each rank, and one for a cycle of waits.
pub(super) fn report<'a>(ranks: &[Activity<'_>], host: impl Fn(u32) -> &'a str) -> String {
    let mut text = String::from("What each rank is doing:\n");
    for (rank, activity) in (0..).zip(ranks) {
        let _ = writeln!(text, "  rank {rank} on {} {}", host(rank), activity.text);
    }
    if let Some(cycle) = find_cycle(ranks) {
        let steps: Vec<_> = cycle
            .iter()
            .chain(&cycle[..1])
            .map(|rank| format!("rank {rank}"))
            .collect();
        let _ = writeln!(text, "  A cycle of waits: {}", steps.join(" → "));
    }
    text
}

/// A depth-first search that keeps its own stack, since a chain may be as long as the job.
fn find_cycle(ranks: &[Activity<'_>]) -> Option<Vec<usize>> {
    let mut unexplored: Vec<_> = ranks.iter().map(|rank| rank.awaited.iter()).collect();
    let mut on_path = vec![false; ranks.len()];
    for start in 0..ranks.len() {
        let mut path = vec![start];
        while let Some(&rank) = path.last() {
            on_path[rank] = true;
            match unexplored[rank].next().map(|&next| next as usize) {
                Some(next) if on_path[next] => {
                    return Some(path.into_iter().skip_while(|&rank| rank != next).collect());
                }
                Some(next) => path.push(next),
                None => {
                    on_path[rank] = false;
                    path.pop();
                }
            }
        }
    }
    None
}
