//! `clop::LookBack` behind the `hits` stage, against a plain search of what was sent.

use std::iter;

use clop::{Answer, ClopConfig, Coverage, LookBack, Ring};
use clop_testing::{Card, CardConfig, Datagram};
use fastrand::Rng;

use crate::{US, closed, start};

const HITS: &str = "hits:size=8,time=u64le@0,slice=1000,overlap=100,ordered=true";

/// A time and a board.
type Hit = (u64, u16);

fn datagram(board: u16, times: impl IntoIterator<Item = u64>) -> Datagram {
    let payload = Vec::from_iter(times.into_iter().flat_map(u64::to_le_bytes));
    Datagram::new(payload).sender(([10, 0, 0, 1 + board as u8], 5000))
}

fn hits(answer: &Answer) -> Vec<Hit> {
    answer.slice().hits().map(|hit| (hit.time, hit.source)).collect()
}

fn outline(answer: Answer) -> (Coverage, Vec<u64>) {
    (answer.coverage, answer.slice().hits().map(|hit| hit.time).collect())
}

/// A slice to each buffer.
struct Rig {
    card: Card,
    ring: Ring,
    look_back: LookBack,
}

impl Rig {
    fn new(sources: usize, buffers: usize) -> Self {
        let config = CardConfig::new().stage(format!("{HITS},sources={sources}"));
        let (card, ring) = start(config, ClopConfig::new(buffers, 4096).max_records(1));
        Self { look_back: LookBack::new(&ring).unwrap(), card, ring }
    }

    fn send(&mut self, times: impl IntoIterator<Item = u64>) {
        for time in times {
            self.card.send(datagram(0, [time])).unwrap();
            self.read();
        }
    }

    fn pause(&mut self) {
        self.card.advance(3_000_000 * US).unwrap();
        self.read();
    }

    fn read(&mut self) {
        for buffer in closed(&mut self.ring) {
            self.look_back.push(buffer).unwrap();
            while self.look_back.next_slice().unwrap().is_some() {}
        }
    }

    fn get(&self, start: u64, length: u64) -> (Coverage, Vec<u64>) {
        outline(self.look_back.get(start, length))
    }

    fn answers(&mut self) -> Vec<(u64, (Coverage, Vec<u64>))> {
        self.look_back.answers().map(|answer| (answer.tag, outline(answer))).collect()
    }
}

#[test]
fn every_window_has_the_hits_that_a_search_finds() {
    for (seed, options, size, wrap) in [
        (1, "", 1 << 16, u64::MAX),
        (2, "", 512, u64::MAX),
        (3, ",wrap=64000", 512, 64_000),
        (4, ",memory=520k", 1 << 16, u64::MAX),
    ] {
        // Bursts, with empty slices between them.
        let rng = &mut Rng::with_seed(seed);
        let mut sent: Vec<Hit> = Vec::new();
        for burst in 0..40 {
            let (start, count) =
                (burst * 4700 + rng.u64(..1000), if burst == 20 { 1500 } else { 90 });
            sent.extend((0..count).map(|n| (start + rng.u64(..1500), n % 3)));
        }
        sent.sort_unstable();
        let mut datagrams = Vec::new();
        for board in 0..3 {
            let own = Vec::from_iter(sent.iter().filter(|hit| hit.1 == board).map(|hit| hit.0));
            let times = |some: &[u64]| Vec::from_iter(some.iter().map(|time| time % wrap));
            datagrams.extend(own.chunks(10).map(|some| datagram(board, times(some)).at(some[0])));
        }
        datagrams.sort_by_key(|datagram| datagram.at);
        let config = CardConfig::new().stage(format!("{HITS},sources=3{options}")).replay(true);
        let (card, mut ring) = start(config, ClopConfig::new(512, size).max_records(1));
        card.play(datagrams).unwrap();
        card.end().unwrap();

        let mut look_back = LookBack::new(&ring).unwrap();
        let (mut windows, mut parts) = (Vec::new(), 0);
        let (mut now, mut latest) = (0, 0);
        for buffer in iter::from_fn(|| ring.wait().unwrap()) {
            look_back.push(buffer).unwrap();
            while let Some(slice) = look_back.next_slice().unwrap() {
                let start = slice.span().start;
                now += if start < latest { start + wrap - latest } else { start - latest };
                (latest, parts) = (start, parts + slice.part());
                for _ in 0..if (3000..175_000).contains(&now) { 10 } else { 0 } {
                    let (back, length) = (rng.u64(..4000), rng.u64(..5000));
                    look_back.request(
                        (start + 2000).wrapping_sub(back),
                        length,
                        windows.len() as u64,
                    );
                    windows.push(Some(now + 2000 - back..now + 2000 - back + length));
                }
            }
        }
        assert_eq!(parts > 0, seed > 1, "{seed}");
        for answer in look_back.answers() {
            let window = windows[answer.tag as usize].take().unwrap();
            let wraps = window.start - window.start % wrap;
            let wanted = sent.iter().filter(|hit| window.contains(&hit.0));
            assert_eq!(answer.coverage, Coverage::Whole, "{seed} {window:?}");
            assert_eq!(answer.slice().span(), window.start - wraps..window.end - wraps);
            assert_eq!(hits(&answer), Vec::from_iter(wanted.map(|hit| (hit.0 - wraps, hit.1))));
            assert!(answer.slice().hits().all(|hit| hit.data == (hit.time % wrap).to_le_bytes()));
        }
        assert!(windows.len() > 500 && windows.iter().all(Option::is_none));
    }
}

