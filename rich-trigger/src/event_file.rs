//! A file of M2EGP events, read one at a time.

use std::io::Read;

use anyhow::{Result, bail};
use na62::m2egp::{self, Event};

pub struct EventFile<R> {
    source: R,
    bytes: Vec<u8>,
    number: u64,
    offset: u64,
}

impl<R: Read> EventFile<R> {
    pub fn new(source: R) -> Self {
        Self { source, bytes: Vec::with_capacity(m2egp::ROOM), number: 0, offset: 0 }
    }

    /// The next event, or `None` at a clean end.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let (number, offset) = (self.number, self.offset);
        self.bytes.clear();
        // An event is as long as a whole number of headers.
        while let Err(na62::Error::Truncated) = Event::parse(&self.bytes) {
            let mut part = self.source.by_ref().take(m2egp::HEADER as u64);
            match (part.read_to_end(&mut self.bytes)?, self.bytes.len()) {
                (m2egp::HEADER, _) => {}
                (_, 0) => return Ok(None),
                (_, length) => bail!(
                    "it is cut off {length} bytes into event {number}, which starts at byte {offset}\n\
                     help: the events before that are whole; `head -c {offset}` keeps them"
                ),
            }
        }
        let Ok(event) = Event::parse(&self.bytes) else {
            bail!(
                "event {number}, at byte {offset}, lacks the 0xFFFF of an M2EGP header\n\
                 help: give a file such as `nanet-emu recv --out` writes behind `--stage na62-rich`"
            )
        };
        (self.number, self.offset) = (number + 1, offset + self.bytes.len() as u64);
        Ok(Some(event))
    }
}
