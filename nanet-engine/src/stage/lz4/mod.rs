//! `lz4-compress` and `lz4-decompress`: one record in, one out, and never more than `max` bytes.

mod frame;

use lz4_flex::block::{self, CompressTable, DecompressError};

use super::carry::Carry;
use super::{Options, Output, Record, Stage};
use crate::error::{Error, Result};

const MALFORMED: &str = "malformed";
const TOO_LARGE: &str = "too_large";
/// The largest block that a frame can have.
const MAX_BLOCK: usize = 4 << 20;

#[derive(Clone, Copy)]
enum Format {
    Frame,
    Block,
}

/// Reads the `format` key, and `max`: the length of the longest uncompressed record.
fn read(options: &mut Options) -> Result<(Format, usize)> {
    let format = options.choice("format", [("frame", Format::Frame), ("block", Format::Block)])?;
    match options.size("max")?.unwrap_or(1 << 20) {
        max @ 1..=MAX_BLOCK => Ok((format, max)),
        max => Err(Error::new(format!("cannot bound records at {max} bytes"))
            .help("give `max` from 1 to 4MiB")),
    }
}

fn reason(error: DecompressError) -> &'static str {
    if matches!(error, DecompressError::OutputTooSmall { .. }) { TOO_LARGE } else { MALFORMED }
}

/// A stage that converts each record on its own. `convert` writes into `buffer`, and returns the
/// new length or the reason to drop the record.
struct Converter<F> {
    convert: F,
    buffer: Box<[u8]>,
    carry: Carry,
}

pub fn compress(options: &mut Options) -> Result<impl Stage + use<>> {
    let ((format, max), mut table) = (read(options)?, CompressTable::large());
    let convert = move |plain: &[u8], packed: &mut [u8]| {
        let mut compress =
            |room: &mut [u8]| block::compress_into_with_table(plain, room, &mut table).ok();
        let length = match format {
            _ if plain.len() > max => None,
            Format::Frame => frame::write(plain, packed, compress),
            Format::Block => compress(packed),
        };
        length.ok_or(TOO_LARGE)
    };
    let buffer = vec![0; block::get_maximum_output_size(max) + frame::OVERHEAD].into();
    Ok(Converter { convert, buffer, carry: Carry::default() })
}

pub fn decompress(options: &mut Options) -> Result<impl Stage + use<>> {
    let (format, max) = read(options)?;
    let convert = move |packed: &[u8], plain: &mut [u8]| match format {
        Format::Frame => frame::read(packed, plain),
        Format::Block => block::decompress_into(packed, plain).map_err(reason),
    };
    Ok(Converter { convert, buffer: vec![0; max].into(), carry: Carry::default() })
}

impl<F: FnMut(&[u8], &mut [u8]) -> Result<usize, &'static str> + Send> Stage for Converter<F> {
    fn sees_gaps(&self) -> bool {
        false
    }

    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for record in batch {
            let meta = self.carry.apply(record.meta);
            match (self.convert)(record.data, &mut self.buffer) {
                Ok(length) => output.emit(&[Record::new(&self.buffer[..length], meta)]),
                Err(reason) => {
                    self.carry.save(meta);
                    output.discard(reason, 1);
                }
            }
        }
    }
}
