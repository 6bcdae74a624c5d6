//! The options `skip` and `take`: which of a datagram's bytes are its payload.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::field::Expression;
use crate::record::Pieces;
use crate::stage::Options;

pub struct Payload {
    skip: Expression,
    pub take: Option<Expression>,
}

impl Payload {
    pub fn read(options: &mut Options) -> Result<Self> {
        let skip = options.length("skip")?.unwrap_or(Expression::Number(0));
        let take = options.length("take")?;
        for (key, value) in [("skip", Some(&skip)), ("take", take.as_ref())] {
            if let Some(&Expression::Number(bytes @ ..0)) = value {
                let error = Error::new(format!("cannot {key} {bytes} bytes"));
                return Err(error.help(format!("give `{key}` from 0 up, or leave it out")));
            }
        }
        Ok(Self { skip, take })
    }

    /// The `length` bytes of a payload that was found in `data` before.
    pub fn again<'a>(&self, data: &'a [u8], length: usize) -> &'a [u8] {
        &data[self.skip.evaluate(data).expect("it had a value before") as usize..][..length]
    }

    /// Without `take`, it has `size` bytes or else all the rest. `None` if `data` is too short.
    #[inline(always)]
    pub fn of(&self, data: &Pieces<'_>, size: Option<usize>) -> Option<Range<usize>> {
        let length = |expression: &Expression| usize::try_from(expression.evaluate(data)?).ok();
        let start = length(&self.skip)?;
        let rest = data.length().checked_sub(start)?;
        let take = self.take.as_ref().map_or(Some(size.unwrap_or(rest)), length)?;
        (take <= rest).then(|| start..start + take)
    }
}
