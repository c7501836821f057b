//! Owned buffers, vouched ranges and exact leases.

use std::sync::atomic::Ordering::SeqCst;

use regcache::{Access, Config};

use crate::changes::Change;
use crate::harness::{cache_with, try_lease};
use crate::memory::{Arena, Pages, page};
use crate::{alone, cache, hits, lease};

#[test]
fn a_buffer_is_registered_once_and_deregistered_with_itself() {
    let cache = cache_with(Config {
        watch: false,
        ..Config::default()
    });
    let mut buffer = cache.allocate(3 * page() - 1).unwrap();
    assert!(buffer.iter().all(|&byte| byte == 0));
    buffer.fill(7);
    let pages = Pages {
        start: buffer.addr().addr(),
        count: 3,
    };
    assert_eq!(
        [1..2, 0..1, 0..3].map(|part| hits(&cache, pages.part(part))),
        [false, true, true]
    );
    drop(buffer);
    assert_eq!(cache.registrar().pinned.load(SeqCst), 0);
    assert!(cache.allocate(0).is_err() && cache.allocate(usize::MAX).is_err());
}

#[test]
fn a_vouched_range_is_cached_until_it_is_invalidated() {
    let (arena, cache) = (Arena::new(4), cache());
    arena.map(libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1);
    // SAFETY: the change below is followed by an invalidation.
    let _vouched = unsafe { cache.vouch(arena.addr().cast(), arena.len()) }.unwrap();
    assert!(!hits(&cache, *arena) && hits(&cache, *arena));
    Change::MapOver.apply(arena.part(3..4));
    cache.invalidate(arena.part(3..4).addr().cast(), 1);
    assert!(!hits(&cache, *arena) && hits(&cache, *arena));
    // SAFETY: it is refused.
    let error = unsafe { cache.vouch(arena.part(3..4).addr().cast(), arena.len()) }.unwrap_err();
    assert!(error.to_string().contains("vouched for already"), "{error}");
}

#[test]
fn a_vouched_range_past_the_limit_is_registered_in_parts() {
    let cache = cache_with(Config {
        max_bytes: 2 * page(),
        ..Config::default()
    });
    let buffer = cache.allocate(8 * page()).unwrap();
    let pages = Pages {
        start: buffer.addr().addr(),
        count: 8,
    };
    assert_eq!(
        [0, 5, 0, 5].map(|i| hits(&cache, pages.part(i..i + 1))),
        [false, false, true, true]
    );
}

#[test]
fn vouching_does_not_reach_the_rest_of_a_page() {
    let (_alone, arena, cache) = (alone(), Arena::new(1), cache());
    let inside = arena.start + 100..arena.start + 200;
    // SAFETY: the page does not change.
    let _vouched = unsafe { cache.vouch(inside.start as *const u8, inside.len()) }.unwrap();
    assert_eq!(
        try_lease(&cache, inside.clone(), Access::empty())
            .unwrap()
            .bytes,
        inside
    );
}

#[test]
fn an_exact_lease_grants_no_more_than_asked_and_ends_on_release() {
    let (_alone, arena, cache) = (alone(), Arena::new(2), cache());
    let _wider = lease(&cache, *arena);
    let addr = arena.start + 10;
    // SAFETY: there is no device.
    let exact = unsafe { cache.lease_exact(addr as *const u8, 20, Access::empty()) }.unwrap();
    assert_eq!(
        (exact.bytes.clone(), exact.access),
        (addr..addr + 20, Access::empty())
    );
    assert_eq!(cache.registrar().pinned.load(SeqCst), arena.len() + 20);
    drop(exact);
    assert_eq!(cache.registrar().pinned.load(SeqCst), arena.len());
}
