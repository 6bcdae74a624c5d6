//! Sending through the card.

use std::ffi::{c_int, c_void};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use clop::binding::lock;
use clop::{TransmitConfig, TransmitTotals, Transmitter};
use libc::{sa_family_t, sockaddr, sockaddr_in, sockaddr_in6, socklen_t};

use crate::config::duration;
use crate::device::{DEVICES, clop_device};
use crate::handle::Table;
use crate::pointer::{self, SizeTagged};
use crate::status::{CLOP_OK, CLOP_PENDING, Failure, Result, guard};

const FLUSH_PERIOD: Duration = Duration::from_micros(50);

/// A queue for sending UDP through the card.
pub struct clop_transmitter;

static TRANSMITTERS: Table<clop_transmitter, Arc<Mutex<Transmitter>>> =
    Table::new("clop_open_transmitter gave, and clop_close_transmitter has not had");

/// A send queue.
#[derive(Clone, Copy)]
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

// SAFETY: numbers, after the tag.
unsafe impl SizeTagged for clop_transmit_config {}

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

// SAFETY: numbers, after the tag.
unsafe impl SizeTagged for clop_transmit_totals {}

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

// SAFETY: numbers, after the tag.
unsafe impl SizeTagged for clop_receipt {}

/// Opens a send queue. It goes on working after the stream has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_open_transmitter(
    device: *mut clop_device,
    config: *const clop_transmit_config,
    transmitter: *mut *mut clop_transmitter,
) -> c_int {
    guard(|| {
        let device = DEVICES.get(device)?;
        // SAFETY: the crate's rule.
        let (asked, place) = unsafe {
            (pointer::read_tagged(config, "config")?, pointer::output(transmitter, "transmitter")?)
        };
        let channel = u16::try_from(asked.channel).map_err(|_| {
            Failure::argument(format!("no card has a channel {}: ask clop_channels", asked.channel))
        })?;
        let mut config = TransmitConfig::new(channel);
        if asked.slots != 0 {
            config = config.slots(asked.slots);
        }
        if asked.max_payload != 0 {
            config = config.max_payload(asked.max_payload);
        }
        place.write(TRANSMITTERS.insert(Arc::new(Mutex::new(device.transmitter(config)?))));
        Ok(CLOP_OK)
    })
}

/// Gives the handle up, after waiting up to a second for what is still queued.
#[unsafe(no_mangle)]
pub extern "C" fn clop_close_transmitter(transmitter: *mut clop_transmitter) -> c_int {
    guard(|| TRANSMITTERS.remove(transmitter).map(|_| CLOP_OK))
}

/// Queues one datagram for the IPv4 or IPv6 address `to`. Only a replay waits for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_send(
    transmitter: *mut clop_transmitter,
    payload: *const c_void,
    length: usize,
    to: *const sockaddr,
    to_length: socklen_t,
) -> c_int {
    guard(|| {
        let transmitter = TRANSMITTERS.get(transmitter)?;
        // SAFETY: the crate's rule.
        let (payload, to) = unsafe {
            (pointer::bytes(payload, length, "payload")?, socket_address(to, to_length)?)
        };
        lock(&transmitter).send(to, payload)?;
        Ok(CLOP_OK)
    })
}

/// Waits until the card has sent or dropped all that is queued: CLOP_OK, or CLOP_PENDING.
#[unsafe(no_mangle)]
pub extern "C" fn clop_flush(transmitter: *mut clop_transmitter, timeout_ns: u64) -> c_int {
    guard(|| {
        let (transmitter, start) = (TRANSMITTERS.get(transmitter)?, Instant::now());
        // Sleeps without the lock, so that other threads can go on sending.
        while !lock(&transmitter).flush(Duration::ZERO)? {
            if start.elapsed() >= duration(timeout_ns) {
                return Ok(CLOP_PENDING);
            }
            thread::sleep(FLUSH_PERIOD);
        }
        Ok(CLOP_OK)
    })
}

/// The totals so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_get_transmit_totals(
    transmitter: *mut clop_transmitter,
    totals: *mut clop_transmit_totals,
) -> c_int {
    guard(|| {
        let transmitter = TRANSMITTERS.get(transmitter)?;
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(totals, "totals")? };
        let TransmitTotals { queued, sent, dropped, .. } = lock(&transmitter).totals();
        let struct_size = size_of::<clop_transmit_totals>();
        fill(clop_transmit_totals { struct_size, queued, sent, dropped });
        Ok(CLOP_OK)
    })
}

/// Fills `receipt` for a datagram. They are numbered from 0, in the order in which they were queued.
/// Returns CLOP_PENDING while it waits, and again once `slots` later ones have been queued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_get_receipt(
    transmitter: *mut clop_transmitter,
    number: u64,
    receipt: *mut clop_receipt,
) -> c_int {
    guard(|| {
        let transmitter = TRANSMITTERS.get(transmitter)?;
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(receipt, "receipt")? };
        let Some(found) = lock(&transmitter).receipt(number) else { return Ok(CLOP_PENDING) };
        let (struct_size, was_dropped) = (size_of::<clop_receipt>(), found.was_dropped.into());
        fill(clop_receipt { struct_size, time: found.time, was_dropped });
        Ok(CLOP_OK)
    })
}

/// # Safety
/// `to` must be null, or valid for `length` bytes.
unsafe fn socket_address(to: *const sockaddr, length: socklen_t) -> Result<SocketAddr> {
    let holds = |family: c_int, size: usize| {
        // SAFETY: the family comes first, within the length just checked.
        let read_family = || unsafe { to.cast::<sa_family_t>().read_unaligned() };
        !to.is_null() && length as usize >= size && c_int::from(read_family()) == family
    };
    if holds(libc::AF_INET, size_of::<sockaddr_in>()) {
        // SAFETY: `holds` checked the length.
        let to = unsafe { to.cast::<sockaddr_in>().read_unaligned() };
        Ok((Ipv4Addr::from(to.sin_addr.s_addr.to_ne_bytes()), u16::from_be(to.sin_port)).into())
    } else if holds(libc::AF_INET6, size_of::<sockaddr_in6>()) {
        // SAFETY: as above.
        let to = unsafe { to.cast::<sockaddr_in6>().read_unaligned() };
        Ok((to.sin6_addr.s6_addr, u16::from_be(to.sin6_port)).into())
    } else {
        Err(Failure::argument("`to` is no address: pass a sockaddr_in or _in6, and its sizeof"))
    }
}
