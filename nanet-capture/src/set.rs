//! The files of a rotated recording. The set `run.pcapng.zst` has the parts
//! `run.part000001.pcapng.zst` and so on, and no file of its own name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nanet_sys::output::is_dash;
use nanet_sys::privilege::FileUser;

use super::block::Compression;

pub struct Set {
    folder: PathBuf,
    /// What comes before and after the number, in the name of a part.
    head: OsString,
    tail: OsString,
}

impl Set {
    pub fn new(path: &Path) -> Self {
        let name = Path::new(path.file_name().unwrap_or_default());
        let stem = |name: &Path| PathBuf::from(name.file_stem().unwrap_or_default());
        let is_compressed = Compression::of(name) != Compression::None;
        let mut head = if is_compressed { stem(&stem(name)) } else { stem(name) }.into_os_string();
        let tail = OsStr::from_bytes(&name.as_os_str().as_bytes()[head.len()..]).into();
        // A bare number could be a date in somebody's file name, and old parts are deleted.
        head.push(".part");
        Self { folder: path.parent().unwrap_or(path).into(), head, tail }
    }

    /// The files that `path` stands for: itself, unless nothing has that name and a set has.
    pub fn files(path: &Path) -> Vec<PathBuf> {
        match Self::find(path) {
            Some((set, numbers)) => numbers.into_iter().map(|number| set.part(number)).collect(),
            None => vec![path.into()],
        }
    }

    /// The set that `path` names, with the numbers of its parts.
    pub fn find(path: &Path) -> Option<(Self, Vec<u32>)> {
        let set = (!is_dash(path) && path.symlink_metadata().is_err()).then(|| Self::new(path))?;
        let numbers = set.numbers().ok().filter(|numbers| !numbers.is_empty())?;
        Some((set, numbers))
    }

    /// As whom to read the set that `path` names, whose parts are private and are opened one by one.
    pub fn owner(path: &Path) -> FileUser {
        let newest = Self::find(path).and_then(|(set, numbers)| Some(set.part(*numbers.last()?)));
        FileUser { uid: newest.and_then(|part| Some(part.metadata().ok()?.uid())), gid: None }
    }

    pub fn folder(&self) -> &Path {
        if self.folder.as_os_str().is_empty() { Path::new(".") } else { &self.folder }
    }

    pub fn part(&self, number: u32) -> PathBuf {
        self.folder.join(self.name(number))
    }

    /// The numbers of the parts that are there, in order.
    pub fn numbers(&self) -> io::Result<Vec<u32>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(self.folder())? {
            numbers.extend(self.number_in(&entry?.file_name()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn name(&self, number: u32) -> OsString {
        OsString::from_iter([&*self.head, format!("{number:06}").as_ref(), &self.tail])
    }

    fn number_in(&self, name: &OsStr) -> Option<u32> {
        let digits = name.as_bytes().strip_prefix(self.head.as_bytes())?;
        let digits = str::from_utf8(digits.strip_suffix(self.tail.as_bytes())?).ok()?;
        digits.parse().ok().filter(|&number| self.name(number) == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_goes_before_the_suffixes() {
        for (set, part) in [
            ("run.pcapng", "run.part000007.pcapng"),
            ("/data/v1.2.pcapng.zst", "/data/v1.2.part000007.pcapng.zst"),
            ("run.gz", "run.part000007.gz"),
            ("a.b/run", "a.b/run.part000007"),
            (".gz", ".gz.part000007"),
        ] {
            assert_eq!(Set::new(set.as_ref()).part(7), Path::new(part));
        }
    }

    #[test]
    fn only_a_name_that_the_card_would_give_is_a_part() {
        let number = |name: &str| Set::new("run.pcapng".as_ref()).number_in(name.as_ref());
        assert_eq!(number("run.part000012.pcapng"), Some(12));
        assert_eq!(number("run.part1000000.pcapng"), Some(1_000_000));
        for name in [
            "run.261227.pcapng",
            "run.part12.pcapng",
            "run.part+00012.pcapng",
            "run.part000012.pcapng.gz",
            "rerun.part000012.pcapng",
        ] {
            assert_eq!(number(name), None, "{name}");
        }
    }
}
