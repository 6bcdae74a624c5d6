//! The faults that the operator asks for.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::stage::Options;

const FORM: &str =
    "write some of drop=P,duplicate=P,reorder=P,corrupt=P,delay=DURATION,seed=N,channel=N";

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Fault {
    /// `None` means every channel that has no faults of its own.
    pub channel: Option<u16>,
    pub drop: f64,
    pub duplicate: f64,
    pub reorder: f64,
    pub corrupt: f64,
    pub delay: Duration,
    pub seed: u64,
}

#[derive(Default)]
struct Probability(f64);

impl FromStr for Probability {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
        let share = number.parse().ok().map(|number: f64| number / whole);
        (share.filter(|share| (0.0..=1.0).contains(share)).map(Self))
            .ok_or("a probability lies from 0 to 1, as 0.01 or 1% does")
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fault = Options::read_all(text, |options| {
            let mut chance = |key| options.get::<Probability>(key).map(|p| p.unwrap_or_default().0);
            Ok(Self {
                drop: chance("drop")?,
                duplicate: chance("duplicate")?,
                reorder: chance("reorder")?,
                corrupt: chance("corrupt")?,
                delay: options.duration("delay")?.unwrap_or_default(),
                seed: options.get("seed")?.unwrap_or_default(),
                channel: options.get("channel")?,
            })
        });
        fault.map_err(|error| error.within(format!("`{text}` is not a fault")).help(FORM))
    }
}

impl TryFrom<String> for Fault {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
