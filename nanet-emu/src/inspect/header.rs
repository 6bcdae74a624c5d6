//! Finds the fields of a format's header, and what each does.
//!
//! Every run of changing bytes is read as a number, in both byte orders. The widest readings that
//! move regularly, and whose bytes carry into each other, are fields. Each then takes in the still
//! bytes that make it a natural word. The remaining still bytes are constants, or name the sender.

use std::cmp::Reverse;
use std::ops::Range;

use nanet_engine::field::Field;
use serde::Serialize;

use super::motion::{Motion, rise};
use super::sample::{Format, HEAD, TAIL};

/// A reading that is not regular in this many pairs, in which it moves often, is given up.
const GLANCE: usize = 256;
/// The least step of a counter that is taken for a clock.
const CLOCK_STEP: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Constant,
    /// Constant within each flow.
    Sender,
    Counter,
    Time,
    /// It rises in unequal steps, and not with time.
    Rising,
}

#[derive(Serialize)]
pub struct Finding {
    pub expression: String,
    pub role: Role,
    /// Of a field that stands still, only the range is of use.
    #[serde(flatten)]
    pub motion: Motion,
    pub per_second: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Byte {
    Constant(u8),
    PerFlow,
    /// It changes within a flow, and is in no field that has been found.
    Noise,
    Taken,
}

pub struct Header<'a> {
    pub format: &'a Format<'a>,
    /// In the order of their bytes.
    pub findings: Vec<Finding>,
    /// For each of a datagram's `ends`.
    bytes: Vec<Byte>,
}

impl<'a> Header<'a> {
    pub fn of(format: &'a Format<'a>) -> Self {
        let byte = |at: usize| {
            let first = format.datagrams[0].ends[at];
            if format.pairs.iter().any(|[before, after]| before.ends[at] != after.ends[at]) {
                Byte::Noise
            } else if format.datagrams.iter().any(|own| own.ends[at] != first) {
                Byte::PerFlow
            } else {
                Byte::Constant(first)
            }
        };
        let has_tail = format.shortest >= HEAD + TAIL;
        let known = if has_tail { HEAD + TAIL } else { format.shortest.min(HEAD) };
        let mut header =
            Self { format, findings: Vec::new(), bytes: (0..known).map(byte).collect() };
        header.find_numbers();
        header.find_senders();
        header.find_constants();
        header.findings.sort_by_key(|own| place(own.motion.field).start);
        header
    }

    /// Whether each byte of the head is noise, as a payload's bytes are.
    pub fn noise(&self) -> impl Iterator<Item = bool> {
        self.bytes.iter().take(HEAD).map(|&byte| byte == Byte::Noise)
    }

    fn find_numbers(&mut self) {
        let pairs = &self.format.pairs[..];
        let mut numbers = Vec::new();
        for width in (1..=8).rev() {
            let places = (0..self.bytes.len()).map(|start| start..start + width);
            let mut readings: Vec<_> = (places.filter(|own| self.all(own, Byte::Noise)))
                .flat_map(|own| [false, true].map(|is_big_endian| field(&own, is_big_endian)))
                .filter(|&own| {
                    let glance = Motion::of(own, &pairs[..pairs.len().min(GLANCE)]);
                    glance.moves < GLANCE / 8 || glance.is_regular()
                })
                .map(|own| Motion::of(own, pairs))
                .filter(|own| own.is_regular() && self.is_one_number(own))
                .collect();
            readings.sort_by_key(|own| (Reverse(own.counts()), own.step));
            for reading in readings {
                if self.all(&place(reading.field), Byte::Noise) {
                    self.bytes[place(reading.field)].fill(Byte::Taken);
                    numbers.push(reading);
                }
            }
        }
        for number in numbers {
            let starts_at_zero = number.lowest <= 1 || number.returns > 0;
            let has_wrapped = number.wraps > number.returns && number.counts();
            let word =
                if has_wrapped { number.field } else { self.word(number.field, starts_at_zero) };
            let motion = Motion::of(word, pairs);
            let rate = motion.rate(pairs);
            let role = match (motion.counts(), rate) {
                (true, _) if motion.step < CLOCK_STEP || motion.returns > 0 => Role::Counter,
                (true, _) if self.format.bytes_before(motion.step).is_some() => Role::Counter,
                (_, Some(_)) => Role::Time,
                (true, None) => Role::Counter,
                (false, None) => Role::Rising,
            };
            self.add(role, motion, rate);
        }
    }

    /// Whether a reading is not rather two neighbours, or a number with noise below it.
    fn is_one_number(&self, whole: &Motion) -> bool {
        let (pairs, field) = (&self.format.pairs[..], whole.field);
        let part = |lowest_bit, bits| Motion::of(Field { lowest_bit, bits, ..field }, pairs);
        if !whole.counts() && field.bits > 8 && part(0, 8).counts() {
            return false;
        }
        (8..field.bits).step_by(8).all(|cut| {
            let upper = part(cut, field.bits - cut);
            let rises = pairs.iter().filter_map(|&pair| Some((rise(field, pair)?, pair)));
            if upper.counts() {
                // The whole must be steady more often than its upper part is without it.
                let slack = if whole.counts() { 0 } else { 1 << (cut - 1) };
                let steady = rises.clone().filter(|(own, _)| own.abs_diff(whole.step) <= slack);
                if steady.count() <= upper.steps {
                    return false;
                }
            } else if !whole.counts() {
                // Jitter and noise look alike, so a clock ends where a word of 32 bits can.
                let cut = cut as usize / 8;
                let byte =
                    place(field).start + if field.is_big_endian { field.bytes - cut } else { cut };
                return !(self.offset(byte).is_multiple_of(4) && upper.moves == whole.moves);
            }
            // The upper part must rise by a carry, in an ordinary step of the whole, or else only
            // start again with it.
            let carries: Vec<_> = (rises.filter(|&(_, pair)| rise(upper.field, pair).is_some()))
                .map(|(own, _)| own / 4 <= whole.step)
                .collect();
            match carries.len() {
                0 => upper.moves <= whole.returns,
                all => 2 * carries.iter().filter(|&&own| own).count() > all,
            }
        })
    }

