//! The pool on the simulated fabric.

#[path = "../common/chaos.rs"]
mod chaos;
#[path = "../common/cluster.rs"]
mod cluster;
#[path = "../common/node.rs"]
mod node;
#[path = "../common/seeds.rs"]
mod seeds;

#[test]
fn random_traffic_and_faults_lose_repeat_and_leak_nothing() {
    seeds::run(300);
}
