//! What the operator is told. Advice is tested by following it.

use fastrand::Rng;
use na62::sim::{Beam, Format};

use super::progress::{FRAMES, assert_clean, frames, in_time_order, tagged};
use super::rich::traffic;
use crate::cases;
use crate::rig::play::{Datagram, MS, Outcome, US, keyed, play};

fn kinds(outcome: &Outcome) -> Vec<(&str, &str)> {
    outcome.ledger.warnings.iter().map(|own| (&own.source[..], &own.kind[..])).collect()
}

/// Plays with a `setting` that does harm, and then with the one that every warning gives.
#[track_caller]
fn assert_mended(stage: &str, setting: &str, sent: &[Datagram], records: usize) {
    let harmed = play(&[&format!("{stage},{setting}")], sent);
    assert!(harmed.ledger.lost() + harmed.counter("strays") > 0, "{stage},{setting}");
    let advice = harmed.ledger.warnings[0].help.strip_prefix("give ");
    let advice = advice.unwrap_or_else(|| panic!("{stage}: {:?}", harmed.ledger.warnings));
    assert!(
        harmed.ledger.warnings.iter().all(|own| own.help.ends_with(advice)),
        "{:?}",
        harmed.ledger.warnings
    );
    assert_eq!(
        advice.split_once('=').unwrap().0,
        setting.split_once('=').map_or("hold", |own| own.0)
    );
    assert_clean(&play(&[&format!("{stage},{advice}")], sent), records);
}

#[test]
fn a_slow_board_that_lags_beyond_the_hold_is_no_restart_in_every_event() {
    for lag in [25 * MS, 300 * MS] {
        let both = |key: u32| {
            let time = u64::from(key) * 60 * MS;
            [keyed(time, 0, key), keyed(time + lag * u64::from(key > 5), 1, key)]
        };
        let sent = in_time_order((0..400).flat_map(both));
        let harmed = play(&["merge:step=1,by=flow,hold=20ms"], &sent);
        assert!(harmed.counter("restarts") <= 1, "{:?}", harmed.ledger.counters);
        assert_mended("merge:step=1,by=flow", "hold=20ms", &sent, 400);
    }
}

#[test]
fn a_board_that_comes_after_the_others_have_ended_is_no_restart() {
    for count in [40, 400] {
        let all = |key: u32| {
            [0, 0, 1500]
                .into_iter()
                .zip(0..)
                .map(move |(lag, n)| keyed((u64::from(key) * 10 + lag) * MS, n, key))
        };
        let (stage, sent) =
            ("merge:step=1,by=flow,sources=3", in_time_order((0..count).flat_map(all)));
        assert_eq!(play(&[stage], &sent).counter("restarts"), 0);
        assert_mended(stage, "", &sent, count as usize);
    }
}

#[test]
fn nor_is_the_end_of_one_of_two_that_has_lagged_all_along_but_its_next_run_is() {
    let both =
        |key: u32| [0, 1].map(|n| keyed((u64::from(key) * 10 + n * 1500) * MS, n as u16, key));
    let run = in_time_order((0..400).flat_map(both));
    for stage in ["merge:step=1,by=flow,sources=2", "sort:by=flow,sources=2"] {
        assert_eq!(play(&[stage], &run).counter("restarts"), 0, "{stage}");
        let alone = (0..300).map(|key| keyed((6000 + u64::from(key) * 10) * MS, 1, key));
        let outcome = play(&[stage], &Vec::from_iter(run.iter().cloned().chain(alone)));
        let next = outcome.records.iter().skip_while(|out| !out.starts_run);
        assert!(next.filter(|out| !out.is_stray).count() >= 300, "{stage}");
    }
}

#[test]
fn no_hold_is_advised_for_a_board_that_restarts_alone() {
    let all = |key: u32| {
        let own = move |n| if n == 2 { key % 100 } else { key };
        (0..3).map(move |n| keyed(u64::from(key) * 10 * MS, n, own(n)))
    };
    let outcome = play(&["merge:step=1,by=flow"], &Vec::from_iter((0..200).flat_map(all)));
    assert_eq!(kinds(&outcome), [("10.0.0.1:2", "out_of_step")]);
}

