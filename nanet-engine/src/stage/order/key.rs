//! Reads a key from a record, and unwraps it into a position that never wraps.

use crate::error::{Error, Result};
use crate::field::{Expression, Field};
use crate::record::Bytes;
use crate::stage::Options;

/// An unwrapped key.
pub type Position = i128;

/// Beyond any position, with room for arithmetic.
pub const LOWEST: Position = Position::MIN / 4;
pub const HIGHEST: Position = Position::MAX / 4;
/// The range of a key that does not wrap. It has room for picoseconds since 1970.
const UNBOUNDED: i128 = 1 << 79;
const SHORT_FORM: [&str; 3] = ["offset", "bits", "endian"];

/// How a key wraps.
#[derive(Clone, Copy, Debug)]
pub struct Wrap {
    /// The number of values that it has.
    pub range: i128,
    /// For a key of whole bits that fits a register, as most do: how many bits it leaves free.
    spare_bits: Option<u32>,
}

impl Wrap {
    pub const NONE: Self = Self { range: UNBOUNDED, spare_bits: None };

    pub fn new(range: i128) -> Self {
        let spare_bits = u64::BITS.checked_sub(range.ilog2()).filter(|_| range.count_ones() == 1);
        Self { range, spare_bits }
    }

    /// Whether a source could count through all keys within a patience, and so go round in an
    /// outage. Under a constant payload it then repeats its very bytes.
    pub fn is_narrow(self) -> bool {
        self.range < 1 << 24
    }

    #[inline(always)]
    pub fn key(self, position: Position) -> i128 {
        match self.spare_bits {
            Some(_) => position & (self.range - 1),
            None if self.range == UNBOUNDED => position,
            None => position.rem_euclid(self.range),
        }
    }

    #[inline(always)]
    pub fn is_key_of(self, position: Position, key: i128) -> bool {
        match self.spare_bits {
            Some(spare) => (position as u64 ^ key as u64) << spare == 0,
            None => self.key(position) == key,
        }
    }

    /// The position nearest to `anchor` that has this key.
    #[inline(always)]
    pub fn near(self, anchor: Position, key: i128) -> Position {
        let half = self.range >> 1;
        anchor
            + match self.spare_bits {
                Some(spare) => ((key as i64).wrapping_sub(anchor as i64) << spare >> spare).into(),
                None => self.key(key - anchor + half) - half,
            }
    }
}

/// The options `key` and `wrap`, or the short form: `offset`, `bits` and `endian`.
pub struct Key {
    expression: Expression,
    pub wrap: Wrap,
}

impl Key {
    pub fn is_given(options: &Options) -> bool {
        options.has("key") || SHORT_FORM.iter().any(|key| options.has(key))
    }

    pub fn read(options: &mut Options) -> Result<Self> {
        let (declared, short_form) = (options.expression("key")?, short_form(options)?);
        if declared.is_some() && SHORT_FORM.iter().any(|key| options.has(key)) {
            let error = Error::new("`key` is given beside `offset`, `bits` or `endian`");
            return Err(error.help("they are its short form: keep one of the two"));
        }
        let expression = declared.unwrap_or(short_form);
        let wrap = match (options.constant("wrap")?, &expression) {
            (Some(wrap), _) => wrap,
            (None, Expression::Field(field)) => 1 << field.bits,
            (None, _) => return Ok(Self { expression, wrap: Wrap::NONE }),
        };
        if !(4..=UNBOUNDED).contains(&wrap) {
            let error = Error::new(format!("cannot follow a key that wraps at {wrap}"));
            return Err(error.help("give a key of 2 bits or more, and `wrap` from 4 to 2^79"));
        }
        Ok(Self { expression, wrap: Wrap::new(wrap) })
    }

    /// The key of a record, or `None` if the record is malformed.
    #[inline(always)]
    pub fn of(&self, data: &(impl Bytes + ?Sized)) -> Option<i128> {
        let key = self.expression.evaluate(data)?;
        match self.wrap.range {
            UNBOUNDED => (-UNBOUNDED / 4..UNBOUNDED / 4).contains(&key).then_some(key),
            _ => Some(self.wrap.key(key)),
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
