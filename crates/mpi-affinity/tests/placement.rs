//! Placement on made-up machines.

use std::fs;
use std::num::NonZeroU32;

use mpi_affinity::Level::*;
use mpi_affinity::{Level, List, Pin, Placement, Rank, Topology};

/// Two packages, each with two NUMA nodes of one third-level cache and two cores. A core's hardware threads are
/// `n` and `n + 8`. With `alternating`, the kernel's numbers go to the packages in turn, as on many Xeons.
fn two_sockets(alternating: bool, allowed: &str) -> Topology {
    let sysfs = tempfile::tempdir().unwrap();
    let core = |cpu: u32| {
        if alternating {
            cpu % 2 * 4 + cpu % 8 / 2
        } else {
            cpu % 8
        }
    };
    for cpu in 0..16 {
        let node = format!("node{}/cpulist", core(cpu) / 2);
        for (file, cores) in [
            ("topology/thread_siblings_list", 1),
            ("cache/index2/shared_cpu_list", 1),
            ("cache/index3/shared_cpu_list", 2),
            (&node, 2),
            ("topology/core_siblings_list", 4),
        ] {
            let siblings = (0..16).filter(|&other| core(other) / cores == core(cpu) / cores);
            let path = sysfs
                .path()
                .join(format!("devices/system/cpu/cpu{cpu}/{file}"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{}\n", List::from_iter(siblings))).unwrap();
        }
    }
    Topology::read(sysfs.path(), &allowed.parse().unwrap())
}

fn ranks(threads: &[u32]) -> Vec<Rank> {
    (0..)
        .zip(threads)
        .map(|(number, &threads)| Rank { number, threads })
        .collect()
}

fn show(placement: &Placement, host: &Topology, threads: &[u32]) -> String {
    match placement.place(host, &ranks(threads)) {
        Ok(places) => Vec::from_iter(places.iter().map(List::to_string)).join(" "),
        Err(error) => error.to_string(),
    }
}

fn rule(map_by: Option<Level>, bind_to: Option<Level>) -> Placement {
    Placement {
        map_by,
        bind_to,
        ..Placement::default()
    }
}

#[test]
fn shares_follow_the_packages_and_the_ranks_threads() {
    let share = |host: &Topology, threads: &[u32]| show(&Placement::default(), host, threads);
    let host = two_sockets(false, "0-15");
    assert_eq!(share(&host, &[1]), "0-15");
    assert_eq!(share(&host, &[1; 2]), "0-3,8-11 4-7,12-15");
    assert_eq!(
        share(&host, &[1; 4]),
        "0-1,8-9 2-3,10-11 4-5,12-13 6-7,14-15"
    );
    assert_eq!(share(&host, &[6, 1, 1]), "0-5,8-13 6,14 7,15");
    assert_eq!(share(&host, &[13, 3]), "0-6,8-13 7,14-15");
    assert_eq!(share(&host, &[9, 9]), "0-15 0-15");
    assert_eq!(share(&two_sockets(true, "0-7"), &[1; 2]), "0,2,4,6 1,3,5,7");
    assert_eq!(share(&two_sockets(false, "3-5,11"), &[1; 3]), "3,11 4 5");
}

#[test]
fn shares_cover_the_allowed_cpus_once_and_hold_each_ranks_threads() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let allowed = List::from_iter((0..12).map(|_| random.u32(..16)));
        let host = two_sockets(random.bool(), &allowed.to_string());
        let threads = Vec::from_iter((0..random.u32(1..5)).map(|_| random.u32(1..4)));
        let places = Placement::default().place(&host, &ranks(&threads)).unwrap();
        if threads.iter().sum::<u32>() as usize > allowed.0.len() {
            assert!(places.iter().all(|place| *place == allowed), "seed {seed}");
            continue;
        }
        let mut all = Vec::from_iter(places.iter().flat_map(|place| place.0.clone()));
        all.sort_unstable();
        assert_eq!(all, allowed.0, "seed {seed}");
        let fits = |(place, &threads): (&List, &u32)| place.0.len() >= threads as usize;
        assert!(places.iter().zip(&threads).all(fits), "seed {seed}");
    }
}

