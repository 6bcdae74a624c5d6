//! Saves a raw tap's datagrams as pcapng.

use std::net::Ipv4Addr;

use clop::{Buffer, Device};
use nanet_capture::CaptureWriter;
use nanet_engine::protocol::build::Checksum;
use nanet_sys::output::{Access, Policy};

use super::arguments::Arguments;
use super::file::written;
use crate::error::{Error, Result};

pub struct CaptureFile {
    writer: CaptureWriter,
    epoch: u64,
}

impl CaptureFile {
    /// `None` unless `--out` names a capture. Each of the card's channels is an interface of it.
    pub fn claim(arguments: &Arguments, device: &Device) -> Result<Option<Self>> {
        let Some(path) = arguments.capture() else { return Ok(None) };
        if !arguments.raw {
            let error = Error::new("a capture holds datagrams, and not the stages' records");
            return Err(error.help("add --raw, or give --out another ending"));
        }
        let policy = Policy { access: Some(Access::default()), ..arguments.old_files.policy() };
        let writer = CaptureWriter::claim(path, policy, device.channels().into(), None)?;
        Ok(Some(Self { writer, epoch: nanet_capture::epoch(device.is_live()) }))
    }

    pub fn begin(mut self) -> Result<Self> {
        self.writer.begin().map(|()| self)
    }

    pub fn write(&mut self, buffer: &Buffer) -> Result<()> {
        let rows = buffer.side_table().iter().zip(buffer.details().unwrap_or_default());
        let outcome = rows.zip(buffer.records()).try_for_each(|((row, detail), payload)| {
            let (interface, time) =
                (row.channel().into(), row.arrival().saturating_add(self.epoch));
            let to = detail.destination().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
            // The card may have let damage through, and a right checksum would hide that.
            self.writer.write_on(interface, time, row.sender(), to, payload, Checksum::Absent)
        });
        written(outcome, self.writer.path())
    }

    pub fn flush(&mut self) -> Result<()> {
        written(self.writer.flush(), self.writer.path())
    }

    /// Fails if the tap has `lost` any datagrams, since the file cannot show that.
    pub fn finish(&mut self, lost: u64) -> Result<()> {
        written(self.writer.finish(), self.writer.path())?;
        if lost > 0 {
            let error =
                Error::new(format!("{} lacks {lost} datagrams", self.writer.path().display()));
            return Err(error.help("give more or larger --buffers, or write to a faster disk"));
        }
        Ok(())
    }
}
