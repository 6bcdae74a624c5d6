//! Result codes and their messages, and the guard that every call passes through.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{self, AssertUnwindSafe};

/// It worked. From a wait: here is a buffer.
pub const CLOP_OK: c_int = 0;
/// The time ran out first.
pub const CLOP_PENDING: c_int = 1;
/// The stream has ended, and every buffer has been taken.
pub const CLOP_END: c_int = 2;
/// An argument is null or malformed.
pub const CLOP_ERROR_ARGUMENT: c_int = -1;
/// A handle is null, given up already, or of another kind.
pub const CLOP_ERROR_HANDLE: c_int = -2;
/// No card could be reached.
pub const CLOP_ERROR_OPEN: c_int = -3;
/// The request is invalid, or beyond the card's limits.
pub const CLOP_ERROR_REFUSED: c_int = -4;
/// The card has gone without ending the stream. Held buffers stay valid.
pub const CLOP_ERROR_CARD_GONE: c_int = -5;
/// The card ended the stream early, after delivering all that it had.
pub const CLOP_ERROR_LINK_FAILED: c_int = -6;
/// The system refused something, such as memory or a descriptor.
pub const CLOP_ERROR_SYSTEM: c_int = -7;
/// Another wait has the ring.
pub const CLOP_ERROR_BUSY: c_int = -8;
/// A bug in the library.
pub const CLOP_ERROR_INTERNAL: c_int = -9;
/// The send queue has no free slot. The datagram was not taken.
pub const CLOP_ERROR_QUEUE_FULL: c_int = -10;
/// The CUDA driver is missing, or has no such GPU to give.
pub const CLOP_ERROR_NO_GPU: c_int = -11;
/// A call to the CUDA driver failed. From a wait, it follows the buffers that did arrive.
pub const CLOP_ERROR_GPU: c_int = -12;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static LEDGER: RefCell<CString> = RefCell::default();
}

/// What a result means, in a few words.
pub fn describe(result: c_int) -> *const c_char {
    let text = match result {
        CLOP_OK => c"success",
        CLOP_PENDING => c"the time ran out",
        CLOP_END => c"the stream has ended",
        CLOP_ERROR_ARGUMENT => c"an argument is null or malformed",
        CLOP_ERROR_HANDLE => c"the handle is null, given up already, or of another kind",
        CLOP_ERROR_OPEN => c"no card could be reached",
        CLOP_ERROR_REFUSED => c"the request is invalid, or beyond the card's limits",
        CLOP_ERROR_CARD_GONE => c"the card is gone",
        CLOP_ERROR_LINK_FAILED => c"a link failed",
        CLOP_ERROR_SYSTEM => c"the system refused",
        CLOP_ERROR_BUSY => c"another wait has the ring",
        CLOP_ERROR_INTERNAL => c"a bug in the library",
        CLOP_ERROR_QUEUE_FULL => c"the send queue is full",
        CLOP_ERROR_NO_GPU => c"there is no such GPU",
        CLOP_ERROR_GPU => c"the CUDA driver failed",
        _ => c"not a result of this library",
    };
    text.as_ptr()
}

/// The cause and remedy of this thread's latest error, valid until its next. Never null.
pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Keeps a card's ledger, until this thread's next call.
pub fn keep_ledger(json: &str) -> *const c_char {
    LEDGER.set(c_string(json));
    LEDGER.with_borrow(|text| text.as_ptr())
}

/// `text` for C, to which a zero would be its end.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// A result code and its message.
pub struct Failure {
    code: c_int,
    message: String,
}

/// What a call gives to [`guard`].
pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    /// A failure with one of the codes above.
    pub fn new(code: c_int, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A [`CLOP_ERROR_ARGUMENT`].
    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(CLOP_ERROR_ARGUMENT, message)
    }
}

impl From<clop::Error> for Failure {
    fn from(error: clop::Error) -> Self {
        let code = match error {
            clop::Error::Open { .. } => CLOP_ERROR_OPEN,
            clop::Error::Refused(_) => CLOP_ERROR_REFUSED,
            clop::Error::CardGone => CLOP_ERROR_CARD_GONE,
            clop::Error::LinkFailed(_) => CLOP_ERROR_LINK_FAILED,
            clop::Error::QueueFull => CLOP_ERROR_QUEUE_FULL,
            clop::Error::NoGpu(_) => CLOP_ERROR_NO_GPU,
            clop::Error::Gpu(_) => CLOP_ERROR_GPU,
            _ => CLOP_ERROR_SYSTEM,
        };
        Self::new(code, error.to_string())
    }
}

/// What a call gives when it has not failed.
pub trait Success {
    /// As C gets it.
    fn code(self) -> c_int;
}

impl Success for () {
    fn code(self) -> c_int {
        CLOP_OK
    }
}

/// `None` is [`CLOP_PENDING`].
impl Success for Option<c_int> {
    fn code(self) -> c_int {
        self.unwrap_or(CLOP_PENDING)
    }
}

impl Success for c_int {
    fn code(self) -> c_int {
        self
    }
}

/// Turns a failure or a panic into a code, and keeps its message.
pub fn guard<T: Success>(call: impl FnOnce() -> Result<T>) -> c_int {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| {
        Err(Failure::new(CLOP_ERROR_INTERNAL, "a bug in the library: report what is on stderr"))
    });
    outcome.map(T::code).unwrap_or_else(|Failure { code, message }| {
        // This fails once the thread's storage is destroyed, as in an `atexit` handler.
        let _ = LAST_ERROR.try_with(|text| text.replace(c_string(&message)));
        code
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code() {
        assert_eq!(guard::<()>(|| panic!("on purpose")), CLOP_ERROR_INTERNAL);
        LAST_ERROR.with_borrow(|text| assert!(text.to_bytes().starts_with(b"a bug")));
    }
}
