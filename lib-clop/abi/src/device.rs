//! Where the device is, when no path is given.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

/// The environment variable that names the device.
pub const VARIABLE: &str = "NANET_DEVICE";

/// The device of a card run by root.
pub const SYSTEM: &str = "/run/nanet/device";

/// The path in [`VARIABLE`], if any.
pub fn from_environment() -> Option<PathBuf> {
    env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Where a card run by this user puts its device.
pub fn own() -> PathBuf {
    match geteuid().as_raw() {
        0 => SYSTEM.into(),
        user => format!("/tmp/nanet-{user}/device").into(),
    }
}

/// Whether `device` is in a folder of this user's. Anyone could have made one under `/tmp`.
pub fn is_in_own_folder(device: &Path) -> bool {
    let folder = device.parent().and_then(|folder| folder.symlink_metadata().ok());
    folder.is_some_and(|folder| folder.is_dir() && folder.uid() == geteuid().as_raw())
}

/// Where an application looks: [`VARIABLE`], else this user's card, else root's.
pub fn find() -> PathBuf {
    from_environment()
        .or_else(|| Some(own()).filter(|path| path.exists() && is_in_own_folder(path)))
        .unwrap_or_else(|| SYSTEM.into())
}
