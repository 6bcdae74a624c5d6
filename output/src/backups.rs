//! Numbered backups: `NAME.~1~`, `NAME.~2~` and so on, with the newest last.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The highest number of each name in one folder.
#[derive(Default)]
pub struct Backups(HashMap<OsString, u32>);

impl Backups {
    /// Of a folder that cannot be listed it knows none, and [`Self::keep`] finds the first gap.
    pub fn list(folder: &Path) -> Self {
        let mut highest = HashMap::new();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if let Some((name, number)) = split(&entry.file_name()) {
                let known = highest.entry(name.into()).or_default();
                *known = number.max(*known);
            }
        }
        Self(highest)
    }

    /// Renames `file` to its next backup. The caller has locked it, so no other command picks the
    /// same number.
    pub fn keep(&self, file: &Path) -> io::Result<PathBuf> {
        let highest = file.file_name().and_then(|name| self.0.get(name)).copied().unwrap_or(0);
        let mut number = u64::from(highest);
        loop {
            number += 1;
            let backup = OsString::from_iter([file.as_ref(), OsStr::new(&format!(".~{number}~"))]);
            match fs::symlink_metadata(&backup) {
                Ok(_) => {}
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    return fs::rename(file, &backup).map(|()| backup.into());
                }
                Err(cause) => return Err(cause),
            }
        }
    }
}

fn split(backup: &OsStr) -> Option<(&OsStr, u32)> {
    let rest = backup.as_bytes().strip_suffix(b"~")?;
    let (head, digits) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    Some((OsStr::from_bytes(head.strip_suffix(b".~")?), str::from_utf8(digits).ok()?.parse().ok()?))
}
