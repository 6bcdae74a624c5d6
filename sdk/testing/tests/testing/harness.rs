//! A stage of the test's own, without an application.

use std::fs;

use clop_testing::stage::{Catalog, Meta, Output, Record, Stage};
use clop_testing::{Card, CardConfig, Datagram, run_stages};

use crate::US;

/// Joins what comes within 100 us, and drops empty records.
#[derive(Default)]
struct Gather {
    data: Vec<u8>,
    first: Option<Meta>,
}

impl Stage for Gather {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for record in batch {
            assert!(record.data != b"bug", "on purpose");
            match record.data {
                [] => output.discard("empty", 1),
                data => {
                    self.data.extend(data);
                    self.first.get_or_insert(record.meta);
                }
            }
        }
    }

    fn deadline(&self) -> Option<u64> {
        self.first.map(|first| first.arrival + 100_000)
    }

    fn expire(&mut self, output: &mut Output<'_>) {
        self.flush(output);
    }

    fn flush(&mut self, output: &mut Output<'_>) {
        self.first
            .take()
            .into_iter()
            .for_each(|meta| output.emit(&[Record::new(&self.data, meta)]));
        self.data.clear();
    }
}

fn gathering() -> CardConfig {
    let catalog = Catalog::default().with("gather", |_| Ok(Gather::default()));
    CardConfig::new().catalog(catalog).stage("gather")
}

#[test]
fn datagrams_and_time_go_in_and_records_and_counters_come_out() {
    let datagrams = [("a", 0), ("", 1), ("b", 99), ("c", 100), ("d", 150)];
    let datagrams = datagrams.map(|(text, time)| Datagram::new(text).at(time * 1000));
    let outcome = run_stages(gathering(), datagrams).unwrap();
    assert_eq!(outcome.data(), [b"ab", b"cd"]);
    let times = outcome.records.iter().map(|record| (record.meta.arrival, record.at));
    assert_eq!(Vec::from_iter(times), [(0, 100_000), (100_000, 150_000)]);
    assert_eq!(outcome.ledger["stages"][0]["dropped"]["empty"], 1);
}

#[test]
fn a_card_that_keeps_its_records_shows_them_step_by_step() {
    let card = Card::start(gathering().keep_records(true)).unwrap();
    card.send("a").unwrap();
    card.advance(99 * US).unwrap();
    assert_eq!(card.records().unwrap(), []);
    card.advance(US).unwrap();
    assert_eq!(card.records().unwrap()[0].data, b"a");
    assert_eq!(card.records().unwrap(), []);
}

#[test]
fn a_stage_that_panics_fails_the_call() {
    assert!(run_stages(gathering(), ["bug"]).unwrap_err().to_string().contains("has died"));
}

#[test]
fn a_configuration_file_gives_its_chains_and_opens_no_link_or_output() {
    let folder = tempfile::tempdir().unwrap();
    let text = "record = 'run.pcapng'\ndevice = 'device'\nfaults = ['duplicate=1,channel=0']\n\
        channel = [{spec = 'xdp:none0:1', thread = 0}, {spec = 'xdp:none1:1', thread = 1}]\n\
        chain = [{channels = [1], stages = ['strip:bytes=1']}]";
    fs::write(folder.path().join("card.toml"), text).unwrap();
    let datagrams = [0, 1].map(|channel| Datagram::new("ab").channel(channel));
    let config = CardConfig::new().file(folder.path().join("card.toml"));
    assert_eq!(run_stages(config, datagrams).unwrap().data(), [&b"ab"[..], b"ab", b"b"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
