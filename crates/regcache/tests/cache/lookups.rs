//! Covering, merging, rights, limits and eviction.

use std::sync::atomic::Ordering::SeqCst;

use regcache::{Access, Config, Error, Vouched};

use crate::harness::{Recorded, Recorder, cache_with, try_lease};
use crate::memory::{Arena, ok, page};
use crate::{alone, cache, hits, lease, watching};

#[test]
fn a_registration_serves_any_part_of_itself() {
    let (_alone, arena, cache) = (alone(), Arena::new(1100), cache());
    drop(lease(&cache, *arena));
    for part in [0..1, 1099..1100, 3..700, 600..601] {
        assert_eq!(hits(&cache, arena.part(part)), watching());
    }
}

#[test]
fn overlapping_registrations_merge_with_their_rights() {
    let (_alone, arena, cache) = (alone(), Arena::new(9), cache());
    drop(try_lease(&cache, arena.part(0..3).bytes(), Access::REMOTE_WRITE).unwrap());
    drop(lease(&cache, arena.part(6..9)));
    let merged = lease(&cache, arena.part(2..7));
    if watching() {
        assert_eq!(merged.bytes, arena.bytes());
        assert_eq!(merged.access, Access::REMOTE_READ | Access::REMOTE_WRITE);
    }
    assert_eq!(cache.counters().entries, 1);
}

#[test]
fn more_rights_need_a_new_registration() {
    let (_alone, arena, cache) = (alone(), Arena::new(1), cache());
    let read_only = lease(&cache, *arena);
    let writable = try_lease(&cache, arena.bytes(), Access::REMOTE_ATOMIC).unwrap();
    assert!(!read_only.access.contains(Access::LOCAL_WRITE));
    assert!(writable.access.contains(Access::LOCAL_WRITE));
    assert_eq!(hits(&cache, *arena), watching());
}

#[test]
fn walking_through_a_buffer_registers_it_a_bounded_number_of_times() {
    let (_alone, arena, cache) = (alone(), Arena::new(600), cache());
    let step = 2 * page() + 100;
    let walk = || {
        for start in (arena.start..arena.bytes().end - step).step_by(step) {
            drop(try_lease(&cache, start..start + step, Access::empty()).unwrap());
        }
        cache.registrar().work.swap(0, SeqCst)
    };
    assert!(walk() < 6 * arena.len());
    assert_eq!(walk() == 0, watching());
}

/// Vouches for each page on its own, so that each is cached whether or not it can be watched.
fn vouch_each(cache: &Recorded, arena: &Arena) -> Vec<Vouched<Recorder>> {
    // SAFETY: the callers do not change the pages.
    let vouch = |i| unsafe { cache.vouch(arena.part(i..i + 1).addr().cast(), page()) }.unwrap();
    (0..arena.count).map(vouch).collect()
}

#[test]
fn the_least_recently_used_idle_registration_goes_first() {
    let by_entries = cache_with(Config {
        max_entries: 3,
        ..Config::default()
    });
    let by_bytes = cache_with(Config {
        max_bytes: 3 * page(),
        ..Config::default()
    });
    let by_device = cache();
    by_device.registrar().limit.store(3 * page(), SeqCst);
    for cache in [by_entries, by_bytes, by_device] {
        let arena = Arena::new(4);
        let _vouched = vouch_each(&cache, &arena);
        let nth = |i| arena.part(i..i + 1);
        let _oldest_but_leased = lease(&cache, nth(0));
        let outcomes = [1, 2, 1, 3, 1, 0, 3, 2].map(|i| hits(&cache, nth(i)));
        assert_eq!(
            outcomes,
            [false, false, true, false, true, true, true, false]
        );
        assert_eq!(cache.counters().evictions, 2);
    }
}

#[test]
fn leases_that_fill_the_cache_give_an_error_until_one_ends() {
    let (arena, cache) = (
        Arena::new(2),
        cache_with(Config {
            max_entries: 1,
            ..Config::default()
        }),
    );
    let _alone = alone();
    let held = lease(&cache, arena.part(0..1));
    let error = try_lease(&cache, arena.part(1..2).bytes(), Access::empty()).unwrap_err();
    assert!(
        matches!(error, Error::Full { max_entries: 1, .. }),
        "{error}"
    );
    drop(held);
    drop(lease(&cache, arena.part(1..2)));
}

#[test]
fn a_merge_that_the_device_refuses_is_done_without() {
    let (_alone, arena, cache) = (alone(), Arena::new(7), cache());
    cache.registrar().limit.store(4 * page(), SeqCst);
    drop(lease(&cache, arena.part(0..4)));
    assert_eq!(
        lease(&cache, arena.part(3..7)).bytes,
        arena.part(3..7).bytes()
    );
}

#[test]
fn bad_ranges_are_refused_and_evict_nothing() {
    let (_alone, arena, cache) = (alone(), Arena::new(3), cache());
    drop(lease(&cache, arena.part(0..1)));
    for (addr, len) in [
        (arena.start, 0),
        (arena.start, usize::MAX),
        (usize::MAX - 9, 5),
    ] {
        // SAFETY: there is no device.
        let error = unsafe { cache.lease(addr as *const u8, len, Access::empty()) }.unwrap_err();
        assert!(matches!(error, Error::Range { .. }), "{error}");
    }
    // SAFETY: the page belongs to the test.
    ok(unsafe { libc::munmap(arena.part(2..3).addr(), page()) });
    let error = try_lease(&cache, arena.part(1..3).bytes(), Access::empty()).unwrap_err();
    assert!(matches!(error, Error::Refused { .. }), "{error}");
    assert_eq!(hits(&cache, arena.part(0..1)), watching());
}

#[test]
fn a_thread_may_hold_any_number_of_leases() {
    let (arena, cache) = (Arena::new(1), cache());
    let vouched = vouch_each(&cache, &arena);
    let leases: Vec<_> = (0..100).map(|_| lease(&cache, *arena)).collect();
    drop(vouched);
    assert_eq!((cache.counters().hits, cache.counters().entries), (99, 1));
    drop(leases);
    assert_eq!(cache.registrar().pinned.load(SeqCst), 0);
}

#[test]
fn an_owned_lease_outlives_the_cache() {
    let (_alone, arena, cache) = (alone(), Arena::new(1), cache());
    let pinned = cache.registrar().pinned.clone();
    drop(lease(&cache, *arena));
    let owned = lease(&cache, *arena).into_owned();
    drop(cache);
    assert_eq!(
        (pinned.load(SeqCst), owned.bytes.clone()),
        (page(), arena.bytes())
    );
    drop(owned);
    assert_eq!(pinned.load(SeqCst), 0);
}
