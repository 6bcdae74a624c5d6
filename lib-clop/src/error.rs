//! The library's one error type.

use std::io;
use std::path::PathBuf;

/// Why a call failed. Each message gives the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No card could be reached.
    #[error("cannot open the device {}: {cause}\nhelp: {}", path.display(), remedy(cause))]
    #[non_exhaustive]
    Open {
        /// Where it was looked for.
        path: PathBuf,
        /// What the system answered.
        cause: io::Error,
    },
    /// The request is invalid, or beyond the card's limits.
    #[error("{0}")]
    Refused(String),
    /// The card has gone without ending the stream. Held buffers stay valid.
    #[error("the card is gone\nhelp: start it again, then open the device and register anew")]
    CardGone,
    /// The card ended the stream early, after delivering all that it had. The text has the channel,
    /// the cause and the remedy.
    #[error("the card ended the stream because a link failed: {0}")]
    LinkFailed(String),
    /// A transmitter's queue has no free slot. The datagram was not taken.
    #[error("the send queue is full\nhelp: try again shortly, or give the transmitter more slots")]
    QueueFull,
    /// The CUDA driver is missing, or has no such GPU to give.
    #[error("{0}")]
    NoGpu(String),
    /// A call to the CUDA driver failed. From a wait, it follows the buffers that did arrive.
    #[error("{0}")]
    Gpu(String),
    /// The system refused something, such as memory or a descriptor.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "start the card with `--group` and a group of this user's"
        }
        _ if cause.raw_os_error() == Some(libc::EMFILE) => "raise `ulimit -n`",
        _ => {
            "start a card with `nanet-emu run`, or set NANET_DEVICE to the device of a running one"
        }
    }
}
