//! Placement on this machine. That on others is tested in `mpi-affinity`.

use mpi_affinity::{Level, List, Topology};
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::support::{mpiexec, run};

crate::tests![
    ranks_get_shares_of_the_cores_if_there_are_enough,
    ranks_stay_inside_the_inherited_mask
];

fn masks(options: &str) -> Vec<List> {
    let out = run(&mut mpiexec(&format!(
        "-l {options} grep Cpus_allowed_list /proc/self/status"
    )))
    .succeeds();
    let parse = |line: &str| {
        let (label, cpus) = line.split_once("] Cpus_allowed_list:").unwrap();
        (label[1..].parse().unwrap(), cpus.parse().unwrap())
    };
    std::collections::BTreeMap::<u32, _>::from_iter(out.lines().map(parse))
        .into_values()
        .collect()
}

fn ranks_get_shares_of_the_cores_if_there_are_enough() {
    let host = Topology::current().unwrap();
    let (all, threads) = (host.cpus(), host.count(Level::Thread));
    let cores = Vec::from_iter(host.parts(Level::Core).iter().map(Topology::cpus));
    assert_eq!(masks("-n 1"), std::slice::from_ref(&all));
    assert_eq!(masks(&format!("-n {}", cores.len())), cores);
    assert_eq!(
        masks(&format!("-n {}", threads + 1)),
        vec![all.clone(); threads + 1]
    );
    assert_eq!(
        masks(&format!("-n 2 -genv OMP_NUM_THREADS {threads}")),
        [all.clone(), all.clone()]
    );
    assert_eq!(masks("-n 2 -bind-to none"), [all.clone(), all.clone()]);
    assert_eq!(
        masks("-n 2 -bind-to core"),
        [0, 1].map(|rank| cores[rank % cores.len()].clone())
    );
    let (first, last) = (all.0[0], all.0[threads - 1]);
    assert_eq!(
        masks(&format!("-n 2 -bind-to user:{last},{first}")),
        [List(vec![last]), List(vec![first])]
    );
}

fn ranks_stay_inside_the_inherited_mask() {
    let allowed = sched_getaffinity(None).unwrap();
    let last = List(Vec::from_iter(Topology::current().unwrap().cpus().0.pop()));
    sched_setaffinity(None, &last.mask()).unwrap();
    let confined = ["-n 2", "-n 2 -bind-to core", "-n 2 -bind-to package"].map(masks);
    sched_setaffinity(None, &allowed).unwrap();
    assert_eq!(confined.concat(), vec![last; 6]);
}
