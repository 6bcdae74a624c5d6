//! Giving datagrams to a card.

use std::ffi::{c_char, c_int, c_void};
use std::net::SocketAddr;

use clop_ffi::pointer::{self, SizeTagged};
use clop_ffi::status::{Failure, Result};
use clop_testing::Datagram;

use crate::card::{clop_card, done, with};
use crate::config::path;

/// A datagram for the card. Only `struct_size` is needed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_datagram {
    struct_size: usize,
    payload: *const c_void,
    length: usize,
    /// The clock first runs on by this much.
    after_ns: u64,
    channel: usize,
    /// Such as "10.0.0.7:5000" or "[fd00::7]:5000". Default: "192.0.2.1:5000".
    sender: *const c_char,
    /// Default: "192.0.2.2:58913", the card's own.
    destination: *const c_char,
    /// The NIC's receive timestamp. Default: none.
    nic_time: u64,
}

// SAFETY: numbers and pointers of one width, after the tag.
unsafe impl SizeTagged for clop_datagram {}

/// Gives the card a payload, at once, on channel 0 and from the default sender.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_send(
    card: Option<&clop_card>,
    payload: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: the crate's rule.
    with(card, |own| unsafe { done(own.card.send(pointer::bytes(payload, length, "payload")?)) })
}

/// Gives the card a datagram.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_send_datagram(
    card: Option<&clop_card>,
    datagram: *const clop_datagram,
) -> c_int {
    // SAFETY: the crate's rule.
    with(card, |own| unsafe {
        let given = pointer::read_tagged(datagram, "datagram")?;
        let channel = u16::try_from(given.channel)
            .map_err(|_| Failure::argument("`channel` is beyond any card's: count from 0"))?;
        let payload = pointer::bytes(given.payload, given.length, "payload")?;
        let datagram = Datagram::new(payload)
            .at(given.after_ns)
            .channel(channel)
            .sender(address(given.sender, Datagram::SENDER)?)
            .destination(address(given.destination, Datagram::CARD)?)
            .nic_time(given.nic_time);
        done(own.card.send(datagram))
    })
}

/// Plays a pcap or pcapng file on `channel`: the datagrams to `ports`, or without any, all. The
/// first arrives at once, and the others keep their intervals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_card_play(
    card: Option<&clop_card>,
    capture: *const c_char,
    channel: u16,
    ports: *const u16,
    port_count: usize,
) -> c_int {
    let null = || Failure::argument("`capture` is null: pass a file's path");
    // SAFETY: the crate's rule.
    with(card, |own| unsafe {
        let ports = pointer::array(ports, port_count, "ports")?;
        done(own.card.play_capture(path(capture).ok_or_else(null)?, channel, ports))
    })
}

unsafe fn address(text: *const c_char, default: SocketAddr) -> Result<SocketAddr> {
    // SAFETY: the crate's rule.
    let Some(text) = (unsafe { pointer::text(text) }) else { return Ok(default) };
    let text = text.to_string_lossy();
    text.parse().map_err(|_| {
        Failure::argument(format!("`{text}` is no address: write 10.0.0.7:5000 or [fd00::7]:5000"))
    })
}
