//! Every way to copy writes exactly its bytes.

use std::ops::RangeInclusive;

use copy_kernels::{LINE, Method, copy_short, raw};

const UNTOUCHED: u8 = 0xff;

/// Copies each of `lengths` to each of the first `places` offsets, from a source at another offset.
#[track_caller]
fn check(lengths: RangeInclusive<usize>, places: usize, copy: impl Fn(&mut [u8], &[u8])) {
    let room = lengths.end() + 2 * LINE;
    let source: Vec<_> = (0..room).map(|index| (index % 251) as u8).collect();
    for (len, start) in lengths.flat_map(|len| (0..places).map(move |start| (len, start))) {
        let from = &source[start * 7 % LINE..][..len];
        let (mut copied, mut expected) = (vec![UNTOUCHED; room], vec![UNTOUCHED; room]);
        copy(&mut copied[start..][..len], from);
        expected[start..][..len].copy_from_slice(from);
        assert!(copied == expected, "{len} bytes at offset {start}");
    }
}

#[test]
fn every_method_at_every_alignment() {
    for method in Method::ALL {
        for lengths in [0..=200, 2046..=2050, 6143..=6145] {
            check(lengths, LINE, |into, from| method.copy(into, from));
        }
    }
}

#[test]
fn short_copies_of_any_length() {
    check(0..=80, 9, copy_short);
}

#[test]
fn the_general_copy_around_each_change_of_method() {
    for lengths in [0..=80, 2046..=2050, (4 << 20) - 1..=4 << 20] {
        check(lengths, 3, |into, from| {
            // SAFETY: the slices are apart and equally long.
            unsafe { raw::copy(from.as_ptr(), into.as_mut_ptr(), from.len()) }
        });
    }
}

#[test]
fn two_ends_cover_up_to_twice_their_length() {
    check(32..=64, 9, |into, from| {
        // SAFETY: the slices are apart and equally long, from 32 to 64 bytes.
        unsafe { raw::copy_ends::<32>(from.as_ptr(), into.as_mut_ptr(), from.len()) }
    });
}

#[test]
#[should_panic = "differ in length"]
fn a_method_refuses_slices_of_different_lengths() {
    Method::Streaming.copy(&mut [0; 100], &[0; 200]);
}

#[test]
#[should_panic = "differ in length"]
fn a_short_copy_refuses_slices_of_different_lengths() {
    copy_short(&mut [0; 8], &[0; 9]);
}
