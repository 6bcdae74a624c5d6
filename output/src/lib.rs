//! The files that the project's commands write. No public API.
//!
//! A command [claims](Claim) each file early, and commits to it once nothing else can refuse its
//! start. An old file of that name is kept as `NAME.~1~`, as `cp --backup=numbered` would keep it.
//!
//! A writer holds an exclusive `flock`, and a reader a shared one. That keeps a command from the
//! files of another, and from its own under a second name.

mod backups;
mod claim;
mod error;
mod names;

use std::fs::File;
use std::io;

pub use self::claim::{Access, Claim, Folder, Policy};
pub use self::error::Error;
pub use self::names::{is_dash, overwrites, protect};

/// Fails if something that was written to `file` has not arrived. A network file system tells of a
/// full disk only when a descriptor is closed, and `File` ignores what closing says.
pub fn confirm(file: &File) -> io::Result<()> {
    // Without a descriptor to spare there is no asking, and no sign of a failure.
    file.try_clone().map_or(Ok(()), |copy| Ok(nix::unistd::close(copy)?))
}
