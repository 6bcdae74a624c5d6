//! A field that runs on from one pass of a looped capture to the next.

use std::str::FromStr;

use nanet_engine::field::{Expression, Field};
use nanet_engine::units;
use nanet_sys::error::{Error, Result};

/// A value is wild if it is more than this many usual steps from those on both sides of it.
const WILD_STEPS: u64 = 64;

/// `FIELD[,every=BYTES][,by=source|all]`.
#[derive(Clone, Debug)]
pub struct Advance {
    pub text: String,
    field: Field,
    /// The field comes again at this distance, up to the payload's end.
    every: Option<usize>,
    /// Whether each source counts for itself. Without it, the capture decides.
    is_by_source: Option<bool>,
}

impl FromStr for Advance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = |why: &str| {
            Error::new(format!("`{text}` {why}"))
                .help("write FIELD[,every=BYTES][,by=source|all], as in u32be@0 or u32le@8,every=8")
        };
        let mut parts = text.split(',').map(str::trim);
        let Expression::Field(field) = parts.next().unwrap_or_default().parse()? else {
            return Err(refusal("is not one field"));
        };
        let mut advance = Self { text: text.into(), field, every: None, is_by_source: None };
        for option in parts {
            match option.split_once('=') {
                Some(("every", bytes)) => advance.every = Some(units::size(bytes)?),
                Some(("by", by @ ("source" | "all"))) => advance.is_by_source = Some(by != "all"),
                _ => return Err(refusal("has an unknown option")),
            }
        }
        match advance.every.is_some_and(|every| every < field.bytes || field.from_end) {
            true => Err(refusal("repeats within its own bytes, or from the payload's end")),
            false => Ok(advance),
        }
    }
}

impl Advance {
    /// The byte at which the field starts, each time that a payload of `length` has it.
    fn places(&self, length: usize) -> impl Iterator<Item = usize> + use<> {
        let Field { offset, from_end, bytes, .. } = self.field;
        let first = if from_end { length.checked_sub(offset).unwrap_or(length) } else { offset };
        (first..(length + 1).saturating_sub(bytes)).step_by(self.every.unwrap_or(usize::MAX))
    }

    fn read(&self, payload: &[u8], offset: usize) -> u64 {
        Field { offset, from_end: false, ..self.field }.read(payload).unwrap_or(0)
    }

    /// Adds to the field, which wraps, and leaves the bits around it alone.
    pub(super) fn add(&self, payload: &mut [u8], amount: u64) {
        let Field { bytes, is_big_endian, lowest_bit, bits, .. } = self.field;
        let mask = u64::MAX >> (64 - bits);
        for place in self.places(payload.len()) {
            let old = self.read(payload, place);
            let flipped = (((old ^ old.wrapping_add(amount)) & mask) << lowest_bit).to_le_bytes();
            for (index, byte) in payload[place..][..bytes].iter_mut().enumerate() {
                *byte ^= flipped[if is_big_endian { bytes - 1 - index } else { index }];
            }
        }
    }

    /// The shorter way from one value to another, as the field wraps.
    fn step(&self, from: u64, to: u64) -> i64 {
        let unused = 64 - self.field.bits;
        (to.wrapping_sub(from) << unused).cast_signed() >> unused
    }

    /// One source's `values`, but for any lone wild one, which would stretch their range.
    fn without_wild(&self, values: &[u64]) -> impl Iterator<Item = u64> {
        let distance = |&[from, to]: &[u64; 2]| self.step(from, to).unsigned_abs();
        let mut steps = Vec::from_iter(values.array_windows().map(distance));
        steps.sort_unstable();
        let usual = steps.get(steps.len().saturating_sub(1) / 2).map_or(1, |&step| step.max(1));
        let is_tame = move |&at: &usize| {
            let around = &values[at.saturating_sub(1)..values.len().min(at + 2)];
            let nearest = around.array_windows().map(distance).min();
            nearest.is_none_or(|step| step <= usual.saturating_mul(WILD_STEPS))
        };
        (0..values.len()).filter(is_tame).map(|at| values[at])
    }

    /// What one pass adds, for each of the `sources`. `None` if no payload has the field.
    pub(super) fn per_pass<'a>(
        &self,
        sources: usize,
        payloads: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Option<Vec<u64>> {
        let mut values = vec![Vec::new(); sources];
        for (source, payload) in payloads {
            values[source].extend(self.places(payload.len()).map(|at| self.read(payload, at)));
        }
        // Each value is unwrapped to lie nearest to its source's last, or else to the very first.
        let (mut courses, mut first) = (vec![Course::default(); sources], None);
        for (course, values) in courses.iter_mut().zip(&values) {
            for value in self.without_wild(values) {
                let to = course.latest.unwrap_or(*first.get_or_insert(i128::from(value)));
                course.add(to + i128::from(self.step(to as u64, value)));
            }
        }
        first?;
        let (rises, by_one) =
            courses.iter().fold((0, 0), |sum, own| (sum.0 + own.rises, sum.1 + own.rises_by_one));
        let is_counter = self.every.is_none() && 2 * by_one >= rises;
        Some(match self.is_by_source.unwrap_or(is_counter) {
            true => courses.iter().map(Course::period).collect(),
            false => vec![shared_period(&courses); sources],
        })
    }
}

