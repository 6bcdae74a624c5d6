//! The host runs out of something while clients connect and register. They and the operator are
//! told what, a good client loses nothing, and all works again once the shortage has passed.

use std::fs;
use std::net::TcpStream;

use clop::{ClopConfig, Device, Error, TransmitConfig};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::good_client::GoodClient;
use crate::harness::{Card, large_clop};
use crate::raw::Raw;
use crate::usage::Usage;

/// Lowers a soft limit of the running card, or with `None` lifts it.
fn limit(card: &Card, resource: Resource, to: Option<usize>) {
    let maximum = getrlimit(resource).maximum;
    let new = Rlimit { current: to.map(|to| to as u64).or(maximum), maximum };
    prlimit(Pid::from_raw(card.process.id() as i32), resource, new).unwrap();
}

#[track_caller]
fn assert_remedy<T>(outcome: Result<T, Error>, remedy: &str) {
    let refusal = outcome.err().expect("it was not refused").to_string();
    assert!(
        refusal.split_once("help:").is_some_and(|(_, help)| help.contains(remedy)),
        "{refusal}"
    );
}

#[track_caller]
fn warned_once(card: &Card, remedy: &str) {
    let said = card.process.stderr();
    assert!(said.matches("a client was refused").count() == 1 && said.contains(remedy), "{said}");
}

#[test]
fn descriptors_run_out_at_each_step() {
    let (mut card, socket) = Card::on_loopback("");
    GoodClient::during(&card, 0, &socket, |good_client| {
        let (before, tap) = (Usage::with_clients(&card, 1), ClopConfig::new(1, 64).tap(true));
        for room in 0..8 {
            let early = card.open();
            limit(&card, Resource::Nofile, Some(Usage::of(&card).descriptors + room));
            let (mut devices, mut rings) = (Vec::new(), Vec::new());
            let mut register = || early.register(tap.clone()).map(|ring| rings.push(ring));
            assert_remedy((0..20).try_for_each(|_| register()), "ulimit -n");
            assert_remedy(early.transmitter(TransmitConfig::new(0)), "ulimit -n");
            let mut connect = || Device::open(card.device()).map(|own| devices.push(own));
            assert_remedy((0..20).try_for_each(|_| connect()), "ulimit -n");
            good_client.await_progress();

            limit(&card, Resource::Nofile, None);
            card.register(tap.clone());
            drop((early, devices, rings));
            before.await_return(&card);
        }
    });
    warned_once(&card, "ulimit -n");
    assert_eq!(card.stop().lost(), 0);
}

#[test]
fn a_card_without_a_descriptor_to_spare_still_stops_in_good_order() {
    let (mut card, _) = Card::on_loopback("--metrics 127.0.0.1:0");
    let device = card.open();
    Usage::with_clients(&card, 1);
    limit(&card, Resource::Nofile, Some(6));
    assert_remedy(device.stats_json(), "ulimit -n");
    let _waiting = Raw::connect(&card);
    let _scrape = TcpStream::connect(card.metrics_address()).unwrap();
    card.stop();
}

#[test]
fn an_application_that_runs_out_of_descriptors_is_told_so() {
    let (card, _) = Card::on_loopback("");
    for (limit, verb) in [(4, "stats"), (4, "recv"), (5, "recv")] {
        let exit = card.place.tool(&format!("prlimit --nofile={limit} nanet-emu {verb}"));
        assert_eq!(exit.logged("`ulimit -n`").code, Some(1));
    }
    assert!(card.ledger().clops.is_empty());
}

#[test]
fn memory_runs_out() {
    let count = |name| {
        let path = format!("/sys/kernel/mm/hugepages/hugepages-2048kB/{name}_hugepages");
        fs::read_to_string(path).map_or(0, |text| text.trim().parse().unwrap())
    };
    // More than the pool could give, so that it is left as it is.
    let huge = ClopConfig::new(count("nr") + count("nr_overcommit") + 1, 2 << 20).huge_pages(true);
    let large = ClopConfig::new(2, 256 << 20).max_records(1);

    for (cap, config, remedy) in [
        (None, huge, "vm.nr_hugepages"),
        (Some(Resource::Fsize), large.clone(), "ulimit -f"),
        (Some(Resource::As), large, "ulimit -v"),
    ] {
        let (mut card, socket) = Card::on_loopback("");
        GoodClient::during(&card, 0, &socket, |_| {
            let device = card.open();
            device.register(large_clop()).unwrap();
            let (before, status) = (Usage::of(&card), card.process.threads().remove(0));
            let used: usize = status["VmSize"].trim_end_matches(" kB").parse().unwrap();
            let room =
                if cap == Some(Resource::As) { (used << 10) + (128 << 20) } else { 64 << 20 };
            cap.inspect(|&cap| limit(&card, cap, Some(room)));
            (0..100).for_each(|_| assert_remedy(device.register(config.clone()), remedy));
            before.await_return(&card);
            device.register(large_clop()).unwrap();
        });
        warned_once(&card, remedy);
        assert_eq!(card.stop().lost(), 0);
    }
}
