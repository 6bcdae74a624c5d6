//! The columns of a table of hits, and `--field NAME=EXPR`.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use clop::{Dtype, Hit, Slice};
use nanet_engine::field::Expression;

/// Stands for a value that has no 64 bits with a sign, or whose divisor is zero.
const NO_VALUE: i64 = i64::MIN;
/// The names that a table or its group has already.
const TAKEN: [&str; 4] = ["time", "source", "slices", "sources"];

#[derive(Clone, Debug)]
pub struct Field {
    name: String,
    expression: Expression,
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, expression) = text.split_once('=').context("write it as in charge=u16le@4")?;
        let (name, is_plain) = (name.trim(), |c: char| c.is_ascii_alphanumeric() || c == '_');
        ensure!(!name.is_empty() && name.chars().all(is_plain), "a name has letters, digits and _");
        ensure!(!TAKEN.contains(&name), "every table has `{name}`; give another name");
        Ok(Self { name: name.into(), expression: expression.parse()? })
    }
}

#[derive(Clone)]
pub struct HitColumn {
    pub name: String,
    /// `None` for the hit's own bytes.
    pub dtype: Option<Dtype>,
    /// The bytes for each hit, in this column and in those before it.
    pub width: usize,
    offset: usize,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Time,
    Source,
    Bytes,
    Field(Expression),
}

/// The columns for hits of `size` bytes. Without `fields` the bytes are kept as they are.
pub fn columns(fields: &[Field], size: usize) -> Result<Vec<HitColumn>> {
    let mut columns = Vec::<HitColumn>::new();
    let mut add = |name: &str, dtype: Option<Dtype>, value| {
        let is_new = columns.iter().all(|column| column.name != name);
        ensure!(is_new, "two fields are named `{name}`\nhelp: rename one");
        let offset = columns.last().map_or(0, |last| last.offset + last.width);
        let width = dtype.map_or(size, Dtype::size);
        columns.push(HitColumn { name: name.into(), dtype, width, offset, value });
        Ok(())
    };
    add("time", Some(Dtype::U64), Value::Time)?;
    add("source", Some(Dtype::U16), Value::Source)?;
    if fields.is_empty() {
        add("hit", None, Value::Bytes)?;
    }
    for Field { name, expression } in fields {
        ensure!(
            lies_within(expression, &vec![0; size]),
            "the field `{name}` reads beyond a hit, which has {size} bytes\n\
             help: count its offsets from the start of the hit"
        );
        add(name, Some(dtype_of(expression)), Value::Field(expression.clone()))?;
    }
    Ok(columns)
}

/// How many of a slice's hits are its own. The next slice has the others.
pub fn count(slice: &Slice<'_>) -> usize {
    slice.len() - slice.overlap()
}

impl HitColumn {
    /// Appends its values for `slice`. Returns how many could not be worked out.
    pub fn fill(&self, slice: &Slice<'_>, columns: &mut Vec<u8>) -> u64 {
        let (hits, mut failed) = (slice.hits().take(count(slice)), 0);
        match &self.value {
            Value::Time => append::<8>(columns, hits, |hit| hit.time),
            Value::Source => append::<2>(columns, hits, |hit| hit.source.into()),
            Value::Bytes => columns.extend_from_slice(&slice.data()[..hits.len() * self.width]),
            Value::Field(Expression::Field(field)) => {
                let read = |hit: Hit<'_>| field.read(hit.data).unwrap_or(0);
                match self.width {
                    1 => append::<1>(columns, hits, read),
                    2 => append::<2>(columns, hits, read),
                    4 => append::<4>(columns, hits, read),
                    _ => append::<8>(columns, hits, read),
                }
            }
            Value::Field(expression) => append::<8>(columns, hits, |hit| {
                let value = expression.evaluate(hit.data).and_then(|own| own.try_into().ok());
                failed += u64::from(value.is_none());
                value.unwrap_or(NO_VALUE) as u64
            }),
        }
        failed
    }

    /// Its part of the `columns` that were filled for `slice`, one after the other.
    pub fn part<'a>(&self, slice: &Slice<'_>, columns: &'a [u8]) -> &'a [u8] {
        &columns[self.offset * count(slice)..][..self.width * count(slice)]
    }
}

fn append<'a, const WIDTH: usize>(
    columns: &mut Vec<u8>,
    hits: impl ExactSizeIterator<Item = Hit<'a>>,
    mut value: impl FnMut(Hit<'a>) -> u64,
) {
    let start = columns.len();
    columns.resize(start + WIDTH * hits.len(), 0);
    for (place, hit) in columns[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(hits) {
        place.copy_from_slice(&value(hit).to_le_bytes()[..WIDTH]);
    }
}

/// A lone field gets the least type that holds it. What is computed may be negative.
fn dtype_of(expression: &Expression) -> Dtype {
    let Expression::Field(field) = expression else { return Dtype::I64 };
    match field.bits {
        ..=8 => Dtype::U8,
        9..=16 => Dtype::U16,
        17..=32 => Dtype::U32,
        _ => Dtype::U64,
    }
}

fn lies_within(expression: &Expression, hit: &[u8]) -> bool {
    match expression {
        Expression::Field(field) => field.read(hit).is_some(),
        Expression::Binary(_, operands) => operands.iter().all(|own| lies_within(own, hit)),
        Expression::Length | Expression::Number(_) => true,
    }
}
