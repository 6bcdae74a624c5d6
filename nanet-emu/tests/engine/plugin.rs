//! Stages that the card loads from a C library.

use crate::compile::compile;
use crate::pipeline::{Scenario, simulate};
use crate::rig::play::{Datagram, US, keyed, play, refusal};

#[test]
fn the_example_packs_expires_flushes_and_counts() {
    let (_folder, spec) = compile(include_str!("../../examples/pack.c"));
    let datagrams = [(1, 2), (2, 0), (3, 9), (4, 3), (900, 1)]
        .map(|(at, length)| Datagram { data: vec![7; length], ..keyed(at * US, at as u16, 0) });
    let outcome = play(&[&format!("{spec},descriptor=bytes=8,wait_us=100")], &datagrams);
    assert_eq!(outcome.data(), [&[2, 0, 7, 7, 0, 0][..], &[3, 0, 7, 7, 7], &[1, 0, 7]]);
    let rows = outcome.records.iter().map(|out| (out.sender, out.arrival / US, out.at / US));
    assert!(rows.eq([(1, 1, 4), (4, 4, 104), (900, 900, 900)]));
    assert_eq!((outcome.dropped(), outcome.counter("timeouts")), (vec![("too_large", 1)], 1));
    assert_eq!(outcome.ledger.sources["open block"]["bytes"], 0);
    assert!(refusal(&format!("{spec},descriptor=big")).contains("says: write descriptor=bytes=N"));
}

#[test]
fn what_is_no_plug_in_of_this_version_is_refused_with_the_cause() {
    let entry = |table| {
        let head = "#include <nanet_stage.h>\nconst nanet_stage *nanet_stage_entry(void)";
        format!("{head} {{ static const nanet_stage table = {{ {table} }}; return &table; }}")
    };
    for (source, cause) in [
        ("int other;".into(), "no `nanet_stage_entry`"),
        (entry(".size = sizeof table, .version = 1"), "version 1"),
        (entry(".size = 8, .version = NANET_STAGE_VERSION"), "too small"),
        (entry(".size = sizeof table, .version = NANET_STAGE_VERSION"), "no `process`"),
    ] {
        let (_folder, spec) = compile(&source);
        assert!(refusal(&spec).contains(cause), "{}", refusal(&spec));
    }
    assert!(refusal("plugin:path=nowhere.so").contains("No such file"));
    assert!(
        refusal(concat!("plugin:path=", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).contains("ELF")
    );
}

#[test]
fn the_example_loses_nothing_behind_faults_at_any_pace() {
    // Where the example's blocks end is left open, so they are compared unpacked.
    let unpack = |blocks: Vec<Vec<u8>>| {
        let (mut records, blocks) = (Vec::new(), blocks.concat());
        let mut rest = &blocks[..];
        while let Some((&length, after)) = rest.split_first_chunk() {
            let record;
            (record, rest) = after.split_at(u16::from_le_bytes(length).into());
            records.push(record.into());
        }
        records
    };
    let (_folder, spec) = compile(include_str!("../../examples/pack.c"));
    let stages = vec![format!("{spec},descriptor=bytes=1000,wait_us=3000")];
    simulate(&Scenario { stages, normalise: unpack, ..Scenario::pass() });
}
