//! A part of a capture, picked by time, and its pauses shortened.

use std::ops::Range;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use nanet_engine::units::{self, nanoseconds};
use nanet_sys::error::{Error, Result};

use super::file::first_time;
use super::set::Set;

/// One end of an [`Excerpt`], in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// From the first packet.
    After(u64),
    /// From 1970.
    At(u64),
}

impl FromStr for Moment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let after = units::duration(text).ok().map(nanoseconds).map(Self::After);
        let date = || humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok();
        after.or_else(|| date().map(nanoseconds).map(Self::At)).ok_or_else(|| {
            Error::new(format!(
                "`{text}` is not a time: write 90s from the first packet, or 2026-12-26T19:48:07Z in UTC"
            ))
        })
    }
}

/// The packets from one moment on, and before another. The default is all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    from: Option<Moment>,
    until: Option<Moment>,
    /// The time of the first packet. That of a pipe is not known until it is read.
    pub(super) origin: Option<u64>,
}

impl Excerpt {
    /// All of `captures` count from the earliest packet in any of them, so they stay in step.
    pub fn new<'a>(
        from: Option<Moment>,
        until: Option<Moment>,
        captures: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Self> {
        if from.or(until).is_none() {
            return Ok(Self::default());
        }
        let start = |path| Set::files(path).iter().find_map(|file| first_time(file));
        let excerpt = Self { from, until, origin: captures.into_iter().filter_map(start).min() };
        match excerpt.times(0).is_empty() {
            true => Err(Error::new("--until is not after --from").help("give a later --until")),
            false => Ok(excerpt),
        }
    }

    /// `first` stands in for an origin that is not known.
    pub(super) fn times(&self, first: u64) -> Range<u64> {
        let time = |moment| match moment {
            Moment::After(time) => self.origin.unwrap_or(first).saturating_add(time),
            Moment::At(time) => time,
        };
        self.from.map_or(0, time)..self.until.map_or(u64::MAX, time)
    }
}

/// Shortens each pause in a row of rising times to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Pauses {
    longest: u64,
    latest: Option<u64>,
    removed: u64,
}

impl Pauses {
    pub fn new(longest: Option<Duration>) -> Self {
        Self { longest: longest.map_or(u64::MAX, nanoseconds), latest: None, removed: 0 }
    }

    /// `time`, less what has been cut from the pauses before it.
    pub fn shorten(&mut self, time: u64) -> u64 {
        let pause = self.latest.replace(time).map_or(0, |latest| time.saturating_sub(latest));
        self.removed += pause.saturating_sub(self.longest);
        time.saturating_sub(self.removed)
    }
}
