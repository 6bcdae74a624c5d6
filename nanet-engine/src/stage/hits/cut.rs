//! Finds the hits in a datagram, and the slices that they belong to.

use rapidhash::v3::rapidhash_v3;

use super::piece::{Header, Mark, Shape};
use crate::error::{Error, Result};
use crate::field::Expression;
use crate::stage::{Options, Output};

/// Those of the longest datagram. A longer record, from an earlier stage, makes it allocate.
const USUAL_BYTES: usize = 64 << 10;
/// A hit is an outlier if it is so many times further from the middle half of its datagram's hits
/// than those are from each other.
const FENCE: u64 = 3;

pub struct Cutter {
    shape: Shape,
    skip: Expression,
    count: Option<Expression>,
    base: Expression,
    stream: Expression,
    /// These two are read in a hit.
    time: Expression,
    keep: Option<Expression>,
    marks: Vec<Mark>,
}

/// One datagram's hits: by time, unless they all belong to the same slice.
pub struct Cut<'a> {
    pub shape: Shape,
    marks: &'a [Mark],
    stream: u64,
    digest: u64,
}

impl Cutter {
    pub fn read(options: &mut Options, shape: Shape, stream: Option<Expression>) -> Result<Self> {
        let time = options.expression("time")?;
        let time = time.ok_or_else(|| Error::missing("time", "FIELD of a hit, such as u32le@0"))?;
        let (base, keep) = (options.expression("base")?, options.expression("keep")?);
        for (key, expression) in [("time", Some(&time)), ("keep", keep.as_ref())] {
            let fails = |byte| {
                expression.is_some_and(|own| own.evaluate(&vec![byte; shape.size][..]).is_none())
            };
            if [0, 1].into_iter().all(fails) {
                let error =
                    Error::new(format!("cannot read `{key}` in a hit of {} bytes", shape.size));
                return Err(error.help("count its offsets from the hit's start, or check `size`"));
            }
        }

        Ok(Self {
            shape,
            skip: options.length("skip")?.unwrap_or(Expression::Number(0)),
            count: options.expression("count")?,
            base: base.unwrap_or(Expression::Number(0)),
            stream: stream.unwrap_or(Expression::Number(0)),
            time,
            keep,
            marks: Vec::with_capacity(USUAL_BYTES / shape.size),
        })
    }

    /// `None` if the datagram has no hits, which is counted.
    #[inline]
    pub fn cut(&mut self, data: &[u8], output: &mut Output<'_>) -> Option<Cut<'_>> {
        let Some((stream, words)) = self.find_hits(data, output) else {
            output.discard("malformed", 1);
            return None;
        };
        let Some(first) = self.marks.first() else {
            output.count(if words == 0 { "empty" } else { "filtered" }, 1);
            return None;
        };
        let widen = |(low, high): (u64, u64), own: &Mark| (low.min(own.time), high.max(own.time));
        let (earliest, latest) = self.marks.iter().fold((first.time, first.time), widen);
        let start = self.shape.start_of(self.shape.number_at(latest.into()));
        if i128::from(earliest) < start + i128::from(self.shape.overlap) {
            if let Some(range) = self.shape.range.filter(|range| latest - earliest > range / 2) {
                let wrapped = self.marks.iter_mut().filter(|mark| mark.time < range / 2);
                wrapped.for_each(|mark| mark.time += range);
            }
            self.marks.sort_unstable();
        }
        Some(Cut { shape: self.shape, marks: &self.marks, stream, digest: rapidhash_v3(data) })
    }

    /// Fills `marks`. Returns the value of `stream` and the number of words, hits or not.
    #[inline]
    fn find_hits(&mut self, data: &[u8], output: &mut Output<'_>) -> Option<(u64, usize)> {
        let length = |expression: &Expression| usize::try_from(expression.evaluate(data)?).ok();
        let (skip, size) = (length(&self.skip)?, self.shape.size);
        let room = data.len().checked_sub(skip)?;
        let words = self.count.as_ref().map_or(Some(room / size), length)?;
        let (base, stream) = (self.base.evaluate(data)? as u64, self.stream.evaluate(data)? as u64);
        if words > room / size {
            return None;
        } else if self.count.is_none() && room > words * size {
            output.count("trimmed", 1);
        }

        let places = (0..words).map(|word| skip + word * size);
        let mark = |time: u64, at| Mark { time: base.wrapping_add(time), at };
        self.marks.clear();
        match (&self.time, &self.keep) {
            // With the bytes after the hit, a field is one load.
            (&Expression::Field(time), None) if !time.from_end => {
                self.marks.extend(places.map(|at| mark(time.read(&data[at..]).unwrap_or(0), at)));
            }
            (time, keep) => {
                for (at, hit) in places.map(|at| (at, &data[at..][..size])) {
                    match keep.as_ref().map_or(Some(1), |keep| keep.evaluate(hit)) {
                        Some(0) => {}
                        kept => match kept.and_then(|_| time.evaluate(hit)) {
                            Some(time) => self.marks.push(mark(time as u64, at)),
                            None => output.discard("malformed", 1),
                        },
                    }
                }
            }
        }
        Some((stream, words))
    }
}

impl Cut<'_> {
    /// Gives each slice's hits, with those of its overlap, by rising time.
    #[inline]
    pub fn for_each_piece(&self, mut take: impl FnMut(Header, &[Mark])) {
        let Shape { slice, overlap, .. } = self.shape;
        let quartile = |n: usize| self.marks[(self.marks.len() - 1) * n / 4].time;
        let spread = quartile(3).saturating_sub(quartile(1));
        let reach = spread.saturating_add(slice + overlap).saturating_mul(FENCE);
        let (lowest, highest) =
            (quartile(1).saturating_sub(reach), quartile(3).saturating_add(reach));

        let (mut rest, mut next, mut digest) = (self.marks, i128::MIN, self.digest);
        while let Some(first) = rest.first() {
            let number =
                next.max(self.shape.number_at(i128::from(first.time) - i128::from(overlap)));
            let [start, end] = [number, number + 1].map(|number| self.shape.start_of(number));
            let before =
                |marks: &[Mark], time| marks.partition_point(|own| i128::from(own.time) < time);
            let all = &rest[..before(rest, end + i128::from(overlap))];
            for marks in all.chunks(self.shape.hits_per_piece()) {
                // Until a source is past the overlap, it has more for the slice before.
                let last = marks[marks.len() - 1].time;
                let is_aside = i128::from(last) < start + i128::from(overlap)
                    || last < lowest
                    || marks[0].time > highest;
                let (own, stream) = (before(marks, end) as u32, self.stream.to_le_bytes());
                take(Header { number, stream, digest, own, is_aside: is_aside.into() }, marks);
                // The core tells a key's parts apart without the lowest bit.
                digest = digest.wrapping_add(2);
            }
            (rest, next) = (&rest[before(all, end)..], number + 1);
        }
    }
}
