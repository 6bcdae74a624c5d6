//! The device: a Unix socket that appears only once it works, and never displaces a live card's.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, process, thread};

use clop_abi::{control, device, syscall};
use nanet_sys::output::Access;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use crate::error::{Context, Error, Result, cannot};

pub struct Device {
    listener: OwnedFd,
    path: PathBuf,
    inode: u64,
}

impl Device {
    /// The path given, else the environment's, else the default, whose folder is made.
    pub fn path(given: Option<&Path>) -> Result<PathBuf> {
        if let Some(path) = given.map(PathBuf::from).or_else(device::from_environment) {
            return std::path::absolute(&path)
                .cannot(format!("use the device path `{}`", path.display()));
        }
        let path = device::own();
        let folder = folder_of(&path);
        if DirBuilder::new().mode(0o755).create(folder).is_ok() {
            // Whatever the umask: who may connect is for the socket itself to say.
            let _ = fs::set_permissions(folder, Permissions::from_mode(0o755));
        }
        if !device::is_in_own_folder(&path) {
            let error = format!("cannot make {} a folder of this user's", folder.display());
            return Err(Error::new(error).help("name another place with --device"));
        }
        Ok(path)
    }

    pub fn as_path(&self) -> &Path {
        &self.path
    }

    /// Fails if a card is serving at `path`, or something else is there.
    fn check_free(path: &Path) -> Result<()> {
        let name = path.display();
        let refuse = |cause: &str, help: &str| {
            Err(Error::new(format!("cannot use the device {name}: {cause}")).help(help))
        };
        let Ok(address) = SocketAddrUnix::new(path) else {
            return refuse("its path is over 107 bytes long", "give --device a shorter one");
        };
        match path.symlink_metadata() {
            Err(_) => return Ok(()),
            Ok(found) if found.file_type().is_socket() => {}
            Ok(_) => {
                return refuse("a file of that name is in the way", "name another with --device");
            }
        }
        let probe = control::socket().cannot("make a socket")?;
        // A stopped card accepts nobody, and its queue may be full.
        let _ = rustix::io::ioctl_fionbio(&probe, true);
        match net::connect(probe, &address) {
            // Left by a card that was killed.
            Err(Errno::CONNREFUSED | Errno::NOENT) => Ok(()),
            _ => {
                refuse("another card is using it", "stop that card, or name another with --device")
            }
        }
    }

    /// Fails if [`Self::publish`] would, and leaves nothing behind.
    pub fn check(path: &Path, access: Access) -> Result<()> {
        with_temporary_name(path, |temporary| listen(temporary, access).map(drop))
    }

    pub fn publish(path: &Path, access: Access) -> Result<Self> {
        with_temporary_name(path, |temporary| {
            let listener = listen(temporary, access)?;
            let inode = temporary.symlink_metadata()?.ino();
            fs::rename(temporary, path)?;
            Ok(Self { listener, path: path.into(), inode })
        })
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            // If this is refused, the next card finds it stale.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Gives `work` a temporary name beside `path`, which must be free, and clears that name away.
fn with_temporary_name<T>(path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let failed = |cause: io::Error| {
        cannot(format!("create the device {}", path.display()), &cause)
            .help("give --device a path in a folder that exists, and that this user can write to")
    };
    let folder = File::open(folder_of(path)).map_err(failed)?;
    lock_briefly(&folder);
    Device::check_free(path)?;

    // By way of the descriptor, since the full name could be too long for a socket address.
    let temporary =
        PathBuf::from(format!("/proc/self/fd/{}/.nanet-{}", folder.as_raw_fd(), process::id()));
    let outcome = work(&temporary);
    let _ = fs::remove_file(&temporary);
    outcome.map_err(failed)
}

fn listen(path: &Path, access: Access) -> io::Result<OwnedFd> {
    let listener = control::socket()?;
    syscall::refuse_descriptors(&listener);
    // The name takes the socket's own mode, so it is never open to others.
    fchmod(&listener, Mode::from_bits_truncate(0o600))?;
    net::bind(&listener, &SocketAddrUnix::new(path)?)?;
    std::os::unix::fs::lchown(path, access.owner, access.group)?;
    if access.group.is_some() {
        fchmodat(AT_FDCWD, path, Mode::from_bits_truncate(0o660), FchmodatFlags::NoFollowSymlink)?;
    }
    net::listen(&listener, 128)?;
    Ok(listener)
}

/// Keeps two cards that start at once from both taking the path. Anyone can lock a shared folder,
/// so this does not wait for long.
fn lock_briefly(folder: &File) {
    for _ in 0..100 {
        if !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