    /// The aligned word of 2, 4 or 8 bytes of which `seen` is the part that has changed.
    fn word(&self, seen: Field, starts_at_zero: bool) -> Field {
        let inner = place(seen);
        let word = |size: usize, is_big_endian: bool| {
            let start = inner.start.checked_sub(self.offset(inner.start) % size)?;
            let outer = start..start + size;
            let (before, after) = (start..inner.start, inner.end..outer.end);
            let (above, below) = if is_big_endian { (before, after) } else { (after, before) };
            let top = if is_big_endian { start } else { outer.end - 1 };
            let is_still = |byte: &Byte| matches!(byte, Byte::Constant(_) | Byte::PerFlow);
            let fits = inner.end <= outer.end
                && self.get(&outer).is_some()
                && self.bytes[above.clone()].iter().all(is_still)
                && self.all(&below, Byte::Constant(0));
            // Bytes above it that are not zero may be a neighbour's, unless its width needs them.
            let is_likely = match starts_at_zero {
                true => self.all(&above, Byte::Constant(0)),
                false => size < 2 * seen.bytes || self.bytes.get(top) == Some(&Byte::Constant(0)),
            };
            (fits && is_likely).then(|| (below.is_empty(), field(&outer, is_big_endian)))
        };
        // A lone byte has no order yet.
        let orders = [false, true].into_iter();
        let orders = orders.filter(|&own| own == seen.is_big_endian || seen.bytes == 1);
        let words = orders.flat_map(|order| [2, 4, 8].map(|size| word(size, order))).flatten();
        let widest = words.clone().filter(|own| own.0).max_by_key(|own| own.1.bytes);
        widest.or_else(|| words.into_iter().find(|_| seen.bytes > 1)).map_or(seen, |own| own.1)
    }

    fn find_senders(&mut self) {
        for at in 0..self.bytes.len() {
            if self.bytes[at] == Byte::PerFlow {
                self.add_still(Role::Sender, self.word(field(&(at..at + 1), true), true));
            }
        }
    }

    /// Each run of constant bytes, cut at multiples of 8. Short ones after noise are mere payload.
    fn find_constants(&mut self) {
        let is_constant = |at: usize| matches!(self.bytes[at], Byte::Constant(_));
        let first_noise = self.noise().position(|own| own).unwrap_or(usize::MAX);
        let places: Vec<_> = (0..self.bytes.len()).filter(|&at| is_constant(at)).collect();
        for run in places.chunk_by(|&at, &next| next == at + 1 && next % 8 != 0) {
            if run[0] < first_noise || run.len() >= 4 {
                self.add_still(Role::Constant, field(&(run[0]..run[0] + run.len()), true));
            }
        }
    }

    fn add_still(&mut self, role: Role, field: Field) {
        let values = self.format.datagrams.iter().map(|own| own.read(field));
        let (lowest, highest) = (values.clone().min().unwrap_or(0), values.max().unwrap_or(0));
        let mut motion = Motion::of(field, &[]);
        (motion.lowest, motion.highest) = (lowest, highest);
        self.add(role, motion, None);
    }

    fn add(&mut self, role: Role, motion: Motion, per_second: Option<f64>) {
        self.bytes[place(motion.field)].fill(Byte::Taken);
        let expression = motion.field.to_string();
        self.findings.push(Finding { expression, role, motion, per_second });
    }

    /// `None` unless they are all in the head, or all in the tail.
    fn get(&self, place: &Range<usize>) -> Option<&[Byte]> {
        self.bytes.get(place.clone()).filter(|_| place.end <= HEAD || place.start >= HEAD)
    }

    fn all(&self, place: &Range<usize>, byte: Byte) -> bool {
        place.is_empty() || self.get(place).is_some_and(|all| all.iter().all(|&own| own == byte))
    }

    /// Where one of the `ends` is in a datagram of the usual length.
    fn offset(&self, at: usize) -> usize {
        if at < HEAD { at } else { self.format.usual_length + at - HEAD - TAIL }
    }
}

/// The field that has these of a datagram's `ends`.
pub fn field(place: &Range<usize>, is_big_endian: bool) -> Field {
    let (bytes, from_end) = (place.len(), place.start >= HEAD);
    let offset = if from_end { HEAD + TAIL - place.start } else { place.start };
    Field { offset, from_end, bytes, is_big_endian, lowest_bit: 0, bits: 8 * bytes as u32 }
}

/// Which of a datagram's `ends` a field has.
pub fn place(field: Field) -> Range<usize> {
    let start = if field.from_end { HEAD + TAIL - field.offset } else { field.offset };
    start..start + field.bytes
}