/// How one source's values went, over one pass.
#[derive(Clone, Default)]
pub(super) struct Course {
    latest: Option<i128>,
    lowest: i128,
    highest: i128,
    /// How often a value was the highest yet, and how often by just one.
    rises: u64,
    rises_by_one: u64,
}

impl Course {
    pub(super) fn add(&mut self, value: i128) {
        if self.latest.replace(value).is_none() {
            (self.lowest, self.highest) = (value, value);
        }
        self.rises += u64::from(value > self.highest);
        self.rises_by_one += u64::from(value == self.highest + 1);
        (self.lowest, self.highest) = (self.lowest.min(value), self.highest.max(value));
    }

    /// Its range and one more step: of 1 for a counter, even one with gaps, and else the mean.
    fn period(&self) -> u64 {
        let range = self.highest - self.lowest;
        let is_counter = 2 * self.rises_by_one >= self.rises;
        (range + if is_counter { 1 } else { range / i128::from(self.rises) }) as u64
    }
}

/// One period for all sources, so that they stay in step: the busiest one's, if all fit into that.
pub(super) fn shared_period(courses: &[Course]) -> u64 {
    let seen = || courses.iter().filter(|own| own.latest.is_some());
    let widest = seen().map(|own| own.highest - own.lowest).max().unwrap_or(0);
    let all = seen().map(|own| own.highest).max().unwrap_or(0)
        - seen().map(|own| own.lowest).min().unwrap_or(0);
    // Ranges that hardly overlap are those of clocks with different zeros.
    let range = if all <= 2 * widest { all } else { widest };
    seen().max_by_key(|own| own.rises).map_or(0, Course::period).max((range + 1) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a pass adds to `advance`, where each source has sent these values as `u8`.
    fn per_pass(advance: &str, sources: &[&[u8]]) -> Option<Vec<u64>> {
        let payloads = sources.iter().enumerate();
        let payloads = payloads.flat_map(|(at, own)| own.chunks(1).map(move |one| (at, one)));
        advance.parse::<Advance>().unwrap().per_pass(sources.len(), payloads)
    }

    #[test]
    fn counters_run_on_by_source_and_times_together() {
        for (advance, sources, expected) in [
            ("u8@0", &[&[0, 1, 2][..], &[7, 8]][..], &[3, 2][..]),
            ("u8@0,by=all", &[&[0, 1, 2], &[0, 1]], &[3, 3]),
            // A frame's number, a wrap, a gap with disorder, and a lone datagram.
            ("u8@0", &[&[4, 4, 5, 5], &[254, 255, 0, 1], &[1, 0, 2, 3, 9], &[7]], &[2, 4, 10, 1]),
            ("u8@0", &[&[0, 10, 20, 30], &[5, 25]], &[40, 40]),
            ("u8@0", &[&[0, 10, 20], &[100, 110, 120]], &[30, 30]),
            ("u8@0", &[&[0, 10, 20], &[15, 35]], &[36, 36]),
            ("u8@0,by=source", &[&[0, 10, 20], &[0, 4]], &[30, 8]),
        ] {
            assert_eq!(per_pass(advance, sources).unwrap(), expected, "{advance}: {sources:?}");
        }
        assert_eq!(per_pass("u16le@0", &[&[0, 1]]), None);
    }

    #[test]
    fn a_wild_value_anywhere_leaves_the_others_running_on() {
        for (step, place) in
            [1, 1000].into_iter().flat_map(|step| [(step, 0), (step, 40), (step, 100)])
        {
            for wild in [500_000, 1 << 31, 0xdead_beef_u32] {
                let mut values = Vec::from_iter((0..100).map(|at| u32::to_be_bytes(at * step)));
                values.insert(place, wild.to_be_bytes());
                let advance: Advance = "u32be@0".parse().unwrap();
                let amounts = advance.per_pass(1, values.iter().map(|value| (0, &value[..])));
                assert_eq!(amounts.unwrap(), [u64::from(100 * step)], "{wild} at {place}");
            }
        }
    }

    #[test]
    fn only_the_fields_own_bits_change() {
        for (advance, before, after) in [
            ("u16be@1", [9, 0, 0xff, 9, 9], [9, 1, 1, 9, 9]),
            ("u16le@-2", [9, 9, 9, 0xff, 0xff], [9, 9, 9, 1, 0]),
            ("u16le@0[4:12]", [0xf5, 0xaf, 9, 9, 9], [0x15, 0xa0, 9, 9, 9]),
            ("u8@1,every=2", [9, 1, 9, 2, 9], [9, 3, 9, 4, 9]),
            ("u16be@0,every=2", [0, 1, 0, 2, 9], [0, 3, 0, 4, 9]),
            ("u64be@-8", [9; 5], [9; 5]),
        ] {
            let mut payload = before;
            advance.parse::<Advance>().unwrap().add(&mut payload, 2);
            assert_eq!(payload, after, "{advance}");
        }
        for text in ["", "7", "u8@0+1", "u8@0,by=port", "u16be@0,every=1", "u8@-1,every=1"] {
            assert!(text.parse::<Advance>().unwrap_err().to_string().contains("help:"), "{text}");
        }
    }
}
