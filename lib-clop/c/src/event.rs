//! A held buffer, and what the card said of it.

use std::ffi::c_void;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::{mem, ptr};

use clop::{AnyBuffer, Detail, Reason};
use clop_ffi::SizeTagged;

use crate::held::{Places, clop_buffer};

/// Reason: no room was left, in the buffer or in its side table.
pub const CLOP_FULL: u32 = 1;
/// Reason: the timeout passed, counted from the buffer's first write.
pub const CLOP_TIMEOUT: u32 = 2;
/// Reason: the stream ended, or the card stopped.
pub const CLOP_FLUSH: u32 = 3;

/// What is known about one record.
#[repr(C)]
pub struct clop_row {
    /// Where the record starts in its buffer.
    offset: u32,
    /// Its length in bytes, which may be zero.
    length: u32,
    /// When the card took it from the link.
    arrival: u64,
    /// The sender's IPv6 address, or its IPv4 address as ::ffff:a.b.c.d.
    address: [u8; 16],
    /// The sender's port, in the host's byte order.
    port: u16,
    /// The channel that it came in on.
    channel: u16,
    /// The size of a gap that a stage saw just before it, or zero.
    missing_before: u32,
}

// The side table is handed over in place.
const _: () = assert!(size_of::<clop_row>() == size_of::<clop::Row>());

/// An address and its port in the form of clop_row's. Both are zero for `None`.
pub(crate) fn address_and_port(place: Option<SocketAddr>) -> ([u8; 16], u16) {
    place.map_or(([0; 16], 0), |place| match place.ip() {
        IpAddr::V4(address) => (address.to_ipv6_mapped().octets(), place.port()),
        IpAddr::V6(address) => (address.octets(), place.port()),
    })
}

/// What is known about one record beyond its clop_row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_detail {
    struct_size: usize,
    /// When the NIC received it, on the NIC's own clock. Zero if the driver does not say.
    nic_time: u64,
    /// The address that its datagram was sent to, in the form of clop_row's.
    destination_address: [u8; 16],
    /// The port, in the host's byte order. Zero, as is the address, if the card does not know it.
    destination_port: u16,
    /// 1 if a stage found that the keys restart at this record, else 0.
    starts_run: u8,
    /// 1 if a stage found no place for it in the order, and passed it on alone, else 0.
    is_stray: u8,
    /// Nanoseconds in the link's queue before its arrival, up to 4.29 s. Zero unless the card
    /// runs with `--queue-times`.
    queue_wait: u32,
}

impl SizeTagged for clop_detail {}

impl From<Detail> for clop_detail {
    fn from(detail: Detail) -> Self {
        let (destination_address, destination_port) = address_and_port(detail.destination());
        Self {
            struct_size: size_of::<Self>(),
            nic_time: detail.nic_time().unwrap_or(0),
            destination_address,
            destination_port,
            starts_run: detail.starts_run().into(),
            is_stray: detail.is_stray().into(),
            queue_wait: detail.queue_wait().map_or(0, |wait| wait.as_nanos() as u32),
        }
    }
}

/// The closing of a buffer.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct clop_event {
    struct_size: usize,
    /// For clop_release. Until then `data` and `rows` stay valid and unchanged, even after
    /// clop_deregister, clop_close or the card's death.
    buffer: *mut clop_buffer,
    /// The records, back to back, with any alignment padding between them. Null on a GPU.
    data: *const u8,
    /// Bytes written, up to the end of the last record.
    bytes: usize,
    /// The side table: one row for each record.
    rows: *const clop_row,
    /// Records written: at least one.
    pub(crate) records: usize,
    /// Counts this CLOP's buffers from 0, without gaps.
    sequence: u64,
    /// When the first record arrived.
    first_arrival: u64,
    /// When the last record arrived.
    last_arrival: u64,
    /// When the buffer closed.
    closed_at: u64,
    /// Records lost to this CLOP since the previous event.
    lost: u64,
    /// From clop_wait_any: the place in `rings` of the buffer's ring, or of the ring that failed.
    pub(crate) position: usize,
    /// The sequence number modulo the buffer count.
    index: u32,
    /// CLOP_FULL, CLOP_TIMEOUT or CLOP_FLUSH.
    reason: u32,
    /// On a GPU: the device pointer to the records, which are there already. Otherwise null.
    gpu_data: *mut u8,
    /// On a GPU: the device pointer to a copy of `rows`, for kernels. Otherwise null.
    gpu_rows: *const clop_row,
    /// Which of the ring's CLOPs the buffer belongs to, counted from 0: see clop_register.
    clop: usize,
    /// For clop_get_detail, and valid as long as `rows`. Null without CLOP_DETAILS.
    pub(crate) details: *const c_void,
    /// How many of its records a stage passed on without a place in the order.
    strays: usize,
    /// At how many of its records a stage found that the keys restart.
    restarts: usize,
}

impl SizeTagged for clop_event {
    const FIRST_SIZE: usize = mem::offset_of!(Self, strays);
}

impl clop_event {
    pub(crate) fn hold(position: usize, buffer: AnyBuffer, places: &Arc<Places>) -> Self {
        let (event, rows) = (buffer.event(), buffer.side_table().as_ptr().cast());
        let details = buffer.details().map_or(ptr::null(), |table| table.as_ptr().cast());
        let (data, gpu_data, gpu_rows) = match &buffer {
            AnyBuffer::Host(held) => (held.data().as_ptr(), 0, 0),
            AnyBuffer::Gpu(held) => (ptr::null(), held.address(), held.side_table_address()),
        };
        Self {
            struct_size: size_of::<Self>(),
            buffer: places.hold(event.clop, event.index, buffer),
            data,
            bytes: event.bytes,
            rows,
            records: event.records,
            sequence: event.sequence,
            first_arrival: event.first_arrival,
            last_arrival: event.last_arrival,
            closed_at: event.closed_at,
            lost: event.lost,
            position,
            index: event.index as u32,
            reason: match event.reason {
                Reason::Full => CLOP_FULL,
                Reason::Timeout => CLOP_TIMEOUT,
                _ => CLOP_FLUSH,
            },
            gpu_data: ptr::without_provenance_mut(gpu_data as usize),
            gpu_rows: ptr::without_provenance(gpu_rows as usize),
            clop: event.clop,
            details,
            strays: event.strays,
            restarts: event.restarts,
        }
    }
}
