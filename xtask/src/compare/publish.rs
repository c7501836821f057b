//! Rewrites the generated parts of `docs/performance.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result};

use super::plan::Family;
use super::plot::plot;
use super::report::Report;
use super::score::Line;
use crate::paths;

/// A workload with fewer sizes has no plot.
const PLOTTED_SIZES: usize = 4;

pub(super) fn publish(report: &Report) -> Result<()> {
    let path = paths::source("docs/performance.md");
    let mut page = fs::read_to_string(&path)?;
    let tables = report
        .families()
        .map(|(family, lines)| format!("### {}\n\n{}", family.title(), report.table(lines)));
    let sections = [
        ("summary", report.summary()),
        ("losses", report.losses()),
        ("gaps", report.gaps()),
        ("rust", report.rust_beside_c()),
        ("plots", plots(report)?),
        ("tables", tables.collect::<Vec<_>>().join("\n")),
    ];
    for (name, text) in sections {
        let opening = format!("<!-- generated: {name} -->\n");
        let missing = || format!("{} has no part marked {opening}", path.display());
        let start = page.find(&opening).with_context(missing)? + opening.len();
        let length = page[start..].find("<!-- end -->").with_context(missing)?;
        let text = if text.is_empty() { "None.\n" } else { &text };
        page.replace_range(start..start + length, &format!("\n{text}\n"));
    }
    Ok(fs::write(path, page)?)
}

/// Writes the plots in place of the old ones, and returns the Markdown that shows them.
fn plots(report: &Report) -> Result<String> {
    let directory = paths::created(paths::source("docs/performance"))?;
    for entry in fs::read_dir(&directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|end| end == "svg") {
            fs::remove_file(path)?;
        }
    }
    let mut workloads = BTreeMap::<_, Vec<&Line>>::new();
    for line in &report.lines {
        let series = line.row.series();
        if line.row.ranks == 2 && series.family != Family::Matching {
            workloads.entry(series.name).or_default().push(line);
        }
    }
    let mut workloads: Vec<_> = workloads.into_iter().collect();
    workloads.sort_by_key(|(_, lines)| lines.iter().map(|line| line.row).min());
    let mut markdown = String::new();
    for (name, mut lines) in workloads {
        lines.sort_by_key(|line| line.row.size);
        let sizes: BTreeSet<_> = lines.iter().map(|line| line.row.size).collect();
        if sizes.len() >= PLOTTED_SIZES {
            fs::write(directory.join(format!("{name}.svg")), plot(name, &lines)?)?;
            markdown += &format!("![{name}: time against size](performance/{name}.svg)\n");
        }
    }
    Ok(markdown)
}
