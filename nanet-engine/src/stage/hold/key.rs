//! Reads a key from a record, and unwraps it into a position that never wraps.

use crate::error::{Error, Result};
use crate::field::{Expression, Field};
use crate::stage::Options;

/// An unwrapped key. Its high bits number its run, so that a restart sorts after all before it.
pub type Position = i128;

const RUN_SHIFT: u32 = 80;
/// The range of a key that does not wrap. It has room for picoseconds since 1970.
const UNBOUNDED: i128 = 1 << (RUN_SHIFT - 1);

#[inline]
pub fn run_of(position: Position) -> i128 {
    (position + UNBOUNDED) >> RUN_SHIFT
}

pub fn in_run(run: i128, key: i128) -> Position {
    (run << RUN_SHIFT) + key
}

/// The lowest position of a run.
pub fn start_of(run: i128) -> Position {
    in_run(run, -UNBOUNDED)
}

/// How a key wraps.
#[derive(Clone, Copy, Debug)]
pub struct Wrap {
    /// The number of values that it has.
    pub range: i128,
    /// For a key of whole bits that fits a register, as most do: how many bits it leaves free.
    spare_bits: Option<u32>,
}

impl Wrap {
    pub fn new(range: i128) -> Self {
        let spare_bits = u64::BITS.checked_sub(range.ilog2()).filter(|_| range.count_ones() == 1);
        Self { range, spare_bits }
    }

    #[inline(always)]
    pub fn key(self, position: Position) -> i128 {
        self.reduce(position - self.origin(position))
    }

    /// The position nearest to `anchor` that has this key.
    #[inline(always)]
    pub fn near(self, anchor: Position, key: i128) -> Position {
        anchor + self.offset(anchor, key)
    }

    /// The distance from a position to a key, the shorter way round the wrap.
    #[inline(always)]
    pub fn distance(self, from: Position, key: i128) -> i128 {
        self.offset(from, key).abs()
    }

    #[inline(always)]
    fn offset(self, from: Position, key: i128) -> i128 {
        match self.spare_bits {
            Some(spare) => ((key as i64).wrapping_sub(from as i64) << spare >> spare).into(),
            None => {
                let half = self.range >> 1;
                self.reduce(key + self.origin(from) - from + half) - half
            }
        }
    }

    /// A position in the same run whose key is zero.
    #[inline(always)]
    fn origin(self, position: Position) -> Position {
        if self.spare_bits.is_some() { 0 } else { in_run(run_of(position), 0) }
    }

    #[inline(always)]
    fn reduce(self, value: i128) -> i128 {
        match self.spare_bits.is_some() || self.range == UNBOUNDED {
            true => value & (self.range - 1),
            false => value.rem_euclid(self.range),
        }
    }
}

/// The options `key` and `wrap`, or the short form: `offset`, `bits` and `endian`.
pub struct Key {
    expression: Expression,
    pub wrap: Wrap,
}

impl Key {
    pub fn read(options: &mut Options) -> Result<Self> {
        let (declared, short_form) = (options.expression("key")?, short_form(options)?);
        if declared.is_some() && ["offset", "bits", "endian"].iter().any(|key| options.has(key)) {
            let error = Error::new("`key` is given beside `offset`, `bits` or `endian`");
            return Err(error.help("they are its short form: keep one of the two"));
        }
        let expression = declared.unwrap_or(short_form);
        let wrap = match (options.constant("wrap")?, &expression) {
            (Some(wrap), _) => wrap,
            (None, Expression::Field(field)) => 1 << field.bits,
            (None, _) => UNBOUNDED,
        };
        if !(4..=UNBOUNDED).contains(&wrap) {
            let error = Error::new(format!("cannot follow a key that wraps at {wrap}"));
            return Err(error.help("give a key of 2 bits or more, and `wrap` from 4 to 2^79"));
        }
        Ok(Self { expression, wrap: Wrap::new(wrap) })
    }

    /// Reads `step`: by how much the key rises from one event to the next.
    pub fn read_step(&self, options: &mut Options) -> Result<Option<i128>> {
        options.within("step", 1..=self.wrap.range / 4)
    }

    /// The key of a record, or `None` if the record is malformed.
    #[inline(always)]
    pub fn of(&self, data: &[u8]) -> Option<i128> {
        let key = self.expression.evaluate(data)?;
        match self.wrap.range {
            UNBOUNDED => (-UNBOUNDED / 4..UNBOUNDED / 4).contains(&key).then_some(key),
            _ => Some(self.wrap.reduce(key)),
        }
    }
}

fn short_form(options: &mut Options) -> Result<Expression> {
    let offset = options.size("offset")?.unwrap_or(0);
    let bits: u32 = options.get("bits")?.unwrap_or(32);
    let is_big_endian = options.choice("endian", [("big", true), ("little", false)])?;
    if !(4..=64).contains(&bits) {
        let error = Error::new(format!("cannot follow a key of {bits} bits"));
        return Err(error.help("give `bits` from 4 to 64"));
    }
    let (bytes, from_end) = (bits.div_ceil(8) as usize, false);
    Ok(Expression::Field(Field { offset, from_end, bytes, is_big_endian, lowest_bit: 0, bits }))
}
