//! Disk space, taken before it is written to.
//!
//! A file that meets a full disk halfway through a write cannot be closed. This way the disk is
//! found full between two records, while the file still has the room that closing it takes.

use std::fs::File;
use std::io;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

/// Taken beyond the need, so that small records share a system call.
const STEP: usize = 256 << 10;

pub struct Space {
    pub file: File,
    /// What the writer may hold in memory, and write when it closes.
    pub margin: usize,
    /// What is left of the last taking, beyond the margin.
    room: usize,
}

impl Space {
    pub fn new(file: File) -> Self {
        Self { file, margin: STEP, room: 0 }
    }

    /// Makes sure that `bytes` more will fit. `end` tells how long the file is by now.
    pub fn take(&mut self, bytes: usize, end: impl FnOnce() -> u64) -> io::Result<()> {
        if self.room <= bytes {
            let (end, length) = (end(), (bytes + STEP + self.margin) as u64);
            match retry_on_intr(|| fallocate(&self.file, FallocateFlags::KEEP_SIZE, end, length)) {
                // A file system that cannot do this tells of a full disk in a write.
                Ok(()) | Err(Errno::OPNOTSUPP) => self.room = bytes + STEP,
                Err(errno) => return Err(errno.into()),
            }
        }
        self.room -= bytes;
        Ok(())
    }

    /// Has the next taking start afresh, since a truncation gives up what lies beyond the end.
    pub fn forget(&mut self) {
        self.room = 0;
    }

    /// Gives back what was not needed, and says how long the file is.
    pub fn release(self) -> io::Result<u64> {
        let length = self.file.metadata()?.len();
        self.file.set_len(length)?;
        nanet_output::confirm(&self.file).map(|()| length)
    }
}
