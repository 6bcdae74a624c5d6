//! Writes the parts of a rotated recording, and deletes the oldest.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nanet_engine::units::NEVER;
use nanet_sys::error::{Context, Error, Result, cannot};
use nanet_sys::output::{self, Claim, Policy, is_dash};
use nanet_sys::privilege::FileUser;
use rustix::fs::{Access, AtFlags, accessat};

use super::block::BlockFile;
use super::set::Set;

/// When a recording moves on to its next file, and how much of it is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    /// The most bytes in a part.
    pub size: u64,
    /// The most nanoseconds in a part.
    pub period: Option<u64>,
    /// The most bytes in all parts.
    pub keep: Option<u64>,
}

impl Rotation {
    /// When a part that starts at `time` ends. Periods count from 1970, so `1h` ends on the hour.
    pub fn end_of_part(&self, time: u64) -> u64 {
        self.period.map_or(NEVER, |period| (time - time % period).saturating_add(period))
    }
}

pub struct Rotator {
    set: Set,
    /// Keeps a second card from the set. It comes before `_folder`, by which it is named.
    _lock: Claim,
    _folder: File,
    /// The device's owner if that user may write in the folder, and otherwise the folder's.
    pub user: FileUser,
    policy: Policy,
    pub rotation: Rotation,
    /// The highest number in use.
    number: u32,
    /// The part being written. There is none before the first datagram, so that a card which
    /// restarts again and again leaves no trail of empty files.
    part: Option<BlockFile>,
    /// The number and length of each closed part, oldest first, if there is a bound on them.
    closed: VecDeque<(u32, u64)>,
    closed_bytes: u64,
}

impl Rotator {
    /// Finds the parts of earlier runs, and changes none of them.
    pub fn claim(path: &Path, policy: Policy, rotation: Rotation) -> Result<Self> {
        let is_free = !is_dash(path) && path.symlink_metadata().is_err();
        let Some(name) = path.file_name().filter(|_| is_free) else {
            let path = path.display();
            return Err(Error::new(format!(
                "cannot rotate {path}: a set needs a name that is free"
            ))
            .help("give --record a name that no file has, such as DIR/run.pcapng"));
        };
        let failed = |cause: io::Error| {
            cannot(format!("record to {}", path.display()), &cause)
                .help("give a path in a folder that exists, and that this user can write to")
        };
        let folder = File::open(Set::new(path).folder()).map_err(failed)?;
        let (access, owner) =
            (policy.access.unwrap_or_default(), folder.metadata().map_err(failed)?.uid());
        let writer = |uid| {
            let user = FileUser { uid: Some(uid), gid: access.group };
            user.run(|| accessat(&folder, ".", Access::WRITE_OK, AtFlags::EACCESS)).map(|()| user)
        };
        let user = access.owner.and_then(|uid| writer(uid).ok()).map_or_else(|| writer(owner), Ok);
        let user = user.map_err(|cause| failed(cause.into()))?;

        // By way of the descriptor, since the owner may be shut out of a folder further up.
        let inside = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
        let lock = inside.join(OsString::from_iter([".".as_ref(), name, ".lock".as_ref()]));
        let _lock = user.run(|| output::claim(&lock, Policy::new(true))).map_err(|error| {
            match error.raw_os_error() {
                Some(errno) => failed(io::Error::from_raw_os_error(errno)),
                None => Error::new(format!("another card is recording to {}", path.display()))
                    .help("stop that card, or give --record another name"),
            }
        })?;
        let set = Set::new(&inside.join(name));
        let numbers = set.numbers().map_err(failed)?;
        let mut rotator = Self {
            set,
            _lock,
            _folder: folder,
            user,
            policy,
            rotation,
            number: numbers.last().copied().unwrap_or(0),
            part: None,
            closed: VecDeque::new(),
            closed_bytes: 0,
        };
        for number in numbers {
            let length = rotator.set.part(number).symlink_metadata().map_or(0, |own| own.len());
            rotator.note_closed(number, length);
        }
        Ok(rotator)
    }

    /// Adds a block to the part being written, or else to a new one that starts with `header`.
    pub fn append(&mut self, header: &[u8], block: &[u8]) -> io::Result<()> {
        let length = block.len() as u64;
        if self.part.as_ref().is_some_and(|part| part.length() + length > self.rotation.size) {
            self.close()?;
        }
        self.make_room(length + self.part.as_ref().map_or(header.len() as u64, BlockFile::length))?;
        if let Some(part) = &mut self.part {
            return part.append(block);
        }
        let claim = self.claim_next().map_err(io::Error::other)?;
        let mut part = BlockFile::new(claim.duplicate().map_err(io::Error::other)?, false);
        part.append(header)?;
        part.append(block)?;
        claim.commit().map_err(io::Error::other)?;
        self.part = Some(part);
        Ok(())
    }

    /// Has the next block start a new part.
    pub fn close(&mut self) -> io::Result<()> {
        let Some(part) = self.part.take() else { return Ok(()) };
        self.note_closed(self.number, part.length());
        part.confirm()
    }

    fn note_closed(&mut self, number: u32, length: u64) {
        if self.rotation.keep.is_some() {
            self.closed.push_back((number, length));
            self.closed_bytes += length;
        }
    }

    /// Deletes the oldest parts, until the others and a current one of this `length` are in bounds.
    fn make_room(&mut self, length: u64) -> io::Result<()> {
        while self.rotation.keep.is_some_and(|keep| self.closed_bytes + length > keep)
            && let Some((number, freed)) = self.closed.pop_front()
        {
            self.closed_bytes -= freed;
            match fs::remove_file(self.set.part(number)) {
                // The operator has moved it away.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                removed => {
                    removed.cannot(format!("delete part {number}")).map_err(io::Error::other)?
                }
            }
        }
        Ok(())
    }

    fn claim_next(&mut self) -> Result<Claim> {
        loop {
            self.number =
                self.number.checked_add(1).ok_or(Error::new("its numbers are used up"))?;
            let path = self.set.part(self.number);
            if path.symlink_metadata().is_err() {
                // The claim's own message would show the folder as a descriptor.
                return output::claim(&path, self.policy).map_err(|error| {
                    match error.raw_os_error() {
                        Some(errno) => {
                            cannot("create a part", &io::Error::from_raw_os_error(errno))
                        }
                        None => error,
                    }
                });
            }
        }
    }
}
