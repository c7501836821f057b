//! `PMI_process_mapping`, which says on which host each rank runs.

pub(super) const KEY: &str = "PMI_process_mapping";

/// Describes each rank's host, in blocks of consecutive hosts that take as many ranks each.
pub(super) fn format(hosts: &[usize]) -> String {
    let runs: Vec<_> = hosts
        .chunk_by(|a, b| a == b)
        .map(|run| (run[0], run.len()))
        .collect();
    let blocks = runs.chunk_by(|a, b| (a.0 + 1, a.1) == *b);
    let blocks: String = blocks
        .map(|block| format!(",({},{},{})", block[0].0, block.len(), block[0].1))
        .collect();
    format!("(vector{blocks})")
}

/// Expands `(vector,(first host, hosts, ranks per host),…)`, which repeats until every rank is placed.
pub(super) fn parse(text: &str, size: usize) -> Option<Vec<u32>> {
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let blocks = blocks.split("),(").map(|block| {
        let numbers: Result<Vec<u32>, _> = block.split(',').map(str::parse).collect();
        let [first, hosts, ranks] = numbers.ok()?.try_into().ok()?;
        (hosts > 0 && ranks > 0).then_some((first..first.checked_add(hosts)?, ranks as usize))
    });
    let blocks: Vec<_> = blocks.collect::<Option<_>>()?;
    let hosts = blocks
        .into_iter()
        .cycle()
        .flat_map(|(hosts, ranks)| hosts.flat_map(move |host| std::iter::repeat_n(host, ranks)));
    Some(hosts.take(size).collect())
}
