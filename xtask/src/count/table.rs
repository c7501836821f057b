//! The table of counts, as it is printed and committed.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

/// By how many percent a count may exceed the recorded one.
const TOLERANCE: u64 = 5;

pub(super) struct Table(Vec<Row>);

struct Row {
    /// `language/mode/call`.
    name: String,
    /// The latest release's count, if it had this row.
    release: Option<u64>,
    today: u64,
}

impl Table {
    /// A table with this one's counts for the release, and `counts` for today.
    pub(super) fn with_counts<'a>(&self, counts: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let row = |(name, today): (&str, u64)| Row {
            name: name.into(),
            release: self.row(name).and_then(|row| row.release),
            today,
        };
        Self(counts.map(row).collect())
    }

    /// Fails if a count has risen too far above the recorded one, or only one table has its row.
    pub(super) fn check_against(&self, recorded: &Self) -> Result<()> {
        let mut faults = Vec::new();
        for Row { name, today, .. } in &self.0 {
            match recorded.row(name).map(|row| row.today) {
                None => faults.push(format!("{name} is not recorded")),
                Some(old) if today * 100 > old * (100 + TOLERANCE) => {
                    faults.push(format!("{name} rose from {old} to {today}"));
                }
                Some(_) => {}
            }
        }
        let lost = recorded
            .0
            .iter()
            .filter(|row| self.row(&row.name).is_none());
        faults.extend(lost.map(|row| format!("{} was not counted", row.name)));
        ensure!(
            faults.is_empty(),
            "the counts differ from the table:\n{}\n\
             `--profile ROW` shows where the instructions are, and `--update` accepts them.",
            faults.join("\n")
        );
        Ok(())
    }

    fn row(&self, name: &str) -> Option<&Row> {
        self.0.iter().find(|row| row.name == name)
    }

    /// The release's count for the same call and language with no threads, which is every mode's aim.
    fn aim(&self, name: &str) -> Option<u64> {
        let ((language, _), (_, call)) = (name.split_once('/')?, name.rsplit_once('/')?);
        self.row(&format!("{language}/single/{call}"))?.release
    }
}

impl FromStr for Table {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let row = |line: &str| {
            let mut fields = line.split_whitespace();
            Some(Row {
                name: fields.next()?.into(),
                release: fields.next()?.parse().ok(),
                today: fields.next()?.parse().ok()?,
            })
        };
        let rows = (text.lines().skip(1))
            .map(|line| row(line).with_context(|| format!("cannot read the row `{line}`")));
        rows.collect::<Result<_>>().map(Self)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:26} release   today   against the release's single",
            "row"
        )?;
        for Row {
            name,
            release,
            today,
        } in &self.0
        {
            let release = release.map_or("-".into(), |count| count.to_string());
            write!(f, "{name:26} {release:>7} {today:7}")?;
            if let Some(aim) = self.aim(name) {
                write!(f, " {:+7.1}%", (*today as f64 / aim as f64 - 1.0) * 100.0)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[test]
fn only_a_rise_of_over_five_percent_or_a_change_of_rows_fails() -> Result<()> {
    let recorded: Table = "heading\nc/single/send 100 200\n".parse()?;
    let with = |counts: &[_]| recorded.with_counts(counts.iter().copied());
    let passes = |counts: &[_]| with(counts).check_against(&recorded).is_ok();
    assert!(passes(&[("c/single/send", 50)]) && passes(&[("c/single/send", 210)]));
    assert!(!passes(&[("c/single/send", 211)]) && !passes(&[]));

    let more = with(&[("c/single/send", 200), ("c/threads/send", 110)]);
    assert!(more.check_against(&recorded).is_err());
    assert!(more.to_string().ends_with("-     110   +10.0%\n"));
    more.check_against(&more.to_string().parse()?)
}
