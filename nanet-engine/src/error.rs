//! The error that reaches the operator.

use std::fmt::{self, Display};

/// What failed and why, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    help: Option<String>,
    errno: Option<i32>,
    is_transient: bool,
}

/// A result that fails with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error that says what failed and why.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), help: None, errno: None, is_transient: false }
    }

    /// Adds the remedy.
    #[must_use]
    pub fn help(self, remedy: impl Display) -> Self {
        Self { help: Some(remedy.to_string()), ..self }
    }

    /// For an option that must be given. `what` is its value's form and meaning.
    pub(crate) fn missing(key: &str, what: &str) -> Self {
        Self::new(format!("`{key}` is missing")).help(format!("add {key}={what}"))
    }

    /// The errno of the system call that failed, if that was the cause.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.errno
    }
}

/// For the card's own crates.
#[doc(hidden)]
impl Error {
    #[must_use]
    pub fn with_errno(self, errno: Option<i32>) -> Self {
        Self { errno, ..self }
    }

    /// Adds a remedy, unless the error has one.
    #[must_use]
    pub fn or_help(self, remedy: impl Display) -> Self {
        if self.has_help() { self } else { self.help(remedy) }
    }

    pub fn has_help(&self) -> bool {
        self.help.is_some()
    }

    /// Marks the error as transient: a retry may succeed with the same configuration.
    #[must_use]
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    /// Prefixes the message with where the error happened.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(formatter, "\nhelp: {help}"))
    }
}

impl std::error::Error for Error {}

#[cfg(feature = "clop-error")]
impl From<clop::Error> for Error {
    fn from(error: clop::Error) -> Self {
        let errno = match &error {
            clop::Error::Open { cause, .. } | clop::Error::Io(cause) => cause.raw_os_error(),
            _ => None,
        };
        Self::new(error).with_errno(errno)
    }
}