#[test]
fn the_advised_hold_mends_any_lags() {
    let mut failures = Vec::new();
    for seed in 0..cases(300).cases {
        let mut rng = Rng::with_seed(seed.into());
        let mut draw = |values: &[u64]| *rng.choice(values).unwrap();
        let (boards, period) = (draw(&[2, 3, 4]), draw(&[1, 7, 30, 110]) * MS);
        let lags = Vec::from_iter((0..boards).map(|_| draw(&[0, 0, 3, 26, 85, 290]) * MS));
        let (hold, onset) = (draw(&[2, 10, 20]), draw(&[0, 40]) as u32);
        let count = (1500 * MS / period).max(100) as u32;
        let sent = in_time_order((0..count).flat_map(|key| {
            let time = move |board, lag| u64::from(key) * period + board * US + lag;
            let lag = move |&lag| if key < onset { 0 } else { lag };
            (0..)
                .zip(lags.iter().map(lag))
                .map(move |(n, lag)| tagged(time(n, lag), n as u16, key, n as u8))
        }));
        let frames = format!("{FRAMES},slots={boards}");
        let stage = ["merge:step=1", "sort:", &frames][seed as usize % 3];
        let records = count as usize * if stage == "sort:" { boards as usize } else { 1 };
        let run = |hold: &str| play(&[&format!("{stage},by=flow,sources={boards},{hold}")], &sent);
        let is_clean = |outcome: &Outcome| {
            outcome.records.len() == records
                && outcome.ledger.lost() == 0
                && outcome.ledger.counters.is_empty()
        };
        let harmed = run(&format!("hold={hold}ms"));
        let advice = harmed.ledger.warnings.iter().find_map(|own| own.help.strip_prefix("give "));
        if !is_clean(&harmed) && !advice.is_some_and(|advice| is_clean(&run(advice))) {
            let (counters, dropped) = (&harmed.ledger.counters, harmed.dropped());
            failures.push(format!(
                "{stage} {period} {lags:?} {hold} {onset}: {advice:?} {counters:?} {dropped:?}"
            ));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_advised_hold_covers_a_source_that_is_behind_or_ahead() {
    for lags in [[0, 0, 7], [0, 30, 30], [0, 9, 40], [0, 0, 90]] {
        let all = |key: u32| {
            (0..3).map(move |n| keyed(u64::from(key) * 100 * US + lags[n] * MS, n as u16, key))
        };
        let sent = in_time_order((0..4000).flat_map(all));
        assert_mended("merge:step=1", "hold=2ms", &sent, 4000);
        assert_mended("sort:sources=3", "hold=2ms", &sent, 12_000);
    }
}

#[test]
fn the_advised_hold_covers_a_frame_that_pauses() {
    for (pause, setting) in [(100 * MS, "hold=10ms"), (2000 * MS, "")] {
        let sent = frames(9, 1, |frame, _, slot| {
            (frame * 8 + slot) * 100 * US + pause * u64::from(frame * 8 + slot > 43)
        });
        assert_mended(&format!("{FRAMES},slots=8"), setting, &sent, 9);
        assert_mended(&format!("{FRAMES},slots=8,each=source"), setting, &sent, 9);
    }
}

#[test]
fn the_advised_hold_covers_a_board_of_na62() {
    let events = Vec::from_iter(Beam::new(1).events().take(8000));
    for (stage, format) in
        [("na62-rich:window=0", Format::Mgp), ("na62-mep:sources=4", Format::Mep)]
    {
        let sent = traffic(&mut Rng::with_seed(1), format, &events).into_iter();
        let sent =
            sent.map(|own| Datagram { at: own.at + 6 * MS * u64::from(own.data[7] == 2), ..own });
        assert_mended(stage, "hold=2ms", &in_time_order(sent), 8000);
    }
}

#[test]
fn memory_is_named_when_it_runs_out_and_the_advised_one_suffices() {
    let sent =
        frames(2000, 2, |frame, module, slot| frame * 500 * US + slot * US + module * 200 * MS);
    assert_mended(&format!("{FRAMES},slots=16"), "memory=256k", &sent, 2000);
}

#[test]
fn a_module_that_lags_by_half_a_period_is_named() {
    for (period, lag, is_named) in
        [(100 * MS, 100 * MS, true), (100 * MS, 40 * MS, false), (900 * US, 900 * US, false)]
    {
        let sent = frames(40, 2, |frame, module, slot| frame * period + slot * US + module * lag);
        let outcome = play(&[&format!("{FRAMES},slots=16,by=flow")], &sent);
        assert_clean(&outcome, 40);
        assert_eq!(kinds(&outcome), [("10.0.0.1:1", "skew")][..usize::from(is_named)]);
    }
}

#[test]
fn a_layout_that_cannot_be_right_is_named() {
    let spec = format!("{FRAMES},slots=8");
    let counts_datagrams = (0..200).map(|n| tagged(u64::from(n) * MS, 1, n, n as u8 % 8));
    assert_eq!(
        kinds(&play(&[&spec], &Vec::from_iter(counts_datagrams))),
        [("the layout", "lone_slots")]
    );
    let never_changes = (0..200).map(|n| {
        let mut own = tagged(u64::from(n) * MS, 1, 7, n % 8);
        own.data[4] = n;
        own
    });
    assert_eq!(kinds(&play(&[&spec], &Vec::from_iter(never_changes))), [("the layout", "layout")]);
}

#[test]
fn an_earlier_stages_wait_is_no_lag() {
    let both = |key: u32| (0..2).map(move |sender| keyed(u64::from(key) * MS, sender, key));
    let sent = (0..1000).flat_map(both).filter(|own| (own.sender, own.at) != (1, 300 * MS));
    let ledger = play(&["reorder", "merge"], &Vec::from_iter(sent)).ledger;
    assert!(ledger.sources.values().all(|source| source["lag_ns"] == 0), "{:?}", ledger.sources);
    assert!(ledger.hold.unwrap().needed_ns >= 64 * MS);
}

#[test]
fn jump_is_taken_with_a_warning() {
    for stage in ["sort", "merge", "na62-mep", "na62-rich"] {
        assert_eq!(kinds(&play(&[&format!("{stage}:jump=9")], &[])), [("`jump`", "option")]);
    }
}
