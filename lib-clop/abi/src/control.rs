//! Control messages: one JSON document to a packet, on a `SOCK_SEQPACKET` Unix socket.
//!
//! The application asks and the card answers, in turn, beginning with [`Request::Hello`].
//!
//! An unknown field is ignored, except in the description of a ring, where that would silently drop
//! an option. An unknown request is refused, and the connection goes on.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::layout::Geometry;
use crate::send_queue::Shape;

/// The largest message, in bytes.
pub const MAX_MESSAGE: usize = 4096;
const MAX_DESCRIPTORS: usize = 2;
/// The advice in every error about mismatched versions.
pub const SAME_RELEASE: &str = "use a clop library and a nanet-emu of the same release";

/// From the application to the card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by [`Reply::Welcome`]. No version may change the form of this message.
    Hello {
        /// The library's [`crate::VERSION`].
        version: u32,
    },
    /// Answered by [`Reply::Offer`], to which the next request must be [`Request::Attach`].
    Register(Registration),
    /// Opens a send queue. Answered as [`Request::Register`] is.
    Transmit {
        /// The channel to send from.
        channel: u16,
        /// The queue's dimensions.
        shape: Shape,
    },
    /// The memory on offer is mapped, so the card may seal it and start using it.
    Attach {
        /// Where the application sees the first buffer of a CLOP.
        address: u64,
    },
    /// Removes a CLOP or a send queue, or declines the offer of one.
    Deregister {
        /// From [`Reply::Offer`].
        id: u32,
    },
    /// Stops a CLOP's matching, and ends its stream after the records that it has matched.
    Finish {
        /// From [`Reply::Offer`].
        id: u32,
    },
    /// This application has registered all its CLOPs, so a replay need not wait for it.
    Start,
    /// Answered by [`Reply::Ledger`].
    Stats,
    /// Asks why a CLOP's stream ended early. Answered by [`Reply::Failure`].
    Failure {
        /// From [`Reply::Offer`].
        id: u32,
    },
}

/// From the card to the application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The versions agree.
    Welcome {
        /// How many channels the card has.
        channels: u16,
        /// The channels of each poll thread.
        threads: Vec<Vec<u16>>,
        /// For each channel, a size of buffer that its records fit in.
        sizes: Vec<usize>,
        /// Whether its clock is the host's. Otherwise it replays, or is a test's.
        is_live: bool,
    },
    /// Carries two descriptors: the memory, and the application's end of the doorbell.
    Offer {
        /// The card's id for the CLOP or send queue.
        id: u32,
    },
    /// Carries one descriptor: a file with the ledger as JSON, which can outgrow any message.
    Ledger,
    /// The cause and remedy, unless the CLOP's stream has not failed.
    Failure(Option<String>),
    /// The request was carried out.
    Done,
    /// The request failed, with cause and remedy. No version may change the form of this message.
    Refused(String),
}

/// Everything that an application says about a CLOP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    /// Its dimensions.
    pub geometry: Geometry,
    /// Nanoseconds from a buffer's first write to its closing. `u64::MAX` is never.
    pub timeout: u64,
    /// Whether to back it with 2 MiB pages.
    pub huge_pages: bool,
    /// Which records it wants.
    pub filter: Filter,
    /// Whether each buffer has a detail table.
    #[serde(default)]
    pub details: bool,
}

/// One entry of the match list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// The channels wanted. An empty list means all.
    pub channels: Vec<u16>,
    /// The sender's address.
    pub address: Option<IpAddr>,
    /// The sender's port.
    pub port: Option<u16>,
    /// Bits that the record must hold.
    pub pattern: Option<Pattern>,
    /// Take a copy of each record, which still goes on to the other entries.
    pub tap: bool,
    /// Be a tap that gets the datagrams before the stages. It is sent only when true, as `details` is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raw: bool,
}

/// Eight bytes of a record, read as a big-endian number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    /// Where they start.
    pub offset: u32,
    /// What they must be.
    pub bits: u64,
    /// Which bits are not compared. Only these may lie beyond the record's end.
    pub ignore: u64,
}

/// Makes an unconnected socket of the control protocol's kind.
pub fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Sends one message, with up to two descriptors.
pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let text = serde_json::to_vec(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    let rights = SendAncillaryMessage::ScmRights(descriptors);
    if text.len() > MAX_MESSAGE || !(descriptors.is_empty() || ancillary.push(rights)) {
        return Err(too_large());
    }
    let parts = [IoSlice::new(&text)];
    retry_on_intr(|| net::sendmsg(&socket, &parts, &mut ancillary, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives one message and its descriptors. A hang-up is `UnexpectedEof`, bad JSON `InvalidData`,
/// and a document that this release does not know `Unsupported`.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut text = [0; MAX_MESSAGE];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let parts = &mut [IoSliceMut::new(&mut text)];
        net::recvmsg(&socket, parts, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if received.flags.contains(ReturnFlags::TRUNC) {
        return Err(too_large());
    }
    let message = serde_json::from_slice(&text[..received.bytes]).map_err(unreadable)?;
    Ok((message, descriptors))
}

fn unreadable(cause: serde_json::Error) -> io::Error {
    if !cause.is_data() {
        return io::Error::new(io::ErrorKind::InvalidData, cause);
    }
    // The cause quotes the message, so it is truncated to fit in a reply.
    let cause = cause.to_string();
    let why = format!(
        "the library and the card do not understand each other: {cause:.200}\nhelp: {SAME_RELEASE}"
    );
    io::Error::new(io::ErrorKind::Unsupported, why)
}

fn too_large() -> io::Error {
    let cause = format!(
        "a control message is limited to {MAX_MESSAGE} bytes\nhelp: name each channel once"
    );
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
