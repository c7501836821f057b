//! The timeline, in the Trace Event format that Perfetto reads.

use std::io::{self, Write};

use super::Findings;

/// A JSON string. `serde_json` would add comparisons to the integers, and break type inference in users' programs.
fn quoted(text: &str) -> String {
    let escape = |c| match c {
        ..' ' | '"' | '\\' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

impl Findings {
    /// Writes a track for each rank, with its calls. The gaps between them are computing.
    pub fn write_timeline(&self, mut file: impl Write) -> io::Result<()> {
        let micros = |nanos: u64| nanos as f64 / 1000.0;
        let functions = Vec::from_iter(
            self.report
                .functions
                .entries
                .iter()
                .map(|(name, _)| quoted(name)),
        );
        let job = quoted(&self.headline());
        writeln!(
            file,
            r#"[{{"ph":"M","name":"process_name","pid":1,"args":{{"name":{job}}}}}"#
        )?;
        for (number, rank) in &self.report.ranks {
            // Calls of several threads may overlap, and those of one track must not.
            let mut ends = Vec::new();
            let mut spans = rank.timeline.spans.clone();
            spans.sort_by_key(|span| span.start);
            for span in spans {
                let lane = ends
                    .iter()
                    .position(|&end| end <= span.start)
                    .unwrap_or(ends.len());
                let track = 2 + u64::from(*number) + lane as u64 * u64::from(self.report.size);
                if lane == ends.len() {
                    ends.push(0);
                    let name = quoted(&format!("rank {number} on {}", rank.host));
                    writeln!(
                        file,
                        r#",{{"ph":"M","name":"thread_name","pid":1,"tid":{track},"args":{{"name":{name}}}}}"#
                    )?;
                }
                ends[lane] = span.start + span.length;
                let name = &functions[usize::from(span.function)];
                let [start, length, waiting] = [
                    span.start.saturating_sub(self.start),
                    span.length,
                    span.waiting,
                ]
                .map(micros);
                write!(
                    file,
                    r#",{{"ph":"X","pid":1,"tid":{track},"name":{name},"ts":{start},"dur":{length},"#
                )?;
                writeln!(file, r#""args":{{"waiting_us":{waiting}}}}}"#)?;
            }
        }
        writeln!(file, "]")?;
        file.flush()
    }
}
