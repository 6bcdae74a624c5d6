//! The files that a command writes: `nanet_output`, with the card's own type of error.

use std::path::Path;

pub use nanet_output::{Access, Claim, Policy, confirm, is_dash, overwrites, protect};

use crate::error::{Error, Result};

pub fn claim(path: &Path, policy: Policy) -> Result<Claim> {
    Claim::new(path, policy).map_err(error)
}

pub fn error(cause: nanet_output::Error) -> Error {
    let text = cause.to_string();
    let (message, help) = text.rsplit_once("\nhelp: ").unwrap_or((&text, ""));
    Error::new(message).help(help).with_errno(cause.raw_os_error())
}
