//! A card leaves its process, and the cards beside it, alone.

use std::sync::{Barrier, mpsc};
use std::thread;

use clop::ClopConfig;
use clop_testing::stage::{Catalog, Output, Record, Stage};
use clop_testing::{CardConfig, run_stages};
use rustix::thread::{CpuSet, capabilities, no_new_privs, sched_getaffinity};

use crate::{US, closed, records, start};

#[test]
fn many_cards_run_side_by_side_each_on_its_own_clock() {
    const CARDS: u8 = 32;
    let all_started = Barrier::new(CARDS.into());
    let test = |number: u8| {
        let (card, mut ring) = start(CardConfig::new(), ClopConfig::new(1, 64).timeout(US));
        all_started.wait();
        card.send([number]).unwrap();
        card.advance(US * (1 + u32::from(number))).unwrap();
        assert_eq!(records(&closed(&mut ring)), [[number]]);
        assert_eq!(card.now().unwrap(), 1000 * (1 + u64::from(number)));
    };
    thread::scope(|scope| (0..CARDS).for_each(|number| drop(scope.spawn(move || test(number)))));
}

struct TellCpus(mpsc::Sender<CpuSet>);

impl Stage for TellCpus {
    fn process(&mut self, _: &[Record<'_>], _: &mut Output<'_>) {
        self.0.send(sched_getaffinity(None).unwrap()).unwrap();
    }
}

#[test]
fn the_poll_thread_is_not_pinned_and_the_test_keeps_its_rights() {
    let rights = || (capabilities(None).unwrap().effective, no_new_privs().unwrap());
    let (before, (tell, told)) = (rights(), mpsc::channel());
    let catalog = Catalog::default().with("tell", move |_| Ok(TellCpus(tell.clone())));
    run_stages(CardConfig::new().catalog(catalog).stage("tell"), ["x"]).unwrap();
    assert_eq!(told.try_recv().unwrap(), sched_getaffinity(None).unwrap());
    assert_eq!(rights(), before);
}
