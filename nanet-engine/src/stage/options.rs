//! The `KEY=VALUE,...` of a stage.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::Budget;
use super::outline::Outline;
use crate::channels::ChannelSet;
use crate::error::{Error, Result};
use crate::field::Expression;
use crate::units;

const FREE_TEXT: &str = "descriptor";

/// What the operator wrote after a stage's name. A key that the stage does not ask for is an error.
///
/// The value of `descriptor` is all the rest of the text, commas included.
#[derive(Debug)]
pub struct Options {
    given: Vec<(String, String)>,
    asked: Vec<String>,
    channels: ChannelSet,
    pub(super) folder: PathBuf,
    /// The sum of the holds in the chain so far, in nanoseconds.
    pub(super) chain_hold: u64,
    pub(super) budget: Arc<Budget>,
    /// The records that the stage gets, and those that it says it emits.
    pub(super) input: Outline,
    pub(super) output: Outline,
}

impl Options {
    /// Has `read` take what it knows of `KEY=VALUE,...`, and refuses any other key.
    #[doc(hidden)]
    pub fn read_all<T>(text: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut options = Self::parse(text, ChannelSet::default())?;
        let value = read(&mut options)?;
        options.refuse_unknown().map(|()| value)
    }

    pub(crate) fn parse(text: &str, channels: ChannelSet) -> Result<Self> {
        let mut given: Vec<(String, String)> = Vec::new();
        let (text, free_text) = split_off_free_text(text);
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                return Err(Error::new(format!("`{pair}` has no value")).help("write KEY=VALUE"));
            };
            let key = key.trim();
            if given.iter().any(|(earlier, _)| earlier == key) {
                return Err(Error::new(format!("`{key}` is given twice")).help("keep one"));
            }
            given.push((key.into(), value.trim().into()));
        }
        given.extend(free_text.map(|value| (FREE_TEXT.into(), value.into())));
        Ok(Self {
            given,
            asked: Vec::new(),
            channels,
            folder: PathBuf::new(),
            chain_hold: 0,
            budget: Arc::default(),
            input: Outline::default(),
            output: Outline::default(),
        })
    }

    /// The value of `key`, if it was given.
    pub fn get<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        self.read(key, |text| {
            text.parse().map_err(|cause| {
                let error = Error::new(format!("`{text}`: {cause}"));
                match form_of::<T>() {
                    Some(form) => error.help(format!("write {form}")),
                    None => error,
                }
            })
        })
    }

    /// The value of `key`, which must be given.
    pub fn require<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| Error::missing(key, "..."))
    }

    /// The value of `key` as a duration, such as `350us`, if it was given.
    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        self.read(key, units::duration)
    }

    /// The value of `key` as a size in bytes, such as `64k`, if it was given.
    pub fn size(&mut self, key: &str) -> Result<Option<usize>> {
        self.read(key, units::size)
    }

    /// The value of `key` as a path, if it was given. A relative one counts from [`Self::folder`].
    pub fn path(&mut self, key: &str) -> Result<Option<PathBuf>> {
        Ok(self.get::<PathBuf>(key)?.map(|path| self.folder.join(path)))
    }

    /// The folder of the configuration file that names this stage. It is empty, for the working
    /// directory, if the command line does.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The value of `key` as a whole number in `range`, if it was given.
    pub(super) fn within<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        self.read(key, |text| {
            text.parse().ok().filter(|value| range.contains(value)).ok_or_else(|| {
                let help = format!("give `{key}` from {} to {}", range.start(), range.end());
                Error::new(format!("cannot work with `{text}`")).help(help)
            })
        })
    }

    /// The value of `key` as an expression over header fields, if it was given.
    pub(super) fn expression(&mut self, key: &str) -> Result<Option<Expression>> {
        self.read(key, str::parse)
    }

    /// The value of `key` as a size or an expression, if it was given. A constant is a `Number`.
    pub(super) fn length(&mut self, key: &str) -> Result<Option<Expression>> {
        self.read(key, |text| {
            let size = units::size(text).map(|size| Expression::Number(size as i128));
            let length = size.or_else(|_| text.parse())?;
            Ok(length.constant().map_or(length, Expression::Number))
        })
    }

    /// The value of `key` as an expression without fields, such as `0x10000-1`, if it was given.
    pub(super) fn constant(&mut self, key: &str) -> Result<Option<i128>> {
        self.read(key, |text| {
            let value = text.parse::<Expression>()?.constant();
            value
                .ok_or_else(|| Error::new(format!("`{text}` is not a number")).help("use no field"))
        })
    }

    /// Says that the stage emits records as it got them.
    pub(super) fn keep_format(&mut self) {
        self.output = self.input.clone();
    }

    /// The keys that were given as `PREFIX.NAME`, in their order.
    pub(super) fn keys_under(&mut self, prefix: &str) -> Vec<String> {
        self.asked.push(format!("{prefix}.NAME"));
        let is_under = |key: &&String| key.split_once('.').is_some_and(|(own, _)| own == prefix);
        self.given.iter().map(|(key, _)| key).filter(is_under).cloned().collect()
    }

    /// Forgets `key`, which the stage no longer has. Returns whether it was given.
    pub(super) fn remove(&mut self, key: &str) -> bool {
        self.given.extract_if(.., |(given, _)| given == key).count() > 0
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.given.iter().any(|(given, _)| given == key)
    }

    /// The value that `key` names among `choices`. The first is the default.
    pub(super) fn choice<T: Copy, const N: usize>(
        &mut self,
        key: &str,
        choices: [(&str, T); N],
    ) -> Result<T> {
        let chosen = self.read(key, |text| {
            let found = choices.iter().find(|(name, _)| *name == text);
            found.ok_or_else(|| {
                let names = choices.map(|(name, _)| name);
                let (others, last) = (names[..N - 1].join(", "), names[N - 1]);
                Error::new(format!("`{text}`: write {others} or {last}"))
            })
        })?;
        Ok(chosen.unwrap_or(&choices[0]).1)
    }

    /// The channels that feed this stage's chain, in rising order.
    pub fn channels(&self) -> impl Iterator<Item = u16> + use<> {
        self.channels.iter()
    }

    /// The value of `key` as `parse` reads it, if it was given.
    pub(super) fn read<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.asked.iter().any(|asked| asked == key) {
            self.asked.push(key.into());
        }
        let value = self.given.iter().find(|(given, _)| given == key);
        value.map(|(_, text)| parse(text).map_err(|error| error.within(key))).transpose()
    }

    pub(crate) fn refuse_unknown(self) -> Result<()> {
        let Some((key, _)) = self.given.iter().find(|(key, _)| !self.asked.contains(key)) else {
            return Ok(());
        };
        Err(Error::new(format!("unknown key `{key}`")).help(match self.asked.is_empty() {
            true => "it takes no keys".into(),
            false => format!("its keys are {}", self.asked.join(", ")),
        }))
    }
}

/// How to write a value of a standard type, since its parse errors do not say.
fn form_of<T>() -> Option<&'static str> {
    Some(match std::any::type_name::<T>() {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295, in digits alone",
        "u64" | "usize" => "a whole number from 0 up, in digits alone, such as 1000",
        "i8" | "i16" | "i32" | "i64" | "isize" => "a whole number, such as 100 or -100",
        "f32" | "f64" => "a number, such as 2.5",
        _ => return None,
    })
}

fn split_off_free_text(text: &str) -> (&str, Option<&str>) {
    let starts = [0].into_iter().chain(text.match_indices(',').map(|(comma, _)| comma + 1));
    let mut found = starts.filter_map(|start| {
        let (key, value) = text[start..].split_once('=')?;
        (key.trim() == FREE_TEXT).then(|| (&text[..start], Some(value)))
    });
    found.next().unwrap_or((text, None))
}