#[test]
fn ranks_are_mapped_and_bound() {
    let (host, two) = (two_sockets(false, "0-15"), NonZeroU32::new(2));
    let by_package = || rule(Some(Package), Some(Core));
    for (placement, expected) in [
        (rule(None, Some(Host)), "0-15 0-15 0-15 0-15"),
        (rule(None, Some(Thread)), "0 8 1 9"),
        (rule(None, Some(Core)), "0,8 1,9 2,10 3,11"),
        (
            rule(None, Some(L3)),
            "0-1,8-9 2-3,10-11 4-5,12-13 6-7,14-15",
        ),
        (
            rule(None, Some(Package)),
            "0-3,8-11 4-7,12-15 0-3,8-11 4-7,12-15",
        ),
        (
            rule(Some(Package), None),
            "0-3,8-11 0-3,8-11 4-7,12-15 4-7,12-15",
        ),
        (
            rule(Some(Core), Some(Numa)),
            "0-1,8-9 0-1,8-9 2-3,10-11 2-3,10-11",
        ),
        (rule(Some(Numa), Some(Thread)), "0 2 4 6"),
        (by_package(), "0,8 1,9 4,12 5,13"),
        (
            Placement {
                cyclic: true,
                ..by_package()
            },
            "0,8 4,12 1,9 5,13",
        ),
        (
            Placement {
                per_part: NonZeroU32::new(3),
                ..by_package()
            },
            "0,8 1,9 2,10 4,12",
        ),
        (
            Placement {
                width: two,
                ..rule(Some(Core), None)
            },
            "0-1,8-9 2-3,10-11 4-5,12-13 6-7,14-15",
        ),
        (
            Placement {
                width: two,
                counts_threads: true,
                ..rule(None, None)
            },
            "0,8 1,9 2,10 3,11",
        ),
        (
            Placement {
                within: Pin::slots("6-7").ok(),
                ..rule(None, Some(Core))
            },
            "6,14 7,15 6,14 7,15",
        ),
    ] {
        assert_eq!(show(&placement, &host, &[1; 4]), expected, "{placement:?}");
    }
}

#[test]
fn pins_name_cpus_or_logical_cores() {
    let host = two_sockets(true, "0-14");
    let pinned = |pin: Pin| {
        show(
            &Placement {
                pins: vec![pin],
                ..Placement::default()
            },
            &host,
            &[1],
        )
    };
    let cpus = |text: &str| pinned(Pin::Cpus(text.parse().unwrap()));
    let slots = |text| pinned(Pin::slots(text).unwrap());
    assert_eq!(cpus("9,1"), "1,9");
    assert_eq!(slots("1"), "2,10");
    assert_eq!(slots("1:0-1"), "1,3,9,11");
    assert_eq!(slots("0:3;1:*"), "1,3,5-7,9,11,13-14");
    let rest = "among the CPUs that the job may use, which are 0-14";
    assert_eq!(cpus("15"), format!("there is no CPU 15 {rest}"));
    assert_eq!(slots("0:4"), format!("there is no core 4 {rest}"));
    assert_eq!(slots("2:0"), format!("there is no package 2 {rest}"));
}

#[test]
fn a_hidden_topology_is_one_package_of_cores() {
    let host = Topology::read(tempfile::tempdir().unwrap().path(), &List(vec![0, 1, 2]));
    assert_eq!(
        [Core, L3, Package].map(|level| host.count(level)),
        [3, 1, 1]
    );
    assert_eq!(host.identify(Numa), None);
}

#[test]
fn bad_lists_are_refused() {
    for text in ["", "a", "3-1", "1,", "-1", "0-65536", "0-65535,0"] {
        assert!(text.parse::<List>().is_err(), "{text}");
    }
}
