//! Every way in which the card can lose data.
//!
//! To add one, add a variant with its advice. Its name in snake case is the counter's name in the
//! ledger, the metrics and `top`, and the operator sees the advice beside the count.

use strum::{EnumMessage, IntoStaticStr, VariantArray};

/// Looks up the advice for a reason by its name.
pub type Advice = fn(&str) -> Option<&'static str>;

/// The reasons for loss in one part of the card.
pub trait Loss: Copy + PartialEq + Into<&'static str> + EnumMessage + VariantArray {
    /// The advice for the reason with this name.
    fn advice(name: &str) -> Option<&'static str> {
        Self::VARIANTS.iter().find(|&&loss| loss.into() == name)?.get_message()
    }
}

impl<L: Copy + PartialEq + Into<&'static str> + EnumMessage + VariantArray> Loss for L {}

/// Lost between the XDP hook and the stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DatagramLoss {
    #[strum(message = "the card fell behind: give it a core of its own, or more --frames")]
    RingFull,
    #[strum(message = "the card fell behind: give it a core of its own, or more --frames")]
    NoFrame,
    #[strum(message = "the kernel dropped it at a socket: raise net.core.rmem_max")]
    SocketFull,
    #[strum(message = "its lengths or fragments contradict each other: check the sender")]
    Malformed,
    #[strum(message = "damaged: check the cable and the sender, or give --accept-bad-checksums")]
    BadChecksum,
    #[strum(message = "cut by the capture's snap length: capture again with `tcpdump -s 0`")]
    Truncated,
    #[strum(message = "the capture file ends in mid-packet")]
    CutOff,
    #[strum(message = "some of its IP fragments never came, or may have been another datagram's")]
    Incomplete,
    #[strum(message = "dropped on purpose, by --fault")]
    FaultDrop,
    #[strum(message = "more was under way than a --fault delay can hold: shorten it")]
    DelayFull,
    #[strum(message = "faster than a link of the --profile's card: send less on this channel")]
    LinkRate,
    #[strum(message = "faster than the --profile's card can pass data to the host: send less")]
    RouterRate,
    #[strum(message = "steered to a queue just as its interface went away")]
    LinkFailed,
    #[strum(message = "it came on a queue that no channel takes: widen a channel's @ list")]
    UnclaimedQueue,
}

/// Lost between the stages and an application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RecordLoss {
    #[strum(message = "no registration wanted it: start the application first, or widen its match")]
    Unmatched,
    #[strum(message = "the application fell behind: release sooner, or register more buffers")]
    NoBuffer,
    #[strum(message = "larger than a buffer: leave the size to the card, or give a larger one")]
    TooLarge,
    #[strum(message = "its address lay outside the registration: a fault of the card's")]
    TranslationFault,
    #[strum(message = "its application left, or stalled at the stop, before its buffer closed")]
    Abandoned,
    #[strum(message = "its application left without taking it: call `finish`, and read to the end")]
    Unread,
}

/// Lost between an application's send queue and the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SendLoss {
    #[strum(message = "the channel has no address of that IP version: `ip address add` one")]
    NoAddress,
    #[strum(message = "the destination cannot be reached from this channel: see `ip route get`")]
    NoRoute,
    #[strum(message = "the next hop does not answer ARP or NDP: `ip neigh add` it")]
    Unresolved,
    #[strum(message = "the interface is down, has no carrier, or has gone")]
    LinkDown,
    #[strum(message = "the driver, the socket or the capture file did not take it")]
    LinkDropped,
    #[strum(message = "larger than the MTU, and the card does not fragment")]
    TooLarge,
    #[strum(message = "the application gave no address, port 0, or an impossible length")]
    Malformed,
    #[strum(message = "a replay has no wire: keep its answers with --transmit-capture FILE")]
    NoCapture,
    #[strum(message = "its application left while it was still queued")]
    Abandoned,
}

/// Lost between the card and the file of `--record`. The applications lose nothing by these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RecordingLoss {
    #[strum(message = "the recorder fell behind: record to a faster disk")]
    Overrun,
    #[strum(message = "the recording had stopped with an error")]
    WriteFailed,
}

