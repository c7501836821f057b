//! Races between lookups and changes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use regcache::Config;

use crate::changes::Change;
use crate::harness::cache_with;
use crate::memory::{Arena, PRIVATE, Pages, ok, page};
use crate::{alone, cache, lease};

/// Counts up to `most` rounds, but stops early on a busy machine.
fn rounds(most: usize) -> impl Iterator<Item = usize> {
    let start = Instant::now();
    (0..most).take_while(move |&round| round < 10 || start.elapsed() < Duration::from_secs(1))
}

/// The address is free as soon as `munmap` has let go of the kernel's lock, which is before its
/// report is read.
#[test]
fn an_address_reused_before_its_unmap_is_reported_gets_new_pages() {
    let (_alone, arena, cache) = (alone(), Arena::new(2), cache());
    let pages = *arena;
    let (unmap, requests) = mpsc::channel();
    thread::scope(|scope| {
        // SAFETY: the range belongs to the test, and is not in use when this is asked.
        let free = move |()| _ = ok(unsafe { libc::munmap(pages.addr(), pages.len()) });
        scope.spawn(move || requests.into_iter().for_each(free));
        for _ in rounds(3000) {
            drop(lease(&cache, pages));
            unmap.send(()).unwrap();
            let (rights, flags) = (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_FIXED_NOREPLACE,
            );
            // SAFETY: this replaces nothing.
            while unsafe { libc::mmap(pages.addr(), pages.len(), rights, PRIVATE | flags, -1, 0) }
                != pages.addr()
            {
                thread::yield_now();
            }
            pages.stamp();
        }
        drop(unmap);
    });
}

/// A discard is reported before it happens. If a neighbour's miss merged the pages in between, the
/// registration would be of the old ones, with no report to come.
#[test]
fn merging_never_picks_up_pages_that_are_about_to_be_discarded() {
    let (_alone, arena, cache) = (alone(), Arena::new(6), cache());
    thread::scope(|scope| {
        let discarder = scope.spawn(|| {
            for _ in rounds(3000) {
                drop(lease(&cache, arena.part(0..3)));
                Change::Discard.apply(arena.part(0..2));
            }
        });
        while !discarder.is_finished() {
            drop(lease(&cache, arena.part(2..6)));
            cache.invalidate(arena.part(5..6).addr().cast(), 1);
            drop(lease(&cache, arena.part(2..3)));
        }
    });
}

#[test]
fn threads_change_and_lease_their_own_parts_of_one_mapping() {
    let (_alone, arena) = (alone(), Arena::new(32));
    let cache = cache_with(Config {
        max_entries: 6,
        ..Config::default()
    });
    thread::scope(|scope| {
        for seed in 0..4 {
            let (own, cache) = (arena.part(seed * 8..seed * 8 + 8), &cache);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed as u64);
                for round in rounds(1500) {
                    let first = random.usize(..8);
                    let part = own.part(first..random.usize(first + 1..=8));
                    if round % 4 == 0 {
                        random.choice(Change::ALL).unwrap().apply(part);
                    } else {
                        drop(lease(cache, part));
                    }
                }
            });
        }
    });
}

#[test]
fn hits_survive_eviction_and_invalidation_by_another_thread() {
    let cache = cache();
    let buffer = cache.allocate(page()).unwrap();
    let pages = Pages {
        start: buffer.addr().addr(),
        count: 1,
    };
    let pinned = &cache.registrar().pinned;
    let leases: usize = thread::scope(|scope| {
        let hit = |_| assert!(lease(&cache, pages).bytes.len() <= pinned.load(SeqCst));
        let hitters = [(); 2].map(|()| scope.spawn(move || rounds(50_000).map(hit).count()));
        while !hitters.iter().all(|hitter| hitter.is_finished()) {
            cache.evict_idle();
            cache.invalidate(buffer.addr(), 1);
        }
        hitters.map(|hitter| hitter.join().unwrap()).iter().sum()
    });
    drop(buffer);
    let counters = cache.counters();
    assert_eq!(
        (counters.hits + counters.misses, counters.entries),
        (leases as u64, 0)
    );
}

#[test]
fn leases_outlive_the_hundreds_of_threads_that_took_them() {
    const THREADS: usize = 300;
    let (_alone, cache) = (alone(), cache());
    let buffer = cache.allocate(page()).unwrap();
    let pages = Pages {
        start: buffer.addr().addr(),
        count: 1,
    };
    let all_leased = std::sync::Barrier::new(THREADS);
    let take = || (lease(&cache, pages), all_leased.wait()).0;
    let wave = || {
        thread::scope(|s| {
            [(); THREADS]
                .map(|()| s.spawn(take))
                .map(|t| t.join().unwrap())
        })
    };
    let leases = [wave(), wave()];
    drop(buffer);
    assert_eq!(
        (cache.counters().hits, cache.counters().entries),
        (2 * THREADS as u64 - 1, 1)
    );
    drop(leases);
    assert_eq!(cache.registrar().pinned.load(SeqCst), 0);
}
