//! Header fields, and the integer expressions that users write over them.

mod parse;

use std::fmt;

pub use self::parse::MAX_LENGTH;
use crate::record::Bytes;

/// An unsigned field of a record, such as `u32le@4[0:30]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: usize,
    /// Whether `offset` counts back from the record's end.
    pub from_end: bool,
    /// From 1 to 8.
    pub bytes: usize,
    pub is_big_endian: bool,
    pub lowest_bit: u32,
    /// From 1 to 64.
    pub bits: u32,
}

impl Field {
    /// The field's value, or `None` if `data` is too short.
    #[inline(always)]
    pub fn read(&self, data: &(impl Bytes + ?Sized)) -> Option<u64> {
        let length = data.length();
        let start = if self.from_end { length.checked_sub(self.offset)? } else { self.offset };
        length.checked_sub(start)?.checked_sub(self.bytes)?;
        let word = data.word(start);
        let value = match self.is_big_endian {
            true => u64::from_be_bytes(word) >> (64 - 8 * self.bytes),
            false => u64::from_le_bytes(word),
        };
        Some(value >> self.lowest_bit & u64::MAX >> (64 - self.bits))
    }
}

/// As an expression spells it.
impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, from_end, bytes, is_big_endian, lowest_bit, bits } = *self;
        let order = match (bytes, is_big_endian) {
            (1, _) => "",
            (_, true) => "be",
            (_, false) => "le",
        };
        write!(out, "u{}{order}@{}{offset}", 8 * bytes, if from_end { "-" } else { "" })?;
        match bits as usize == 8 * bytes {
            true => Ok(()),
            false => write!(out, "[{lowest_bit}:{}]", lowest_bit + bits),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// An expression, parsed from text such as `u32le@0[0:30]*25+u24le@4`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Field(Field),
    /// The record's length in bytes.
    Length,
    Number(i128),
    Binary(Operator, Box<[Expression; 2]>),
}

impl Expression {
    /// The value for a record. `None` if the record is too short, a divisor is zero, or a result
    /// overflows 128 bits. A comparison gives 1 or 0.
    #[inline(always)]
    pub fn evaluate(&self, data: &(impl Bytes + ?Sized)) -> Option<i128> {
        match self {
            Self::Field(field) => field.read(data).map(i128::from),
            Self::Length => Some(data.length() as i128),
            Self::Number(number) => Some(*number),
            Self::Binary(operator, operands) => operator.apply(operands, data),
        }
    }

    /// The value, if it depends on no record.
    pub fn constant(&self) -> Option<i128> {
        if self.reads_record() { None } else { self.evaluate(&[][..]) }
    }

    fn reads_record(&self) -> bool {
        match self {
            Self::Field(_) | Self::Length => true,
            Self::Number(_) => false,
            Self::Binary(_, operands) => operands.iter().any(Self::reads_record),
        }
    }
}

impl Operator {
    fn apply(self, [left, right]: &[Expression; 2], data: &(impl Bytes + ?Sized)) -> Option<i128> {
        // `&&` and `||` skip their right side, so that the left can guard a field that is optional.
        let (left, right) = (left.evaluate(data)?, || right.evaluate(data));
        Some(match self {
            Self::Or => (left != 0 || right()? != 0).into(),
            Self::And => (left != 0 && right()? != 0).into(),
            Self::Equal => (left == right()?).into(),
            Self::NotEqual => (left != right()?).into(),
            Self::Less => (left < right()?).into(),
            Self::LessOrEqual => (left <= right()?).into(),
            Self::Greater => (left > right()?).into(),
            Self::GreaterOrEqual => (left >= right()?).into(),
            Self::Add => left.checked_add(right()?)?,
            Self::Subtract => left.checked_sub(right()?)?,
            Self::Multiply => left.checked_mul(right()?)?,
            Self::Divide => divide(left, right()?)?.0,
            Self::Remainder => divide(left, right()?)?.1,
        })
    }
}

/// The quotient and the remainder. Rounding down keeps time slices equally long around zero.
#[inline(always)]
fn divide(left: i128, right: i128) -> Option<(i128, i128)> {
    match (u64::try_from(left), u64::try_from(right)) {
        // The processor has an instruction for these.
        (Ok(left), Ok(right @ 1..)) => Some(((left / right).into(), (left % right).into())),
        _ => left.checked_div_euclid(right).zip(left.checked_rem_euclid(right)),
    }
}
