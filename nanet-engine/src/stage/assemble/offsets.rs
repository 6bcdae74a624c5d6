//! The layout of `at`: a datagram gives its payload's byte offset, in a frame or in a stream.

use std::ops::Range;

use clop_abi::frame;

use super::columns::Columns;
use super::draft::Outlet;
use super::offset_frame::{Frame, has_header, leader, piece, place, with_header};
use super::payload::Payload;
use super::{Fit, Layout, MAX_FRAME, Misfit};
use crate::error::{Error, Result};
use crate::field::Expression;
use crate::record::Pieces;
use crate::stage::Options;
use crate::stage::order::{Claim, Context, Due, Key, Needs, Part, Wrap};
use crate::stage::outline::Outline;

const DEFAULT_MAX: usize = 1 << 20;
/// Far more than any stream has, and within the range of a key that does not wrap.
const STREAM: Range<i128> = -(1 << 76)..1 << 76;

pub struct Offsets {
    at: Expression,
    framing: Framing,
    payload: Payload,
    /// Whether datagrams are held whole, for the columns. One that is cut in two is not.
    holds_headers: bool,
    /// The most bytes in a frame.
    max: usize,
    frame: Frame,
}

/// How a datagram's frame is known, and where that ends.
enum Framing {
    Length {
        key: Key,
        bytes: Expression,
    },
    Last {
        key: Key,
        is_last: Expression,
    },
    /// An endless stream is cut after every `max` bytes.
    Stream(Wrap),
}

impl Offsets {
    pub fn read(options: &mut Options, columns: &Columns) -> Result<Self> {
        let at = options.expression("at")?;
        let at = at.ok_or_else(|| Error::missing("at", "FIELD, the payload's byte offset"))?;
        let (bytes, last) = (options.length("bytes")?, options.expression("last")?);
        let max = read_max(options, bytes.as_ref())?;
        let framing = match (bytes, last) {
            (None, None) => {
                let what = "N or FIELD, the frame's length; or last=TEST for its final datagram";
                return Err(Error::missing("bytes", what));
            }
            (Some(_), Some(_)) => {
                return Err(
                    Error::new("`last` is given beside `bytes`").help("keep one of the two")
                );
            }
            (Some(Expression::Number(_)), _)
                if !Key::is_given(options) && at.constant().is_none() =>
            {
                Framing::Stream(read_stream_wrap(options, &at, max as i128)?)
            }
            _ if !Key::is_given(options) => {
                let what = "FIELD; or for a byte stream, give `at` a field and `bytes` a number";
                return Err(Error::missing("key", what));
            }
            (Some(bytes), _) => Framing::Length { key: Key::read(options)?, bytes },
            (_, Some(never)) if never.constant() == Some(0) => {
                return Err(Error::new("`last` never holds").help("give it a test of a field"));
            }
            (_, Some(is_last)) => Framing::Last { key: Key::read(options)?, is_last },
        };
        if let Some(at) = at.constant().filter(|at| !(0..max as i128).contains(at)) {
            let error = Error::new(format!("a frame of {max} bytes has no byte {at}"));
            return Err(error.help(format!("give `at` from 0 to {}, or a field", max - 1)));
        }
        if columns.has_leader() && matches!(framing, Framing::Stream(_)) {
            let error = Error::new("a byte stream has no `leader`");
            return Err(error.help("give `key`, or leave those datagrams out with a `filter`"));
        }
        let may_lack_length = matches!(framing, Framing::Last { .. });
        let frame = Frame::new(max, may_lack_length, columns.count(), options)?;
        let (payload, holds_headers) = (Payload::read(options)?, columns.need_every_header());
        Ok(Self { at, framing, payload, holds_headers, max, frame })
    }

    #[inline(always)]
    fn claim_payload(&self, data: &Pieces<'_>, from: usize) -> Result<Fit, Misfit> {
        let value = |expression: &Expression| expression.evaluate(data).ok_or(Misfit::Malformed);
        let at = value(&self.at)?;
        let payload = self.payload.of(data, None).filter(|_| STREAM.contains(&at));
        let payload = payload.ok_or(Misfit::Malformed)?;
        match &self.framing {
            Framing::Stream(_) if payload.is_empty() => Err(Misfit::Empty),
            Framing::Stream(wrap) => Ok(self.cut(at, payload, from, *wrap)),
            _ if at < 0 => Err(Misfit::Malformed),
            Framing::Length { key, bytes } => {
                let key = key.of(data).ok_or(Misfit::Malformed)?;
                let length = self.within_max(value(bytes)?)?;
                if at + i128::from(!payload.is_empty()) > length as i128 {
                    return Err(Misfit::Malformed);
                }
                let end = payload.end.min(payload.start + length - at as usize);
                let whole = fit(key, at as usize, payload.start..end, Some(length));
                Ok(Fit { is_trimmed: end < payload.end, ..whole })
            }
            Framing::Last { key, is_last } => {
                let (key, is_last) = (key.of(data).ok_or(Misfit::Malformed)?, value(is_last)? != 0);
                let end = self.within_max(at + payload.len() as i128)?;
                let mut fit =
                    Fit { length: 0, ..fit(key, at as usize, payload, is_last.then_some(end)) };
                // Until the last has come, there is no telling how much a frame lacks.
                fit.claim.weight += u32::from(is_last) * Claim::UNKNOWN;
                Ok(fit)
            }
        }
    }

