//! Real detector traffic, from the folder that `NANET_CAPTURES` names.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use nanet_testbed::skip::captures_folder;
use sha2::{Digest, Sha256};

use crate::harness::{Bench, ProcessExt};
use crate::replay::{Replayed, replay_with};

/// One line of the manifest, by column.
type Entry = HashMap<String, String>;

fn manifest(folder: &Path) -> Vec<Entry> {
    let text = fs::read_to_string(folder.join("MANIFEST.tsv"))
        .expect("NANET_CAPTURES has no MANIFEST.tsv");
    let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
    let columns = lines.next().unwrap();
    let entries: Vec<Entry> = lines.map(|line| columns.clone().zip(line).collect()).collect();
    assert!(!entries.is_empty(), "the manifest lists no capture");
    entries
}

fn check(entry: &Entry, data: &[u8], records: u64) {
    let found =
        [records.to_string(), data.len().to_string(), format!("{:x}", Sha256::digest(data))];
    let expected =
        ["datagrams", "payload_bytes", "payload_sha256"].map(|column| entry[column].clone());
    assert_eq!(found, expected, "{}", entry["file"]);
}

fn through_pcap(folder: &Path, entry: &Entry) -> Replayed {
    let file = fs::read(folder.join(&entry["file"])).unwrap();
    replay_with(&[&file], &format!("--channel pcap:0:{}", entry["ports"]), "")
}

#[test]
fn each_matches_its_manifest_through_the_pcap_link() {
    let Some(folder) = captures_folder() else { return };
    for entry in manifest(&folder) {
        let replayed = through_pcap(&folder, &entry);
        check(&entry, &replayed.data, replayed.ledger.records.delivered);
        replayed.exit.succeeded();
    }
}

#[test]
fn each_matches_its_manifest_through_tcpreplay_and_af_xdp() {
    let Some(folder) = captures_folder() else { return };
    let mut entries = manifest(&folder);
    entries.retain(|entry| entry["live"] != "no");
    assert!(!entries.is_empty(), "the manifest has no capture to send live");
    for entry in &entries {
        let Some(bench) = Bench::new(1, 9000) else { return };
        let channel = format!("--promiscuous --channel xdp:card0:{}", entry["ports"]);
        let mut card = bench.start(&channel);
        let mut recv = card.client("recv --out data");
        bench.replay(&folder.join(&entry["file"]));
        let ledger = card.stop();
        recv.wait().succeeded();

        let data = card.place.read("data");
        assert_eq!((ledger.lost(), &*ledger.channels[0].mode), (0, "native-copy"));
        check(entry, &data, ledger.records.delivered);
    }
}
