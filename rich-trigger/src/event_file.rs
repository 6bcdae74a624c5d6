//! A file of M2EGP events, read one at a time.

use std::io::Read;
use std::iter;

use anyhow::{Result, bail, ensure};
use na62::m2egp::{self, Event};

/// Each event's bytes, up to a clean end.
pub fn read(mut source: impl Read) -> impl Iterator<Item = Result<Vec<u8>>> {
    let (mut number, mut offset) = (0_u64, 0);
    let mut next = move || {
        let mut bytes = Vec::new();
        // An event is as long as a whole number of headers.
        while let Err(na62::Error::Truncated) = Event::parse(&bytes) {
            let mut part = source.by_ref().take(m2egp::HEADER as u64);
            match (part.read_to_end(&mut bytes)?, bytes.len()) {
                (m2egp::HEADER, _) => {}
                (_, 0) => return Ok(None),
                (_, length) => bail!(
                    "it is cut off {length} bytes into event {number}, which starts at byte {offset}\n\
                     help: the events before that are whole; `head -c {offset}` keeps them"
                ),
            }
        }
        ensure!(
            Event::parse(&bytes).is_ok(),
            "event {number}, at byte {offset}, lacks the 0xFFFF of an M2EGP header\n\
             help: give a file such as `nanet-emu recv --out` writes behind `--stage na62-rich`"
        );
        (number, offset) = (number + 1, offset + bytes.len() as u64);
        Ok(Some(bytes))
    };
    iter::from_fn(move || next().transpose()).fuse()
}
