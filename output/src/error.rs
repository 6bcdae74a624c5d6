//! Why an output cannot be had.

use std::io;
use std::path::PathBuf;

/// Each has the output's path, and ends with a remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It cannot be opened.
    #[error(
        "cannot create {0}: {1}\n\
         help: give a path in a folder that exists, and that this user can write to"
    )]
    Create(PathBuf, io::Error),
    /// It is locked.
    #[error(
        "cannot write {0}: this command or another is reading or writing it\n\
         help: name another file; `lslocks` shows who has it"
    )]
    InUse(PathBuf),
    /// The old file cannot be renamed.
    #[error(
        "cannot keep the old {0} under a numbered name: {1}\n\
         help: name another file, or give --overwrite"
    )]
    Keep(PathBuf, io::Error),
    /// It does not take the data.
    #[error("cannot write {0}: {1}\nhelp: make room, or name another file")]
    Write(PathBuf, io::Error),
}

impl Error {
    /// The errno of the cause.
    pub fn raw_os_error(&self) -> Option<i32> {
        match self {
            Self::Create(_, cause) | Self::Keep(_, cause) | Self::Write(_, cause) => {
                cause.raw_os_error()
            }
            Self::InUse(_) => None,
        }
    }
}
