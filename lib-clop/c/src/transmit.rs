//! Sending through the card.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use clop::binding::lock;
use clop::{Receipt, TransmitConfig, TransmitTotals, Transmitter};
use clop_ffi::status::{CLOP_OK, CLOP_PENDING};
use clop_ffi::{Failure, Result, SizeTagged, unless_zero};
use libc::{AF_INET, AF_INET6, sockaddr_in, sockaddr_in6};

use crate::handle::Table;

const FLUSH_PERIOD: Duration = Duration::from_micros(50);

/// A queue for sending UDP through the card.
pub struct clop_transmitter;

pub(crate) static TRANSMITTERS: Table<clop_transmitter, Arc<Mutex<Transmitter>>> =
    Table::new("clop_open_transmitter gave, and clop_close_transmitter has not had");

/// A send queue.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct clop_transmit_config {
    struct_size: usize,
    /// Datagrams leave from this channel's own address and port.
    channel: usize,
    /// How many datagrams can wait. Default: 1024.
    slots: usize,
    /// The largest payload. Default: 1472 bytes.
    max_payload: usize,
}

impl SizeTagged for clop_transmit_config {}

impl clop_transmit_config {
    pub(crate) fn translate(self) -> Result<TransmitConfig> {
        let channel = u16::try_from(self.channel).map_err(|_| {
            Failure::argument(format!("no card has a channel {}: ask clop_channels", self.channel))
        })?;
        let config = unless_zero(TransmitConfig::new(channel), self.slots, TransmitConfig::slots);
        Ok(unless_zero(config, self.max_payload, TransmitConfig::max_payload))
    }
}

/// What has become of a transmitter's datagrams. The rest of `queued` are still waiting.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_transmit_totals {
    struct_size: usize,
    /// Taken by clop_send.
    queued: u64,
    /// Handed to the link.
    sent: u64,
    /// Dropped by the card. `nanet-emu stats` gives the reasons.
    dropped: u64,
}

impl SizeTagged for clop_transmit_totals {}

impl From<TransmitTotals> for clop_transmit_totals {
    fn from(TransmitTotals { queued, sent, dropped, .. }: TransmitTotals) -> Self {
        Self { struct_size: size_of::<Self>(), queued, sent, dropped }
    }
}

/// What the card did with one datagram.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_receipt {
    struct_size: usize,
    /// When the card handed it to the link or dropped it, by clop_now, also under replay.
    time: u64,
    /// 1 if the card dropped it, else 0.
    was_dropped: u64,
}

impl SizeTagged for clop_receipt {}

impl From<Receipt> for clop_receipt {
    fn from(Receipt { time, was_dropped, .. }: Receipt) -> Self {
        Self { struct_size: size_of::<Self>(), time, was_dropped: was_dropped.into() }
    }
}

/// Sleeps without the lock, so that other threads can go on sending.
pub(crate) fn flush(transmitter: &Mutex<Transmitter>, timeout: Duration) -> Result<c_int> {
    let start = Instant::now();
    while !lock(transmitter).flush(Duration::ZERO)? {
        if start.elapsed() >= timeout {
            return Ok(CLOP_PENDING);
        }
        thread::sleep(FLUSH_PERIOD);
    }
    Ok(CLOP_OK)
}

/// Reads a `sockaddr_in` or `sockaddr_in6`. Both open with the family and the port.
pub(crate) fn socket_address(to: &[u8]) -> Result<SocketAddr> {
    let read = || {
        let (&[family @ .., high, low], rest) = to.split_first_chunk::<4>()?;
        let port = u16::from_be_bytes([high, low]);
        Some(match c_int::from(u16::from_ne_bytes(family)) {
            AF_INET if to.len() >= size_of::<sockaddr_in>() => {
                (*rest.first_chunk::<4>()?, port).into()
            }
            // The flow label comes before the address.
            AF_INET6 if to.len() >= size_of::<sockaddr_in6>() => {
                (*rest[4..].first_chunk::<16>()?, port).into()
            }
            _ => return None,
        })
    };
    read().ok_or_else(|| {
        Failure::argument("`to` is no address: pass a sockaddr_in or _in6, and its sizeof")
    })
}
