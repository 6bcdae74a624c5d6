//! Tells a forked child's copy of a handle from the real one, without a system call.
//!
//! A child shares its parent's memory and sockets. If its copies were dropped as usual when it
//! exits, they would release and deregister what the parent is still using.

use crate::syscall::{count_forks, forks};

/// Remembers the process that created it.
#[derive(Clone, Copy, Debug)]
pub struct ForkDetector(u32);

impl ForkDetector {
    /// Remembers the calling process.
    pub fn for_this_process() -> Self {
        count_forks();
        Self(forks())
    }

    /// Whether the caller is a forked descendant of the remembered process.
    #[inline]
    pub fn is_child(self) -> bool {
        self.0 != forks()
    }
}
