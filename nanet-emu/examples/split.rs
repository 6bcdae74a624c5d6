//! A card with a stage of its own. `split` cuts each datagram into the messages that it holds,
//! each of which starts with its 16-bit little-endian length.
//!
//! ```text
//! cargo run --example split -- run --channel udp:127.0.0.1:6006 --stage split:skip=4
//! ```

use std::process::ExitCode;

use nanet_emu::Error;
use nanet_emu::stage::{Catalog, Options, Output, Record, Stage};

struct Split {
    /// The bytes before the first message.
    skip: usize,
}

impl Split {
    fn new(options: &mut Options) -> Result<Self, Error> {
        Ok(Self { skip: options.size("skip")?.unwrap_or(0) })
    }

    /// Emits a datagram's messages. `None` if one of them is cut off.
    fn split(&self, record: &Record<'_>, output: &mut Output<'_>) -> Option<()> {
        let mut rest = record.data.get(self.skip..)?;
        while !rest.is_empty() {
            let (length, body) = rest.split_first_chunk()?;
            let message;
            (message, rest) = body.split_at_checked(u16::from_le_bytes(*length).into())?;
            output.emit(&[Record::new(message, record.meta)]);
        }
        Some(())
    }
}

impl Stage for Split {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for record in batch {
            if self.split(record, output).is_none() {
                output.discard("malformed", 1);
            }
        }
    }
}

fn main() -> ExitCode {
    nanet_emu::main_with(Catalog::default().with("split", Split::new))
}
