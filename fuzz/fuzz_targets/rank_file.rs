//! Rank files: any text is either refused, or gives each rank a slot and a place that can be looked for.

#![no_main]

use mpi_affinity::{List, Rank, Topology};
use mpi_launch::{Placement, RankFile};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(file) = RankFile::parse(text, Some(&"a,b".parse().unwrap())) else {
        return;
    };
    assert!(file.pins.keys().all(|&rank| rank < file.hosts.slots()));
    let host = Topology::read("/nonexistent".as_ref(), &List(vec![0, 2]));
    let placement = Placement {
        pins_by_rank: file.pins,
        ..Placement::default()
    };
    for place in placement
        .place(
            &host,
            &[Rank {
                number: 0,
                threads: 1,
            }],
        )
        .unwrap_or_default()
    {
        assert!(!place.0.is_empty() && place.0.iter().all(|cpu| [0, 2].contains(cpu)));
    }
});
