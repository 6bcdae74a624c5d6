//! Errors from aya, xsk-rs and the verifier, as `io::Error`s that keep their cause.

use std::error::Error;
use std::io;

use nanet_sys::error::errno_of;

/// The errno under a crate's layers, so that callers can tell the causes apart. Without one, `error`.
pub(crate) fn root_cause(error: impl Error + Send + Sync + 'static) -> io::Error {
    errno_of(&error).map_or_else(|| io::Error::other(error), io::Error::from_raw_os_error)
}

/// The verifier's reason for refusing a program. Its source is the errno.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Rejection {
    pub(crate) reason: String,
    #[source]
    pub(crate) errno: io::Error,
}
