//! The TCP transport over real sockets on loopback.

mod rig;

use eager_rndv::conformance;

#[test]
fn it_keeps_the_transport_contract() {
    conformance::check(&mut rig::network(4), rig::sleep);
}
