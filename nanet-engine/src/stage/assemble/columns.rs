//! The options `column.NAME` and `leader`: header values that travel with a frame.

use clop_abi::frame::{self, MAX_COLUMNS};
use zerocopy::little_endian::U64;

use crate::error::{Error, Result};
use crate::field::Expression;
use crate::record::Pieces;
use crate::stage::Options;

/// The slot of a leader's part. It is the lowest, as the core is fastest when slots rise.
pub const LEADER: u32 = 0;
/// The C library has this much room.
const MAX_NAME: usize = 31;

pub struct Columns {
    named: Vec<(String, Expression)>,
    /// The test for a datagram that has the columns, and no payload.
    leader: Option<Expression>,
    /// Those of the frame that is going out.
    values: Vec<U64>,
}

impl Columns {
    pub fn read(options: &mut Options) -> Result<Self> {
        let mut named = Vec::new();
        for key in options.keys_under("column") {
            let name = &key["column.".len()..];
            let is_word = name.bytes().all(|own| own.is_ascii_alphanumeric() || own == b'_');
            if !is_word
                || name.len() > MAX_NAME
                || !name.starts_with(|first: char| !first.is_ascii_digit())
            {
                let error = Error::new(format!("`{name}` cannot name a column"));
                return Err(error.help(format!(
                    "use letters, `_` and, but for the first, digits; at most {MAX_NAME}"
                )));
            }
            named.extend(options.expression(&key)?.map(|value| (name.into(), value)));
        }
        if named.len() > MAX_COLUMNS {
            let error = Error::new(format!("a frame cannot have {} columns", named.len()));
            return Err(error.help(format!("give at most {MAX_COLUMNS}")));
        }
        let values = vec![U64::ZERO; named.len()];
        Ok(Self { named, leader: options.expression("leader")?, values })
    }

    pub fn names(&self) -> Vec<String> {
        self.named.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.named.len()
    }

    pub fn has_leader(&self) -> bool {
        self.leader.is_some()
    }

    /// Without a leader, any datagram may turn out to be the first of its frame that came.
    pub fn need_every_header(&self) -> bool {
        self.count() > 0 && !self.has_leader()
    }

    /// `None` if the datagram is too short for the test.
    #[inline(always)]
    pub fn is_leader(&self, data: &Pieces<'_>) -> Option<bool> {
        self.leader.as_ref().map_or(Some(false), |test| Some(test.evaluate(data)? != 0))
    }

    pub fn evaluate(&mut self, header: Option<Pieces<'_>>) -> frame::Columns<'_> {
        let mut known = 0;
        for (number, (_, expression)) in self.named.iter().enumerate() {
            let value = header.and_then(|header| expression.evaluate(&header));
            self.values[number].set(value.unwrap_or(0) as u64);
            known |= u16::from(value.is_some()) << number;
        }
        frame::Columns { values: &self.values, known }
    }
}
