//! `array`: makes a typed array, in C order and the host's byte order, of a frame or a plain record.
//!
//! Samples that need no change are not copied: their pieces go on to the router as they came.

mod convert;
mod sample;
mod shape;
mod turn;

use std::mem;

use arrayvec::ArrayVec;
use clop_abi::format::Kind;
use clop_abi::frame::{Ending, Hole, MAX_OVERHEAD, Placement};

use self::convert::Converter;
use self::sample::Sample;
use self::shape::Shape;
use super::carry::Carry;
use super::order::reserve;
use super::outline::Outline;
use super::{Meta, Options, Output, Record, Report, Stage};
use crate::error::{Error, Result};
use crate::prefault::touch;
use crate::record::{BATCH, Pieces};
use crate::recycle::recycle;
use crate::units::show_size;

const MAX_ARRAY: usize = 512 << 20;
const MAX_SENT: usize = 8 << 30;
const DEFAULT_MAX: usize = 1 << 20;
/// A checksum or a footer is shorter than this.
const TRAILER: usize = 64;

pub struct Array {
    sample: Sample,
    shape: Shape,
    takes_frames: bool,
    /// Whether the elements are the bytes that were sent.
    is_unchanged: bool,
    /// Whether all frames also have just the bytes that it needs.
    changes_nothing: bool,
    most_rows: usize,
    record_bytes: usize,
    /// So many bytes beyond the shape are too many for padding.
    too_many: usize,
    converter: Converter,
    /// What follows a frame's array, and the holes of one that was too short.
    ending: Vec<u8>,
    holes: Vec<Hole>,
    /// Only its memory lasts from one frame to the next.
    pieces: Vec<&'static [u8]>,
    /// Room for a whole frame, for a later stage.
    joined: Vec<u8>,
    carry: Carry,
    /// The bytes taken and sent, of the latest record that was trimmed.
    oversized: Option<(usize, usize)>,
}

impl Array {
    pub fn new(options: &mut Options) -> Result<Self> {
        let Outline { mut format, array: limit, table, pieces } = options.input.clone();
        if format.bits.is_some() {
            return Err(Error::new("it follows another `array`").help("keep one of the two"));
        }
        let missing = || Error::missing("type", "TYPE, such as u16le");
        let sample: Sample = options.read("type", str::parse)?.ok_or_else(missing)?;
        if format.kind == Kind::Slices {
            let error = Error::new("cannot make an array of a slice of hits");
            return Err(error.help("give a hit its type in the application, or in `nanet-write`"));
        }
        let mut shape = Shape::read(options)?;
        // With a fixed shape, a plain record of any length does no harm.
        let default = if shape.is_fixed() { MAX_SENT } else { DEFAULT_MAX };
        let limit = match limit {
            Some(limit) => limit,
            None => options.size("max")?.unwrap_or(default).min(MAX_SENT),
        };
        let is_fixed = format.fixed_shape().is_some();
        if is_fixed {
            shape.fix(8 * limit / sample.bits);
        }
        if let needed = (shape.row * sample.bits).div_ceil(8)
            && needed > limit
        {
            return Err(Error::new(format!(
                "`shape` needs {needed} bytes, and a record has at most {limit}"
            ))
            .help("check `type` and `shape`, and the stage before this one"));
        }
        let most_rows = shape.rows(8 * limit / sample.bits);
        let longest = most_rows * shape.row * sample.dtype.size();
        if longest > MAX_ARRAY {
            let error = Error::new(format!("cannot make arrays of {}", show_size(longest)));
            return Err(error.help("make the frames smaller: an array has at most 512MiB"));
        }

        let takes_frames = format.kind != Kind::Plain;
        let too_many = match format.shape[..] {
            [_, Some(slot)] if format.kind == Kind::Slots => slot,
            _ => TRAILER,
        };
        let table = table + size_of::<Hole>();
        let ending = if takes_frames { table + MAX_OVERHEAD } else { 0 };
        (format.dtype, format.shape) = (sample.dtype, shape.output());
        (format.bits, format.axes) = (Some(sample.bits as u32), shape.axes.clone());
        options.output = Outline { format, array: Some(longest), table, pieces: pieces + 1 };
        let is_unchanged = sample.is_native() && !shape.is_turned();
        Ok(Self {
            is_unchanged,
            changes_nothing: is_unchanged && takes_frames && is_fixed && longest == limit,
            record_bytes: longest + ending,
            converter: Converter::new(sample, &shape, longest)?,
            ending: reserve(ending)?,
            holes: reserve(table / size_of::<Hole>())?,
            pieces: reserve(pieces + 1)?,
            joined: reserve(longest + ending)?,
            carry: Carry::default(),
            oversized: None,
            sample,
            shape,
            takes_frames,
            most_rows,
            too_many,
        })
    }

