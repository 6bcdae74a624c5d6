//! Captures as labs have them. Wireshark's tools confirm what each file holds.

mod clock;
mod compression;
mod copies;
mod layers;
mod material;
mod options;
mod sending;
mod sharing;

use crate::harness::{Place, has};
use crate::replay::{Replayed, replay_with};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

fn replay(file: &[u8]) -> Replayed {
    replay_with(&[file], "--channel pcap:0", "")
}

fn arrivals(replayed: &Replayed) -> Vec<u64> {
    replayed.records.iter().map(|row| row["arrival"].as_u64().unwrap()).collect()
}

/// The output of a line of the shell that reads `file` as `in`. Without the program, the test is skipped.
fn tool(line: &str, file: &[u8]) -> Option<Vec<u8>> {
    let place = has(line.split(' ').next()?).then(|| Place::with("in", file))?;
    place.shell(&format!("({line}) > out")).succeeded();
    Some(place.read("out"))
}

/// What tshark finds in one field of each packet.
fn tshark(field: &str, file: &[u8]) -> Option<Vec<String>> {
    let output = tool(&format!("tshark -n -r in -T fields -e {field}"), file)?;
    Some(String::from_utf8(output).unwrap().lines().map(Into::into).collect())
}
