//! A buffered output file, whose errors name it.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use nanet_sys::output::{self, Claim};

use crate::error::{Context, Result};

pub struct Output {
    file: BufWriter<File>,
    pub path: PathBuf,
}

impl Output {
    pub fn create(claim: Claim) -> Result<Self> {
        let path = claim.path().into();
        let file = claim.commit().map_err(output::error)?;
        Ok(Self { file: BufWriter::with_capacity(256 << 10, file), path })
    }

    pub fn write(
        &mut self,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        written(write(&mut self.file), &self.path)
    }
}

/// Explains a write to `path` that failed.
pub fn written(outcome: io::Result<()>, path: &Path) -> Result<()> {
    (outcome.cannot(format_args!("write to {}", path.display())))
        .map_err(|error| error.help("make room, or name another file"))
}