    /// Claims what a stream's datagram has of one frame, from its byte `from` on.
    fn cut(&self, at: i128, payload: Range<usize>, from: usize, wrap: Wrap) -> Fit {
        let from = from.max(payload.start);
        let at = at + (from - payload.start) as i128;
        let key = at.div_euclid(self.max as i128);
        let start = (at - key * self.max as i128) as usize;
        let end = payload.end.min(from + self.max - start);
        let mut fit = fit(wrap.key(key), start, from..end, Some(self.max));
        fit.claim.has_more = end < payload.end;
        fit
    }

    fn within_max(&self, length: i128) -> Result<usize, Misfit> {
        match usize::try_from(length) {
            Ok(length) if length <= self.max => Ok(length),
            _ if length < 0 => Err(Misfit::Malformed),
            _ => Err(Misfit::TooLarge(length)),
        }
    }
}

/// The `payload` of a datagram, for offset `at` of a frame of this `length`.
#[inline(always)]
fn fit(key: i128, at: usize, payload: Range<usize>, length: Option<usize>) -> Fit {
    let (claim, room) = (piece(key, at, payload.clone(), length), at..at + payload.len());
    Fit { claim, is_trimmed: false, payload, room, length: length.unwrap_or(0) }
}

/// The constant `bytes`, or else `max`.
fn read_max(options: &mut Options, bytes: Option<&Expression>) -> Result<usize> {
    let (key, max) = match (bytes, options.size("max")?) {
        (Some(Expression::Number(_)), Some(_)) => {
            let error = Error::new("`max` is given beside a constant `bytes`");
            return Err(error.help("leave `max` out"));
        }
        (Some(&Expression::Number(bytes)), None) => ("bytes", bytes),
        (_, max) => ("max", max.unwrap_or(DEFAULT_MAX) as i128),
    };
    if !(1..=MAX_FRAME as i128).contains(&max) {
        let error = Error::new(format!("cannot make frames of {max} bytes"));
        return Err(error.help(format!("give `{key}` from 1 to 512MiB")));
    }
    Ok(max as usize)
}

/// A stream's frame number wraps with its offset, if that happens where a frame ends.
fn read_stream_wrap(options: &mut Options, at: &Expression, bytes: i128) -> Result<Wrap> {
    let fits = |range: i128| range % bytes == 0 && (4 * bytes..=STREAM.end).contains(&range);
    match (options.constant("wrap")?, at) {
        (Some(range), _) if fits(range) => Ok(Wrap::new(range / bytes)),
        (Some(range), _) => Err(Error::new(format!("cannot cut a stream that wraps at {range}"))
            .help("give `wrap` a multiple of `bytes`, from 4 frames to 2^76")),
        (None, Expression::Field(at)) if fits(1 << at.bits) => {
            Ok(Wrap::new((1 << at.bits) / bytes))
        }
        (None, _) => Ok(Wrap::NONE),
    }
}

impl Layout for Offsets {
    const MISSING: &'static str = "missing_bytes";
    const PLACE: &'static str = "offset";
    const OPTIONS: &'static str = "`at`, `bytes` and `skip`";

    fn wrap(&self) -> Wrap {
        match &self.framing {
            Framing::Length { key, .. } | Framing::Last { key, .. } => key.wrap,
            Framing::Stream(wrap) => *wrap,
        }
    }

    fn needs(&self) -> Needs {
        self.frame.needs
    }

    fn record_bytes(&self) -> usize {
        self.frame.longest
    }

    fn outline(&self) -> Outline {
        let is_fixed = matches!(
            self.framing,
            Framing::Stream(_) | Framing::Length { bytes: Expression::Number(_), .. }
        );
        self.frame.outline(is_fixed.then_some(self.max))
    }

    #[inline(always)]
    fn claim(&self, data: &Pieces<'_>, from: usize) -> Result<Fit, Misfit> {
        let mut fit = self.claim_payload(data, from)?;
        if self.holds_headers && from == 0 && !fit.claim.has_more {
            fit.claim = with_header(fit.claim, data.length());
        }
        Ok(fit)
    }

    fn claim_leader(&self, data: &[u8]) -> Option<Claim> {
        let (key, length) = match &self.framing {
            Framing::Length { key, bytes: Expression::Number(_) } => (key, Some(self.max)),
            Framing::Length { key, .. } | Framing::Last { key, .. } => (key, None),
            Framing::Stream(_) => return None,
        };
        Some(leader(key.of(data)?, data.len(), length))
    }

    fn has_header(&self, part: &Part) -> bool {
        has_header(part)
    }

    #[inline(always)]
    fn place(&self, part: &Part) -> Option<Range<usize>> {
        let Range { start, end } = place(part);
        (start < end).then_some(start as usize..end as usize)
    }

    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>) -> u32 {
        // With `bytes`, only a lone leader does not know the length, and the next part will.
        let unknown = if matches!(self.framing, Framing::Last { .. }) { u32::MAX } else { 1 };
        self.frame.lacks(parts, unknown)
    }

    fn fill<'s>(&self, parts: impl Iterator<Item = &'s Part>) -> (usize, usize) {
        Frame::fill(parts)
    }

    fn emit<'a: 'd, 'd>(
        &mut self,
        columns: frame::Columns<'_>,
        outlet: Outlet<'d>,
        due: &mut Due<'_>,
        cx: &mut Context<'a, '_>,
    ) -> usize {
        self.frame.emit(self.wrap().key(due.position), columns, &self.payload, outlet, due, cx)
    }

    fn prefault(&mut self) {
        self.frame.prefault();
    }

    fn place_of(&self, data: &[u8]) -> Option<i128> {
        self.at.evaluate(data)
    }
}
