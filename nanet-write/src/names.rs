//! The names of the files, from a pattern such as `run_{n}.h5`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nanet_output::{Claim, Error, Policy};

const HDF5: [&str; 7] = ["h5", "hdf5", "hdf", "he5", "nxs", "nx5", "cxi"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    /// A name without a number, for the first file.
    first: Option<PathBuf>,
    before: String,
    digits: usize,
    after: String,
    /// The number of the latest file.
    pub number: u64,
}

impl Names {
    pub fn parse(pattern: &str) -> Result<Self> {
        const HELP: &str = "write a file's name, with at most one {n} or {n:04}, as in run_{n}.h5";
        let name = pattern.rsplit('/').next().filter(|name| !name.is_empty()).context(HELP)?;
        // A point before a digit, as in bias_1.5V, starts no extension.
        let extension = name.rsplit_once('.').map_or("", |(_, last)| last).to_ascii_lowercase();
        ensure!(
            !extension.starts_with(char::is_alphabetic)
                || extension == "parquet"
                || HDF5.contains(&&*extension),
            "nanet-write does not write .{extension} files\n\
             help: end the name in .h5, .nxs or .parquet. `nanet-emu recv --out` writes .npy"
        );
        let Some((before, rest)) = pattern.split_once('{') else {
            let extension = name.rfind('.').map_or(0, |dot| name.len() - dot);
            let (stem, after) = pattern.split_at(pattern.len() - extension);
            let (first, before) = (Some(pattern.into()), format!("{stem}_"));
            return Ok(Self { first, before, digits: 0, after: after.into(), number: 0 });
        };
        let (field, after) = rest.split_once('}').context(HELP)?;
        ensure!(!after.contains(['/', '{']), HELP);
        let digits = if field == "n" { Some("0") } else { field.strip_prefix("n:0") };
        let digits = digits.and_then(|digits| digits.parse::<u8>().ok()).context(HELP)?.into();
        Ok(Self { first: None, before: before.into(), digits, after: after.into(), number: 0 })
    }

    pub fn is_parquet(&self) -> bool {
        self.after.to_ascii_lowercase().ends_with(".parquet")
    }

    /// Claims the next name. Only one without a number can be that of an old file.
    pub fn claim(&mut self, policy: Policy) -> Result<Claim> {
        if let Some(path) = self.first.take() {
            self.number = 1;
            let claim = Claim::new(&path, policy)?;
            let name = path.display();
            ensure!(
                !claim.is_stream(),
                "cannot write {name}: it is no regular file\nhelp: name one"
            );
            return Ok(claim);
        }
        if self.number <= 1 {
            self.number = self.number.max(self.highest_in_use());
        }
        loop {
            self.number += 1;
            let Self { before, digits, after, number, .. } = &*self;
            let path = PathBuf::from(format!("{before}{number:0digits$}{after}"));
            if path.symlink_metadata().is_err() {
                match Claim::new(&path, Policy::default()) {
                    // Another writer has just taken this number.
                    Err(Error::InUse(_)) => {}
                    claim => return Ok(claim?),
                }
            }
        }
    }

    /// Numbers go on from here, so that they stay in order when old files have been moved away.
    fn highest_in_use(&self) -> u64 {
        let (folder, before) = self.before.split_at(self.before.rfind('/').map_or(0, |at| at + 1));
        let number = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            name.strip_prefix(before)?.strip_suffix(&self.after)?.parse::<u32>().ok()
        };
        let entries = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
        entries.filter_map(number).max().unwrap_or(0).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_two(pattern: &str, old: &[&str]) -> [String; 2] {
        let folder = tempfile::tempdir().unwrap();
        old.iter().for_each(|name| fs::write(folder.path().join(name), "old").unwrap());
        let mut names = Names::parse(folder.path().join(pattern).to_str().unwrap()).unwrap();
        let claims = [(); 2].map(|()| names.claim(Policy::default()).unwrap());
        claims.map(|claim| claim.path().file_name().unwrap().display().to_string())
    }

    #[test]
    fn numbers_go_on_from_the_highest() {
        assert_eq!(next_two("run_{n}.h5", &[]), ["run_1.h5", "run_2.h5"]);
        assert_eq!(next_two("{n}.h5", &["2.h5", "9.h5", "12.txt"]), ["10.h5", "11.h5"]);
        assert_eq!(next_two("r{n:03}", &["r007"]), ["r008", "r009"]);
    }

    #[test]
    fn a_name_without_a_number_gets_one_for_its_second_file() {
        assert_eq!(next_two("a.b.h5", &[]), ["a.b.h5", "a.b_2.h5"]);
        assert_eq!(next_two("frames", &["frames_2"]), ["frames", "frames_3"]);
    }

    #[test]
    fn the_name_of_another_format_is_refused() {
        for pattern in ["x.npy", "run_{n}.tiff", "a.h5.gz", "a.csv"] {
            assert!(Names::parse(pattern).unwrap_err().to_string().contains("does not write"));
        }
        for pattern in ["A.NXS", "a.{n}", "{n}.parquet", "v1.0/bias_1.5V", "a.d/frames"] {
            assert!(Names::parse(pattern).is_ok(), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_is_not_understood_is_refused() {
        for pattern in ["", "a/", "{N}.h5", "{n", "{n}/a.h5", "{n}{n}", "{n:4}", "{n:0999}", "{}"] {
            assert!(Names::parse(pattern).is_err(), "{pattern}");
        }
    }
}
