//! What to do when the host has run out of something.

use std::io;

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

/// Corrects the remedy if the cause was a lack of descriptors, which any step can run into.
/// It goes by the words, since an [`Error`] keeps nothing else of its cause.
pub fn mind_descriptors(error: Error) -> Error {
    let words = error.to_string();
    let is_cause = |errno: &Errno| words.contains(&io::Error::from(*errno).to_string());
    let cause = [Errno::MFILE, Errno::NFILE].into_iter().find(is_cause);
    cause.and_then(remedy).into_iter().fold(error, Error::help)
}
