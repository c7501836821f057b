//! Runs a script of bytes against a cache, checking every lease and the books. The fuzzer shares it.

use std::sync::atomic::Ordering::SeqCst;

use regcache::{Access, Config, Error};

use crate::changes::Change;
use crate::harness::{cache_with, try_lease};
use crate::memory::{Arena, page};

const PAGES: usize = 48;
const RIGHTS: [Access; 4] = [
    Access::empty(),
    Access::REMOTE_READ,
    Access::LOCAL_WRITE,
    Access::all(),
];

pub(crate) fn run(script: &[u8]) {
    let Some((&[entries, bytes, limit, watch], script)) = script.split_first_chunk() else {
        return;
    };
    let config = Config {
        max_entries: entries.into(),
        max_bytes: usize::from(bytes) * page(),
        watch: watch % 8 != 0,
        ..Config::default()
    };
    let limit = usize::from(limit) * page();
    let (arena, cache) = (Arena::new(PAGES), cache_with(config.clone()));
    cache.registrar().limit.store(limit, SeqCst);
    let (mut leases, mut vouched, mut granted) = (Vec::new(), Vec::new(), 0);

    for &[op, first, count, detail] in script.as_chunks().0 {
        let (first, detail) = (usize::from(first) % PAGES, usize::from(detail));
        let pages = arena.part(first..PAGES.min(first + 1 + usize::from(count) % 12));
        let bytes = pages.start + detail * 7..pages.bytes().end - usize::from(count) * 5;
        match op % 16 {
            0..8 => match try_lease(&cache, bytes, RIGHTS[detail % 4]) {
                Ok(lease) => {
                    granted += 1;
                    match op / 16 % 4 {
                        0 => leases.push(lease),
                        1 => leases.push(lease.into_owned()),
                        _ => {}
                    }
                }
                // A refusal is right only if what is leased leaves no room.
                Err(error) => {
                    assert!(matches!(error, Error::Full { .. } | Error::Refused { .. }));
                    let leased: usize = leases.iter().map(|lease| lease.bytes.len()).sum();
                    let room = limit.min(config.max_bytes);
                    assert!(leases.len() >= config.max_entries || leased + pages.len() > room);
                }
            },
            8..11 if !leases.is_empty() => drop(leases.swap_remove(detail % leases.len())),
            11 | 12 => {
                Change::ALL[detail % Change::ALL.len()].apply(pages);
                if !vouched.is_empty() {
                    cache.invalidate(pages.addr().cast(), pages.len());
                }
            }
            // SAFETY: every change is followed by an invalidation.
            13 => vouched.extend(unsafe { cache.vouch(bytes.start as *const u8, bytes.len()) }),
            14 => vouched.clear(),
            _ if detail < 32 => cache.evict_idle(),
            _ => {
                let counters = cache.counters();
                assert!(counters.entries <= config.max_entries);
                assert!(counters.bytes <= config.max_bytes);
                assert_eq!(counters.bytes, cache.registrar().pinned.load(SeqCst));
                assert_eq!(counters.hits + counters.misses, granted);
            }
        }
    }
    drop(leases);
    cache.evict_idle();
    assert_eq!(
        cache.registrar().pinned.load(SeqCst),
        0,
        "a registration leaked"
    );
}
