//! Merging the ranks' output without tearing lines. No I/O and no clock.
//!
//! Whole lines pass at once. An unfinished line, such as a prompt, is shown after a short delay,
//! and its rank then has the floor: the others wait for the line to end.

use std::time::{Duration, Instant};

/// How long an unfinished line is held back in the hope that it ends.
const HOLD: Duration = Duration::from_millis(50);
/// How long whole lines wait for the floor before the open line is broken with a newline.
const PATIENCE: Duration = Duration::from_secs(2);
/// A rank with this much waiting is not read from, and an unfinished line this long is shown.
const BACKLOG: usize = 64 * 1024;

pub(super) struct Merger {
    sources: Vec<Source>,
    label: bool,
    /// The rank whose line is unfinished in the output.
    floor: Option<usize>,
    /// Since when another rank has wanted the floor.
    contested: Option<Instant>,
    output: Vec<u8>,
}

#[derive(Default)]
struct Source {
    waiting: Vec<u8>,
    /// When `waiting` is to be shown, even if it ends in an unfinished line.
    due: Option<Instant>,
    closed: bool,
}

impl Source {
    /// How many bytes are ready to be shown.
    fn ready(&self, now: Instant) -> usize {
        match self.waiting.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if self.closed || self.waiting.len() >= BACKLOG || self.due <= Some(now) => {
                self.waiting.len()
            }
            None => 0,
        }
    }
}

impl Merger {
    pub(super) fn new(ranks: usize, label: bool) -> Self {
        let sources = (0..ranks).map(|_| Source::default()).collect();
        Self {
            sources,
            label,
            floor: None,
            contested: None,
            output: Vec::new(),
        }
    }

    pub(super) fn has_room(&self, rank: usize) -> bool {
        self.sources[rank].waiting.len() < BACKLOG
    }

    /// Takes bytes from `rank`. An empty slice means the end of its output.
    pub(super) fn handle_input(&mut self, rank: usize, bytes: &[u8], now: Instant) {
        let source = &mut self.sources[rank];
        source.waiting.extend_from_slice(bytes);
        source.due.get_or_insert(now + HOLD);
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
            self.show(rank, line.len(), now);
            first = rank + 1;
        }
        // Taking turns, so that a rank with endless long lines does not starve the others.
        for rank in (first..self.sources.len()).chain(0..first) {
            while let length @ 1.. = self.sources[rank].ready(now)
                && self.take_floor(rank, now)
            {
                self.show(rank, length, now);
            }
        }
        &self.output
    }

    /// When `poll_output` may have more to give without new input.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let held = self
            .sources
            .iter()
            .filter(|source| !source.waiting.is_empty());
        self.contested
            .map(|since| since + PATIENCE)
            .or_else(|| held.filter_map(|source| source.due).min())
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

    fn show(&mut self, rank: usize, length: usize, now: Instant) {
        let source = &mut self.sources[rank];
        for line in source.waiting[..length].split_inclusive(|&byte| byte == b'\n') {
            if self.label && self.floor.is_none() {
                self.output
                    .extend_from_slice(format!("[{rank}] ").as_bytes());
            }
            self.output.extend_from_slice(line);
            self.floor = (!line.ends_with(b"\n")).then_some(rank);
            self.contested = self.floor.and(self.contested);
        }
        source.waiting.drain(..length);
        source.due = (!source.waiting.is_empty()).then(|| now + HOLD);
    }
}
