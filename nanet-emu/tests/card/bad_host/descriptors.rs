//! Too few descriptors.

use nanet_engine::counters::State;

use crate::harness::{Bench, PORT, Place, ProcessExt};
use crate::network::{Answers, LinkChange};

#[test]
fn whichever_step_of_a_start_runs_out_says_so_and_leaves_nothing_behind() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    let place = Place::new();
    let starts = |limit: &usize| {
        let card =
            format!("run --frames 256 --duration 1ms --channel xdp:card0:{PORT} udp:0.0.0.0:7");
        let exit =
            bench.on_card(|| place.tool(&format!("prlimit --nofile={limit} nanet-emu {card}")));
        if exit.code != Some(0) {
            exit.failed_with("help: raise the card's `ulimit -n`");
        }
        assert_eq!(place.names().len(), 0);
        exit.code == Some(0)
    };
    // With fewer, the dynamic linker gives up first.
    assert!((4..64).find(starts).is_some_and(|limit| limit > 10));
    assert!(!bench.has_program());
}

#[test]
fn a_card_with_no_descriptor_to_spare_still_finds_next_hops_and_watches_its_links() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--poll block");
    let (mut answers, pid) = (Answers::open(&card, 0, &bench), card.process.id());
    let limit = |limit: usize| bench.near(&format!("prlimit --pid {pid} --nofile={limit}:"));
    // A limit that lets the poll thread call `ppoll`, but leaves no descriptor free.
    limit(6);
    answers.verify(100);
    LinkChange::CardDown.apply(&bench);
    card.process.await_log("card0 is down");
    card.process.await_idle();
    limit(1024);
    assert_eq!(card.stop().channels[0].state, State::Down);
}
