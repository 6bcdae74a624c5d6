//! The NIC's timestamps, as the library and `recv` show them.
//!
//! No link on loopback has any, so they come from a test's card.

use std::path::Path;

use clop::{ClopConfig, Detail, Device, Ring};
use nanet_emu::card::testing::{Card, CardConfig, Datagram};
use serde_json::{Value, json};

use crate::compile::compile;
use crate::harness::{Exit, Place, next};

const TIMES: [u64; 3] = [1_700_000_000_000_000_001, 0, 5];

/// Gives `client` a record for each of [`TIMES`].
fn with_card<T>(client: impl FnOnce(&Path) -> T) -> T {
    let card = Card::start(CardConfig::new().replay(true)).unwrap();
    card.play(TIMES.map(|time| Datagram::new("data").nic_time(time))).unwrap();
    card.end().unwrap();
    client(card.path())
}

fn times(register: impl FnOnce(Device) -> Result<Ring, clop::Error>) -> Option<Vec<Option<u64>>> {
    let buffer = with_card(|path| next(&mut register(Device::open(path).unwrap()).unwrap()));
    assert_eq!(buffer.data(), b"datadatadata");
    buffer.details().map(|table| table.iter().map(Detail::nic_time).collect())
}

#[test]
fn a_clop_that_asks_has_them_in_shared_and_in_its_own_memory() {
    let config = || ClopConfig::new(2, 100).details(true);
    let expected = Some(vec![Some(TIMES[0]), None, Some(TIMES[2])]);
    assert_eq!(times(|device| device.register(config())), expected);
    assert_eq!(times(|device| device.register_in(config(), vec![vec![0; 100]; 2])), expected);
    assert_eq!(times(|device| device.register(config().details(false))), None);
}

#[test]
fn recv_writes_each_or_null() {
    let recv =
        |path: &Path| Exit::of(Place::new().emu("recv --records -").env("NANET_DEVICE", path));
    let lines = with_card(recv).succeeded().stdout;
    let time = |line| serde_json::from_str::<Value>(line).unwrap().get("nic_time").unwrap().clone();
    assert_eq!(lines.lines().map(time).collect::<Value>(), json!([TIMES[0], null, TIMES[2]]));
}

#[test]
fn a_plug_in_sees_and_sets_the_details() {
    let (_folder, plug_in) = compile(
        "#include <nanet_stage.h>
         static void process(void *state, const nanet_record *batch, size_t count,
                             const nanet_output *output) {
             (void)state;
             for (size_t n = 0; n < count; n++) {
                 nanet_record record = batch[n];
                 record.is_stray = record.nic_time == 5;
                 record.starts_run = record.destination_port == 7;
                 record.queue_wait += 9;
                 output->emit(output, &record, 1);
             }
         }
         const nanet_stage *nanet_stage_entry(void) {
             static const nanet_stage table = {
                 .size = sizeof table, .version = NANET_STAGE_VERSION, .process = process};
             return &table;
         }",
    );
    let card = Card::start(CardConfig::new().stage(&plug_in).stage(plug_in)).unwrap();
    let config = ClopConfig::new(2, 100).details(true);
    let mut ring = Device::open(card.path()).unwrap().register(config).unwrap();
    let to = "10.1.2.3:7".parse().unwrap();
    card.play([Datagram::new("a").nic_time(5), Datagram::new("b").destination(to)]).unwrap();
    card.end().unwrap();
    let buffer = next(&mut ring);
    let [a, b] = buffer.details().unwrap() else { panic!("{buffer:?}") };
    assert_eq!((a.nic_time(), a.is_stray(), a.starts_run()), (Some(5), true, false));
    assert_eq!((b.destination(), b.is_stray(), b.starts_run()), (Some(to), false, true));
    assert_eq!(a.queue_wait().unwrap().as_nanos(), 18);
}
