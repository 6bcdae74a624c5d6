//! How a udp channel handles changes to its interface and its address.

use nanet_engine::counters::State;

use super::{Traffic, await_idle, await_problem, await_up};
use crate::harness::{Bench, PORT, ProcessExt, large_clop, take};
use crate::network::{LinkChange, await_path};

#[test]
fn a_channel_waits_for_its_interface_and_its_address_to_come_back() {
    let Some(mut bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.start(&format!("--channel udp:{} --poll block", bench.target()));
    let mut traffic = Traffic::open(&card, 0, &bench);

    LinkChange::CardDown.apply(&bench);
    await_problem(&card, State::Down, "card0 is down");
    LinkChange::CardDown.undo(&bench);
    await_up(&card);
    traffic.verify(1000);

    bench.near("ip link delete card0");
    await_problem(&card, State::Down, "198.18.0.1 is no longer this host's");
    traffic.answers.send_unverified(100, 1000);
    traffic.answers.flush();
    await_idle(&card);

    bench.add_wire();
    bench.near("ip address add 198.18.0.1/24 dev card1");
    bench.far("ip address add 198.18.0.2/24 dev detector1");
    await_path(&bench);
    await_up(&card);
    traffic.verify(1000);
    let ledger = card.stop_after_loss("no_route in transmit");
    assert_eq!((ledger.transmit.dropped["no_route"], ledger.lost()), (100, 100));
    assert_eq!(ledger.channels[0].outages, 2);
}

#[test]
fn a_group_is_joined_again_on_the_interface_that_replaces_its_own() {
    let Some(mut bench) = Bench::new(1, 1500) else { return };
    let route_by = |bench: &Bench, wire: u8| {
        bench.near(&format!("ip route add 239.0.0.0/8 dev card{wire}"));
        bench.far(&format!("ip route add 239.0.0.0/8 dev detector{wire}"));
    };
    route_by(&bench, 0);
    let mut card = bench.start(&format!("--channel udp:239.1.2.3:{PORT}"));
    let mut ring = card.register(large_clop());

    bench.near("ip link delete card0");
    await_problem(&card, State::Down, "the interface of the group 239.1.2.3 has gone");
    bench.add_wire();
    route_by(&bench, 1);
    await_up(&card);
    bench.detector_socket().send_to(b"again", ("239.1.2.3", PORT)).unwrap();
    assert_eq!(take(&mut ring, 1), [b"again"]);
    card.stop();
}

#[test]
fn a_link_local_address_goes_with_its_interface_for_good() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip address add fe80::1/64 dev card0 nodad");
    let index = bench.on_card(|| nix::net::if_::if_nametoindex("card0")).unwrap();
    let mut card = bench.start(&format!("--channel udp:[fe80::1%{index}]:7"));
    bench.near("ip link delete card0");
    card.process.wait().failed_with("the interface of fe80::1 was deleted");
    card.final_ledger();
}
