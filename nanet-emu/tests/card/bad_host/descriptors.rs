//! Too few descriptors, and one that its peer has closed.

use std::fs;

use clop::ClopConfig;
use nanet_emu::ledger::State;
use rustix::net::{Shutdown, shutdown};

use crate::harness::{Bench, Card, Exit, NANET_EMU, PORT, command, eventually, folder, take};
use crate::mischief::{Answers, Upset};
use crate::packets::{Format, ethernet, ipv4};

#[test]
fn whichever_step_of_a_start_runs_out_says_so_and_leaves_nothing_behind() {
    let Some(bench) = Bench::new(2, 1500) else { return };
    let place = folder();
    let starts = |limit: &usize| {
        let line = format!(
            "--nofile={limit} {NANET_EMU} run --device device --frames 256 --duration 1ms \
             --channel xdp:card0:{PORT} --channel udp:0.0.0.0:7"
        );
        let run = || Exit::of(command("prlimit".as_ref(), &line).current_dir(&place));
        let exit = bench.lab.card.run(run).unwrap();
        if exit.code != Some(0) {
            exit.failed_with("help: raise the hard limit that `ulimit -Hn` shows");
        }
        assert_eq!(fs::read_dir(&place).unwrap().count(), 0);
        exit.code == Some(0)
    };
    // With fewer, the dynamic linker gives up first.
    assert!((4..64).find(starts).is_some_and(|limit| limit > 10));
    assert!(!bench.has_program());
}

#[test]
fn a_card_with_no_descriptor_to_spare_still_finds_next_hops_and_watches_its_links() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let Bench { lab, wire, .. } = &bench;
    let mut card = bench.card("--poll block");
    let mut answers = Answers::open(&card, 0, &lab.detector, (wire.detector.ipv4, 0).into());
    let limit = |limit: usize| {
        lab.card.tool(&format!("prlimit --pid {} --nofile={limit}:", card.process.id())).unwrap()
    };
    // Enough to sleep on, and all in use.
    limit(6);
    answers.prove(100);
    Upset::CardDown.cause(lab, wire);
    card.process.await_words("card0 is down");
    card.process.await_rest();
    limit(1024);
    assert_eq!(card.stop().channels[0].state, State::Down);
}

#[test]
fn a_replay_does_not_spin_on_the_doorbell_of_an_application_that_hung_up() {
    let place = folder();
    let (file, frames) = (place.path().join("in"), vec![ethernet(&[], &ipv4(7, b"x")); 3]);
    fs::write(&file, Format::PLAIN.save(&frames)).unwrap();
    let card = Card::start(&format!("--channel pcap:{}", file.display()));
    let mut ring = card.register(ClopConfig::new(1, 1));
    take(&mut ring, 1);
    card.until("the replay waits for a buffer", |ledger| ledger.records.pending == 1);
    shutdown(&ring, Shutdown::Write).unwrap();

    // A thread that spins never gives up its CPU of its own accord.
    let sleeps = || {
        let threads = card.process.threads();
        let poll = threads.iter().find(|thread| thread["Name"] == "nanet-poll").unwrap();
        poll["voluntary_ctxt_switches"].parse::<u64>().unwrap()
    };
    let before = sleeps();
    eventually("it sleeps", || (sleeps() > before + 10).then_some(()));
    assert_eq!(take(&mut ring, 2), [b"x", b"x"]);
}
