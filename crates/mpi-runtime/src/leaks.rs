//! Who made what, for `TENON_LEAKS=report`.

use std::backtrace::Backtrace;
use std::collections::HashMap;
use std::panic::Location;

use super::request::Kind;
use super::{Core, Language, Runtime};

/// Something that its maker should free or wait for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Comm(u32),
    /// By the slot of its communicator.
    Window(u32),
    Request(Kind),
}

pub(crate) struct Ledger {
    language: Language,
    made: u64,
    /// When each live item was made, and where.
    live: HashMap<Item, (u64, Origin)>,
}

enum Origin {
    Line(&'static Location<'static>),
    Stack(Backtrace),
}

impl Ledger {
    pub(crate) fn new(language: Language) -> Self {
        Self {
            language,
            made: 0,
            live: HashMap::new(),
        }
    }

    /// A line for each leak, oldest first.
    pub(crate) fn report(&self) -> impl Iterator<Item = String> {
        let mut leaks: Vec<_> = self.live.iter().collect();
        leaks.sort_by_key(|(_, (when, _))| when);
        leaks.into_iter().map(|(item, (_, origin))| {
            let what = match item {
                Item::Comm(_) => "a communicator",
                Item::Window(_) => "a window",
                Item::Request(Kind::Access(_)) => "a one-sided request",
                Item::Request(Kind::Send(_)) => "a send request",
                Item::Request(Kind::Recv(_)) => "a receive request",
                Item::Request(Kind::Collective(_)) => "a collective request",
            };
            match origin {
                Origin::Line(line) => format!("leaked {what} made at {line}"),
                Origin::Stack(stack) => {
                    format!("leaked {what} made at\n{}", stack.to_string().trim_end())
                }
            }
        })
    }
}

impl Runtime {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn note(&self, item: Item) {
        if self.settings.report_leaks {
            self.record(item, Location::caller());
        }
    }

    #[cold]
    fn record(&self, item: Item, line: &'static Location<'static>) {
        self.with(|core| {
            let ledger = core.ledger.as_mut().expect("leaks are reported");
            let origin = match ledger.language {
                Language::Rust => Origin::Line(line),
                Language::Foreign => Origin::Stack(Backtrace::force_capture()),
            };
            ledger.made += 1;
            ledger.live.insert(item, (ledger.made, origin));
        });
    }
}

impl Core {
    #[inline(always)]
    pub(crate) fn forget(&mut self, item: Item) {
        #[cold]
        fn strike(ledger: &mut Ledger, item: Item) {
            ledger.live.remove(&item);
        }
        if let Some(ledger) = &mut self.ledger {
            strike(ledger, item);
        }
    }
}
