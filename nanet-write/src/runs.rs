//! Where one run ends and the next begins, and which frames are absent from it.

use std::collections::HashSet;
use std::net::SocketAddr;

use crate::entry::{Entry, UNKNOWN};

/// It bounds the memory that senders can take.
const MAX_SOURCES: usize = 65_536;

/// A channel and a sender.
type Source = (u16, SocketAddr);

/// Sources that make frames of their own each have a mark at a restart. The first mark begins the
/// run, and the others join it.
#[derive(Default)]
pub struct Runs {
    /// Those of this run.
    sources: HashSet<Source>,
    /// Whether they make frames of their own. Otherwise the keys rise, whichever sender is named.
    are_separate: bool,
    /// How many such sources the run before had.
    expected: usize,
    /// The source and key of the latest frame.
    latest: Option<(Source, u64)>,
}

impl Runs {
    /// Takes note of a frame, and says whether it begins a run.
    pub fn begins_with(&mut self, entry: &Entry<'_>) -> bool {
        let source = (entry.channel, entry.sender);
        let joins = || self.sources.len() < self.expected && !self.sources.contains(&source);
        let begins = entry.starts_run && !joins();
        if begins {
            let expected = if self.are_separate { self.sources.len() } else { 0 };
            *self = Self { expected, ..Self::default() };
        }
        let before = self.latest.replace((source, entry.key));
        if before.is_none_or(|(other, _)| other != source) && self.sources.len() < MAX_SOURCES {
            // A slice is of all sources, and has no key.
            self.are_separate |=
                entry.slice().is_none() && before.is_some_and(|(_, key)| key >= entry.key);
            self.sources.insert(source);
        }
        begins
    }

    /// The keys of the frames that are missing before `entry`, which has not been noted yet.
    /// They are known if they divide the way from the frame before into equal steps.
    pub fn missing_keys(&self, entry: &Entry<'_>) -> impl Iterator<Item = u64> + use<> {
        let (key, count) = (entry.key, entry.missing_before);
        let latest = self.latest.filter(|(source, _)| *source == (entry.channel, entry.sender));
        let distance = latest.filter(|_| !entry.starts_run).and_then(|(_, at)| key.checked_sub(at));
        let step = distance.filter(|&all| all > 0 && all % (count + 1) == 0);
        let step = step.map(|all| all / (count + 1));
        (1..=count).rev().map(move |back| step.map_or(UNKNOWN, |step| key - back * step))
    }
}
