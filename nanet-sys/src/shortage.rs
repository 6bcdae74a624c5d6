//! What to do when the host has run out of something.

use rustix::io::Errno;

use crate::error::Error;

/// `None` if `errno` tells of no shortage.
pub fn remedy(errno: Errno) -> Option<&'static str> {
    Some(match errno {
        Errno::MFILE | Errno::TOOMANYREFS => {
            "raise the card's `ulimit -n`, whose hard limit it already uses, or have fewer \
             channels, clients or rings"
        }
        Errno::NFILE => "raise `sysctl fs.file-max`",
        Errno::FBIG => "raise the card's `ulimit -f`, which bounds shared memory too",
        Errno::NOMEM | Errno::NOBUFS | Errno::NOSPC => {
            "free some memory, or raise the card's `ulimit -v`"
        }
        _ => return None,
    })
}

/// Replaces the remedy if the cause was a lack of descriptors, which any step can run into.
pub fn explain_lack_of_descriptors(error: Error) -> Error {
    let errno = error.raw_os_error().map(Errno::from_raw_os_error);
    match errno.filter(|&errno| matches!(errno, Errno::MFILE | Errno::NFILE)).and_then(remedy) {
        Some(remedy) => error.help(remedy),
        None => error,
    }
}
