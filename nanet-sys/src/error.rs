//! Turns the causes that the system and other crates give into the card's [`Error`].

use std::fmt::Display;
use std::{io, iter};

pub use nanet_engine::error::{Error, Result};

type Cause = dyn std::error::Error + 'static;

/// The error "cannot `action`: `cause`", with the cause's errno.
pub fn cannot(action: impl Display, cause: &Cause) -> Error {
    Error::new(format!("cannot {action}: {cause}")).with_errno(errno_of(cause))
}

/// [`cannot`], for the error of a `Result`.
pub trait Context<T> {
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| cannot(action, &cause))
    }
}

/// The first errno among an error and its sources, whichever crate's type holds it.
pub fn errno_of(error: &Cause) -> Option<i32> {
    iter::successors(Some(error), |error| error.source()).find_map(|error| {
        None.or_else(|| error.downcast_ref::<io::Error>()?.raw_os_error())
            .or_else(|| error.downcast_ref::<Error>()?.raw_os_error())
            .or_else(|| Some(error.downcast_ref::<rustix::io::Errno>()?.raw_os_error()))
            .or_else(|| Some(*error.downcast_ref::<nix::Error>()? as i32))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errno_survives_every_wrapping() {
        let errno = |cause: &Cause| {
            let inner = cannot("bind", cause).within("channel 0").help("wait");
            cannot("start", &inner).raw_os_error()
        };
        assert_eq!(errno(&io::Error::from_raw_os_error(libc::EMFILE)), Some(libc::EMFILE));
        assert_eq!(errno(&rustix::io::Errno::NOBUFS), Some(libc::ENOBUFS));
        assert_eq!(errno(&nix::Error::EBUSY), Some(libc::EBUSY));
    }

    #[test]
    fn the_words_of_an_errno_are_no_errno() {
        let file_name = io::Error::from_raw_os_error(libc::EMFILE).to_string();
        assert_eq!(cannot(file_name, &io::Error::other("no")).raw_os_error(), None);
    }
}