#[test]
fn an_answer_says_how_much_is_there_and_the_ring_keeps_turning() {
    let mut rig = Rig::new(1, 8);
    assert_eq!(rig.get(0, 10), (Coverage::NotYet, vec![]));
    rig.send((0..30).flat_map(|slice| [slice * 1000 + 50, slice * 1000 + 500]));
    assert_eq!(rig.ring.totals().lost, 0);

    // It holds two slices, and the overlap of the second.
    assert_eq!(rig.get(26_000, 1000), (Coverage::TooOld, vec![]));
    assert_eq!(rig.get(26_000, 1100), (Coverage::PartlyTooOld, vec![27_050]));
    assert_eq!(rig.look_back.get(26_000, 1100).slice().span(), 27_000..27_100);
    assert_eq!(rig.get(27_500, 1600), (Coverage::Whole, vec![27_500, 28_050, 28_500, 29_050]));
    assert_eq!(rig.get(28_600, 501), (Coverage::NotYet, vec![29_050]));
}

#[test]
fn an_early_request_waits_and_holds_up_no_other() {
    let mut rig = Rig::new(1, 16);
    rig.look_back.request(1 << 50, 10, 1);
    rig.look_back.request(5000, 10, 2);
    rig.look_back.request(20_u64.wrapping_sub(100), 200, 3);
    rig.send([20, 1500]);
    assert_eq!(rig.answers(), [(3, (Coverage::Whole, vec![20]))]);
    rig.send([9500, 10_500]);
    assert_eq!(rig.answers(), [(2, (Coverage::Whole, vec![]))]);

    (0..1 << 16).for_each(|_| rig.look_back.request(9000, 5000, 4));
    assert_eq!(rig.answers(), [(1, (Coverage::NotYet, vec![]))]);
    rig.look_back.end();
    assert!(rig.answers() == vec![(4, (Coverage::NotYet, vec![9500])); 1 << 16]);
}

#[test]
fn lost_slices_are_not_taken_for_empty_ones() {
    let config =
        CardConfig::new().stage(format!("{HITS},sources=1")).stage("filter:keep=u64le@0!=2500");
    let (card, ring) = start(config, ClopConfig::new(64, 4096).max_records(1));
    let mut rig = Rig { look_back: LookBack::new(&ring).unwrap(), card, ring };
    rig.send([500, 1500, 2500, 3500, 5500, 6500]);
    assert_eq!(rig.get(1000, 1000), (Coverage::Whole, vec![1500]));
    assert_eq!(rig.get(1000, 1001), (Coverage::Incomplete, vec![1500]));
    assert_eq!(rig.get(2999, 1000), (Coverage::Incomplete, vec![3500]));
    assert_eq!(rig.get(3000, 3000), (Coverage::Whole, vec![3500, 5500]));
}

#[test]
fn an_absent_source_is_named() {
    let mut rig = Rig::new(2, 64);
    rig.card.send(datagram(1, [600])).unwrap();
    rig.card.send(datagram(1, [1600])).unwrap();
    for time in (500..9000).step_by(1000) {
        rig.send([time]);
        rig.card.advance(300_000 * US).unwrap();
    }
    assert_eq!(rig.get(0, 1000), (Coverage::Whole, vec![500, 600]));
    let answer = rig.look_back.get(0, 3000);
    assert!(answer.slice().sources().map(|source| source.is_absent).eq([false, true]));
    assert_eq!(outline(answer), (Coverage::Incomplete, vec![500, 600, 1500, 1600, 2500]));
}

#[test]
fn a_restart_ends_the_wait_and_a_stray_does_not() {
    let mut rig = Rig::new(1, 256);
    rig.send([500, 1500, 2500]);
    rig.look_back.request(4000, 9000, 1);
    rig.card.send(datagram(0, [3500, 3501, 3502, 3503, 3504, 1 << 40])).unwrap();
    for time in (4500..12_000).step_by(1000) {
        rig.card.advance(200_000 * US).unwrap();
        rig.send([time]);
    }
    rig.pause();
    assert_eq!(rig.card.ledger().unwrap()["stages"][0]["counters"]["strays"], 1);
    assert_eq!((rig.answers(), rig.get(1500, 1)), (vec![], (Coverage::Whole, vec![1500])));

    rig.send([1200, 2200, 3200]);
    rig.pause();
    let old = Vec::from_iter((4500..12_000).step_by(1000));
    assert_eq!(rig.answers(), [(1, (Coverage::NotYet, old))]);
    assert_eq!(rig.get(0, 3000), (Coverage::PartlyTooOld, vec![1200, 2200]));
    assert_eq!(rig.look_back.get(1000, 1).slice().run(), 1);
}

#[test]
fn what_it_cannot_use_is_refused() {
    let (card, mut ring) = start(CardConfig::new(), ClopConfig::new(4, 64).max_records(1));
    let short = card.device().unwrap().register(ClopConfig::new(3, 64)).unwrap();
    assert!(<LookBack>::new(&short).unwrap_err().to_string().contains("4 buffers or more"));

    let mut look_back = LookBack::new(&ring).unwrap();
    card.play(["one", "two"].map(Datagram::new)).unwrap();
    let [first, second] = closed(&mut ring).try_into().unwrap();
    look_back.push(second).unwrap();
    assert!(look_back.next_slice().unwrap_err().to_string().contains("not a slice"));
    assert!(look_back.push(first).unwrap_err().to_string().contains("or a later one"));
}
