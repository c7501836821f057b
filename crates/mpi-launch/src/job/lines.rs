//! Merging the ranks' output without tearing lines. It does no I/O.
//!
//! Whole lines pass at once. An unfinished line, such as a prompt, is shown after a short delay,
//! and its rank then has the floor: the others wait for the line to end.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::output::Writer;

/// How long an unfinished line is held back in the hope that it ends.
const HOLD: Duration = Duration::from_millis(50);
/// How long whole lines wait for the floor before the open line is broken with a newline.
const PATIENCE: Duration = Duration::from_secs(2);
/// A rank with this much waiting is not read from, and an unfinished line this long is shown.
const BACKLOG: usize = 1 << 20;
/// Buffered streams write multiples of this, cut anywhere. Prompts and progress bars do not.
const BLOCK: usize = 4096;

#[derive(Default)]
pub(super) struct Merger {
    sources: Vec<Source>,
    /// The rank whose line is unfinished in the output.
    floor: Option<usize>,
    /// Since when another rank has wanted the floor.
    contested: Option<Instant>,
    output: Vec<u8>,
}

#[derive(Default)]
struct Source {
    /// The pattern with which its lines start.
    label: Option<(OsString, Writer)>,
    waiting: Vec<u8>,
    /// How much of `waiting` is whole lines.
    whole: usize,
    /// When the unfinished line after them is to be shown anyway.
    due: Option<Instant>,
    closed: bool,
}

impl Source {
    /// How many bytes are ready to be shown.
    fn ready(&self, now: Instant) -> usize {
        let is_due =
            self.closed || self.waiting.len() >= BACKLOG || self.due.is_some_and(|due| due <= now);
        if self.whole == 0 && is_due {
            self.waiting.len()
        } else {
            self.whole
        }
    }
}

impl Merger {
    /// Adds a rank, or the merged output of many. Sources are numbered as they come.
    pub(super) fn add_source(&mut self, label: Option<(OsString, Writer)>) {
        self.sources.push(Source {
            label,
            ..Source::default()
        });
    }

    pub(super) fn has_room(&self, rank: usize) -> bool {
        self.sources[rank].waiting.len() < BACKLOG
    }

    pub(super) fn is_mid_line(&self) -> bool {
        self.floor.is_some()
    }

    /// Takes bytes from `rank`. An empty slice means the end of its output.
    pub(super) fn handle_input(&mut self, rank: usize, bytes: &[u8], now: Instant) {
        let source = &mut self.sources[rank];
        if let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') {
            source.whole = source.waiting.len() + last + 1;
            source.due = None;
        }
        source.waiting.extend_from_slice(bytes);
        let is_prompt = !bytes.ends_with(b"\n") && !bytes.len().is_multiple_of(BLOCK);
        source.due = is_prompt.then(|| source.due.unwrap_or(now + HOLD));
        source.closed = bytes.is_empty();
    }

    /// What to write now.
    pub(super) fn poll_output(&mut self, now: Instant) -> &[u8] {
        self.output.clear();
        let mut first = 0;
        if let Some(rank) = self.floor {
            let waiting = &self.sources[rank].waiting;
            let line = waiting
                .split_inclusive(|&byte| byte == b'\n')
                .next()
                .unwrap_or_default();
            self.show(rank, line.len());
            first = rank + 1;
        }
        // Taking turns, so that a rank with endless long lines does not starve the others.
        for rank in (first..self.sources.len()).chain(0..first) {
            while let length @ 1.. = self.sources[rank].ready(now)
                && self.take_floor(rank, now)
            {
                self.show(rank, length);
            }
        }
        &self.output
    }

    /// When `poll_output` may have more to give without new input.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let due = self.sources.iter().filter_map(|source| source.due);
        self.contested
            .map(|since| since + PATIENCE)
            .or_else(|| due.min())
    }

    fn take_floor(&mut self, rank: usize, now: Instant) -> bool {
        if let Some(holder) = self.floor.filter(|&holder| holder != rank) {
            if !self.sources[holder].closed && now < *self.contested.get_or_insert(now) + PATIENCE {
                return false;
            }
            self.output.push(b'\n');
            (self.floor, self.contested) = (None, None);
        }
        true
    }

    fn show(&mut self, rank: usize, length: usize) {
        let source = &mut self.sources[rank];
        for line in source.waiting[..length].split_inclusive(|&byte| byte == b'\n') {
            if let (Some((pattern, writer)), None) = (&source.label, self.floor) {
                writer.expand(pattern, &mut self.output);
            }
            self.output.extend_from_slice(line);
            self.floor = (!line.ends_with(b"\n")).then_some(rank);
            // A long line that is still streaming keeps the floor.
            self.contested = self
                .floor
                .and(self.contested)
                .filter(|_| line.len() < BLOCK);
        }
        source.waiting.drain(..length);
        source.whole = source.whole.saturating_sub(length);
        source.due = source.due.filter(|_| !source.waiting.is_empty());
    }
}