    /// The rows of the array that `data` makes, and how many bytes it needs.
    #[inline]
    fn measure(
        &mut self,
        data: Pieces<'_>,
        meta: &Meta,
        output: &mut Output<'_>,
    ) -> Option<(usize, usize)> {
        let sent = data.length();
        let rows = self.shape.rows(8 * sent / self.sample.bits);
        let needed = (rows * self.shape.row * self.sample.bits).div_ceil(8);
        if rows > self.most_rows {
            return self.discard("too_large", meta, output);
        } else if needed > sent && !self.takes_frames {
            return self.discard("malformed", meta, output);
        } else if needed < sent {
            // After any trailer, a last slot is filled up with one byte. Anything else is data.
            let mut rest = data.bytes_from(needed + TRAILER);
            let filler = rest.next();
            if sent - needed < self.too_many.min(needed) && rest.all(|own| Some(own) == filler) {
                output.count("padding_bytes", (sent - needed) as u64);
            } else {
                output.count("trimmed", 1);
                self.oversized = Some((needed, sent));
            }
        }
        Some((rows, needed))
    }

    #[cold]
    fn discard<T>(
        &mut self,
        reason: &'static str,
        meta: &Meta,
        output: &mut Output<'_>,
    ) -> Option<T> {
        self.carry.save(*meta);
        output.discard(reason, 1);
        None
    }

    fn take_plain(&mut self, meta: Meta, data: Pieces<'_>, output: &mut Output<'_>) -> Option<()> {
        let (rows, needed) = self.measure(data, &meta, output)?;
        let (meta, sent) = (self.carry.apply(meta), data.first(needed));
        let array = match self.is_unchanged {
            true => sent,
            false => self.converter.convert(self.sample, &self.shape, rows, sent.iter()).into(),
        };
        output.emit_pieces(meta, array, &mut self.joined);
        Some(())
    }

    fn take_frame(&mut self, meta: Meta, data: Pieces<'_>, output: &mut Output<'_>) -> Option<()> {
        // `assemble` keeps all that follows the array in one piece.
        let ending = data.iter().last().and_then(|tail| Ending::parse(tail, data.length()));
        let mut ending = ending.or_else(|| self.discard("malformed", &meta, output))?;
        let (rows, needed) = self.measure(data.first(ending.array), &meta, output)?;
        let sent = data.first(needed.min(ending.array));
        if let (Placement::Offsets { bytes, holes }, lacking @ 1..) =
            (ending.placement, needed - sent.length())
        {
            add_final_hole(holes, bytes, needed as u32, &mut self.holes);
            ending.placement = Placement::Offsets { bytes: needed as u32, holes: &self.holes };
            ending.missing += lacking as u32;
            output.count("missing_bytes", lacking as u64);
        }
        ending.array = rows * self.shape.row * self.sample.dtype.size();
        self.ending.clear();
        ending.append_to(&mut self.ending);

        let mut pieces: Vec<&[u8]> = recycle(mem::take(&mut self.pieces));
        match self.is_unchanged && sent.length() == needed {
            true => pieces.extend(sent.iter().filter(|piece| !piece.is_empty())),
            false => {
                pieces.push(self.converter.convert(self.sample, &self.shape, rows, sent.iter()))
            }
        }
        pieces.push(&self.ending);
        let whole = Pieces::new(&[], &pieces, ending.array + self.ending.len());
        output.emit_pieces(
            self.carry.apply(meta),
            whole.expect("every byte is there"),
            &mut self.joined,
        );
        self.pieces = recycle(pieces);
        Some(())
    }

    fn take(&mut self, meta: Meta, data: Pieces<'_>, output: &mut Output<'_>) {
        match self.takes_frames {
            true => self.take_frame(meta, data, output),
            false => self.take_plain(meta, data, output),
        };
    }
}

/// Gives `all` the holes of a frame of so many `bytes`, and one from there to `end`.
fn add_final_hole(holes: &[Hole], bytes: u32, end: u32, all: &mut Vec<Hole>) {
    all.clear();
    all.extend_from_slice(holes);
    let start = all.pop_if(|last| last.end == bytes).map_or(bytes.into(), |last| last.start);
    all.push(Hole { start, end: end.into() });
}

impl Stage for Array {
    fn sees_gaps(&self) -> bool {
        false
    }

    fn changes_nothing(&self) -> bool {
        self.changes_nothing
    }

    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        if self.takes_frames || !self.is_unchanged {
            return batch.iter().for_each(|own| self.take(own.meta, own.data.into(), output));
        }
        for batch in batch.chunks(BATCH) {
            let mut arrays = ArrayVec::<_, BATCH>::new();
            for Record { data, meta } in batch {
                if let Some((_, needed)) = self.measure((*data).into(), meta, output) {
                    arrays.push(Record::new(&data[..needed], self.carry.apply(*meta)));
                }
            }
            output.emit(&arrays);
        }
    }

    fn process_pieces(
        &mut self,
        meta: Meta,
        data: Pieces<'_>,
        _: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) {
        self.take(meta, data, output);
    }

    fn prefault(&mut self) {
        if !self.is_unchanged {
            self.converter.prefault();
        }
        touch(self.ending.spare_capacity_mut());
        touch(self.pieces.spare_capacity_mut());
        touch(self.joined.spare_capacity_mut());
    }

    fn report(&self, report: &mut Report<'_>) {
        report.0.record_bytes = Some(self.record_bytes);
        if let Some((needed, sent)) = self.oversized {
            let message = format!("takes {needed} of a record's {sent} bytes, and loses the rest");
            report.warn("the shape", "trimmed", &message, "check `type` and `shape`");
        }
    }
}
