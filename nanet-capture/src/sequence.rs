//! The files that a capture's name stands for, one after the other.

use std::path::{Path, PathBuf};
use std::{io, vec};

use log::warn;
use nanet_sys::error::Result;

use super::excerpt::Excerpt;
use super::file::{CaptureFile, first_time};
use super::set::Set;

#[derive(Clone, Default)]
pub struct Sequence {
    /// The file that was opened last.
    pub current: PathBuf,
    /// How many of the files have been opened or left out.
    pub passed: usize,
    pub excerpt: Excerpt,
    rest: vec::IntoIter<PathBuf>,
    is_set: bool,
}

impl Sequence {
    /// One file, or the parts that a rotated set has now, from the one in which `excerpt` begins.
    pub fn new(path: &Path, excerpt: Excerpt) -> Self {
        let set = Set::find(path);
        for pair in set.iter().flat_map(|(_, numbers)| numbers.windows(2)) {
            if pair[1] - pair[0] > 1 {
                warn!("{} lacks the parts between {} and {}", path.display(), pair[0], pair[1]);
            }
        }
        let mut files: Vec<_> = match &set {
            Some((set, numbers)) => numbers.iter().map(|&number| set.part(number)).collect(),
            None => vec![path.into()],
        };
        if let from @ 1.. = excerpt.times(0).start {
            let starts = (0..).zip(&files).filter_map(|(at, file)| Some((at, first_time(file)?)));
            let first = starts.take_while(|&(_, start)| start < from).last();
            files.drain(..first.map_or(0, |(at, _)| at));
        }
        let (rest, is_set) = (files.into_iter(), set.is_some());
        Self { current: path.into(), passed: 0, excerpt, rest, is_set }
    }

    pub fn open_next(&mut self) -> Result<Option<CaptureFile>> {
        for path in &mut self.rest {
            (self.current, self.passed) = (path, self.passed + 1);
            // A card may have deleted the part by now, or have been killed as it created it.
            let holds_nothing = || match self.current.metadata() {
                Ok(found) => found.len() == 0,
                Err(cause) => cause.kind() == io::ErrorKind::NotFound,
            };
            match CaptureFile::open(&self.current) {
                Err(_) if self.is_set && holds_nothing() => {
                    warn!("{} is empty or gone, and is left out", self.current.display());
                }
                opened => return opened.map(Some),
            }
        }
        Ok(None)
    }
}