/// Packets of a capture that could not be looked into. They may have held datagrams, or not.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Unreadable {
    #[strum(message = "capture as Ethernet, Linux cooked or raw IP")]
    UnknownLinkType,
    #[strum(message = "if it wraps your datagrams, capture where they are unwrapped")]
    UnknownEtherType,
    #[strum(message = "if it wraps your datagrams, capture where they are unwrapped")]
    UnknownIpProtocol,
    #[strum(message = "a form of GRE, ERSPAN or MPLS that is not read: capture at its end")]
    UnknownTunnel,
    #[strum(message = "it ends inside its headers, or is not the IP that it claims to be")]
    BadHeader,
}

/// What a NIC dropped while the card had left it without frames.
pub const NIC_OVERRUN: &str = "nic_overrun";
/// Frames too long for AF_XDP that did not arrive any other way.
pub const OVERSIZE: &str = "oversize";
/// Three more kinds of datagram that XDP left to the kernel, and that reached no side socket.
pub const FRAGMENTED: &str = "fragmented";
/// See [`FRAGMENTED`].
pub const ADDED_QUEUE: &str = "added_queue";
/// See [`FRAGMENTED`].
pub const BUNDLED: &str = "bundled";
/// What a NIC dropped without cause from the card, and does not count as missed.
pub const NIC_DROPPED: &str = "nic_dropped";
/// A NIC's `rx_missed_errors`.
pub const NIC_MISSED: &str = "nic_missed";
/// The upstream losses that are the card's own doing.
pub const CAUSED_UPSTREAM: [&str; 5] = [NIC_OVERRUN, OVERSIZE, FRAGMENTED, ADDED_QUEUE, BUNDLED];

/// The advice for a channel's `overruns`.
pub const OVERRUN_ADVICE: &str =
    "the NIC ran out of frames, and may have dropped more than it counts: give more --frames";

/// The advice for [`NIC_DROPPED`] and [`NIC_MISSED`].
pub const NIC_DROP_ADVICE: &str =
    "the driver fell behind the NIC: enlarge its ring with `ethtool -G`, and see `ethtool -S`";

/// The advice for a loss before the card. The host's own counters have none.
pub fn upstream_advice(name: &str) -> Option<&'static str> {
    Some(match name {
        NIC_OVERRUN => "the card fell behind the NIC: give it a core of its own, or more --frames",
        OVERSIZE => "too long for this XDP mode: see the channel's state",
        NIC_DROPPED | NIC_MISSED => NIC_DROP_ADVICE,
        FRAGMENTED => {
            "a first fragment was late or missing, and the kernel did not join the others"
        }
        BUNDLED => "from a sender on this host, and not for the interface's own address",
        "checksum_errors" => "the kernel found UDP damaged: check the cable and the sender",
        ADDED_QUEUE => "on a queue added since the start, and not for the interface's own address",
        "repeated_fragments" => {
            "captured twice, or all that is left of a datagram that reused an IP id"
        }
        _ => return Unreadable::advice(name),
    })
}

/// The advice for what a stage drops, cuts or cannot place. A user's stage has its own reasons.
pub fn stage_advice(name: &str) -> Option<&'static str> {
    Some(match name {
        "late" => "it came after its place had gone out: give the stage a longer `hold`",
        "malformed" => "it does not have the layout that the stage was given: check its options",
        "too_large" => "larger than the stage can keep: raise its `memory` or `max`",
        "too_many_sources" => "check `by`, or keep other senders off the channel",
        "trimmed" => "beyond a slot or an array: check `size` and `shape`, or give `take`",
        "cut_events" => "an M2EGP event holds 255 hits: check the boards, or narrow `window`",
        "strays" => "its key has no place in the order: check `key`, or give a longer `hold`",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<L: Loss>() {
        for name in L::VARIANTS.iter().map(|&loss| loss.into()) {
            assert!(L::advice(name).is_some(), "{name}");
        }
    }

    #[test]
    fn every_reason_has_its_advice() {
        check::<DatagramLoss>();
        check::<RecordLoss>();
        check::<SendLoss>();
        check::<RecordingLoss>();
        check::<Unreadable>();
    }
}
