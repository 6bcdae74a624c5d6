//! Opening an output, in a way that a refused start can take back.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::backups::Backups;
use crate::error::Error;
use crate::names::{is_same_file, standard_stream};

/// How a command treats its outputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Write over an old file, and keep no backup.
    pub overwrite: bool,
    /// Who alone may read the file. Without this, the umask says.
    pub access: Option<Access>,
}

impl Policy {
    /// For a file that is as public as any other of this user's.
    pub fn new(overwrite: bool) -> Self {
        Self { overwrite, access: None }
    }
}

/// An owner, and perhaps a group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// In place of the process's own user.
    pub owner: Option<u32>,
    /// Its members have access too.
    pub group: Option<u32>,
}

/// A file that is open for writing. Dropping the claim leaves its name as it was found.
pub struct Claim {
    /// It comes first, so that it is undone while the file is still locked.
    found: Undo,
    file: File,
    path: PathBuf,
}

/// Puts back what was found, unless it is cancelled.
struct Undo(Found);

/// What had the name before.
enum Found {
    Nothing {
        created: PathBuf,
    },
    /// It is renamed at the claim, since by the commit a card has given up its privilege.
    Kept {
        original: PathBuf,
        backup: PathBuf,
    },
    /// A file that is empty, or is to be overwritten.
    Reused {
        file: File,
        was: Metadata,
    },
    /// Stdout, stderr, a pipe or a device, which is neither locked nor cut.
    Stream,
}

impl Claim {
    /// Opens `path`, or stdout if that is `-`. A link is followed, and stays a link.
    pub fn new(path: &Path, policy: Policy) -> Result<Self, Error> {
        Self::among(None, path, policy)
    }

    fn among(backups: Option<&Backups>, path: &Path, policy: Policy) -> Result<Self, Error> {
        let failed = |cause| Error::Create(path.into(), cause);
        let mode = if policy.access.is_some() { 0o600 } else { 0o666 };
        let (mut file, mut found) = open(path, mode).map_err(failed)?;
        if matches!(found.0, Found::Stream) {
            return Ok(Self { found, file, path: path.into() });
        }
        if !lock(&file, path) {
            // It is another command's by now.
            found.cancel();
            return Err(Error::InUse(path.into()));
        }
        let old = file.metadata().map_err(failed)?;
        if old.len() > 0 && !policy.overwrite {
            let (original, backup) =
                keep(backups, path).map_err(|cause| Error::Keep(path.into(), cause))?;
            // The new file is no more public than the old one.
            let created = create(&original, mode & old.mode());
            found = Undo(Found::Kept { original, backup });
            file = match created {
                Ok(new) if lock(&new, path) => new,
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(failed(cause));
                }
                _ => {
                    found.cancel();
                    return Err(Error::InUse(path.into()));
                }
            };
        }
        policy.access.inspect(|&access| restrict(&file, access));
        Ok(Self { found, file, path: path.into() })
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file is an old one, so that nothing may be written before [`Self::commit`].
    pub fn is_reused(&self) -> bool {
        matches!(self.found.0, Found::Reused { .. })
    }

    /// Whether what is written cannot be taken back.
    pub fn is_stream(&self) -> bool {
        matches!(self.found.0, Found::Stream)
    }

    /// Another descriptor of the file, which shares its lock.
    pub fn duplicate(&self) -> Result<File, Error> {
        self.file.try_clone().map_err(|cause| Error::Create(self.path.clone(), cause))
    }

    /// Takes the name for good. The lock lasts as long as the file is open.
    pub fn commit(self) -> Result<File, Error> {
        match &self.found.0 {
            Found::Reused { file, .. } => {
                file.set_len(0).map_err(|cause| Error::Write(self.path.clone(), cause))?;
            }
            Found::Kept { backup, .. } => {
                log::info!("the old {} is kept as {}", self.path.display(), backup.display());
            }
            Found::Nothing { .. } | Found::Stream => {}
        }
        self.found.cancel();
        Ok(self.file)
    }

    /// Commits, and writes the whole file.
    pub fn write(self, contents: impl AsRef<[u8]>) -> Result<(), Error> {
        let (path, mut file) = (self.path.clone(), self.commit()?);
        let written = file.write_all(contents.as_ref()).and_then(|()| crate::confirm(&file));
        written.map_err(|cause| Error::Write(path, cause))
    }
}

/// A folder for many outputs. It is listed once, and not for each of them.
pub struct Folder {
    path: PathBuf,
    policy: Policy,
    backups: Backups,
}

impl Folder {
    /// Makes the folder, unless it is there.
    pub fn create(path: &Path, policy: Policy) -> Result<Self, Error> {
        fs::create_dir_all(path).map_err(|cause| Error::Create(path.into(), cause))?;
        Ok(Self { path: path.into(), policy, backups: Backups::list(path) })
    }

    /// Claims the file `name` in it.
    pub fn claim(&self, name: &str) -> Result<Claim, Error> {
        Claim::among(Some(&self.backups), &self.path.join(name), self.policy)
    }
}

impl Undo {
    fn cancel(mut self) {
        self.0 = Found::Stream;
    }
}

impl Drop for Undo {
    /// If this fails, an old file still has all its contents, if only as a backup.
    fn drop(&mut self) {
        let _ = match &self.0 {
            Found::Nothing { created } => fs::remove_file(created),
            Found::Kept { original, backup } => fs::rename(backup, original),
            Found::Reused { file, was } => restore_access(file, was),
            Found::Stream => Ok(()),
        };
    }
}

fn open(path: &Path, mode: u32) -> io::Result<(File, Undo)> {
    if let Some(stream) = standard_stream(path) {
        return Ok((stream?, Undo(Found::Stream)));
    }
    match create(path, mode) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            // It may be a link to a file that is not there yet.
            let file =
                File::options().write(true).create(true).truncate(false).mode(mode).open(path)?;
            let found = match file.metadata()? {
                was if was.is_file() => Found::Reused { file: file.try_clone()?, was },
                _ => Found::Stream,
            };
            Ok((file, Undo(found)))
        }
        created => Ok((created?, Undo(Found::Nothing { created: path.into() }))),
    }
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(mode).open(path)
}

/// False if another command has the file, or has renamed it since it was opened.
fn lock(file: &File, path: &Path) -> bool {
    // Any other error is that of a file system without locks.
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        && is_same_file(file.metadata(), path.metadata())
}

/// Renames the file that `path` leads to, and gives its old name and its new one.
fn keep(listed: Option<&Backups>, path: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let original = if path.is_symlink() { path.canonicalize()? } else { path.into() };
    let backup = match listed {
        Some(backups) => backups.keep(&original),
        None => Backups::list(&original.with_file_name(".")).keep(&original),
    };
    Ok((original, backup?))
}

/// As far as the file system has owners and modes. A step that fails leaves a new file private.
fn restrict(file: &File, Access { owner, group }: Access) {
    let has_group = group.is_some() && fchown(file, None, group).is_ok();
    let _ = file.set_permissions(Permissions::from_mode(if has_group { 0o640 } else { 0o600 }));
    let _ = fchown(file, owner, None);
}

fn restore_access(file: &File, was: &Metadata) -> io::Result<()> {
    let now = file.metadata()?;
    if now.mode() != was.mode() {
        file.set_permissions(was.permissions())?;
    }
    if (now.uid(), now.gid()) != (was.uid(), was.gid()) {
        fchown(file, Some(was.uid()), Some(was.gid()))?;
    }
    Ok(())
}
