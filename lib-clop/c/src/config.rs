//! A CLOP's description.

use std::ffi::c_void;
use std::time::Duration;

use clop::ClopConfig;
use clop_ffi::{Failure, Result, SizeTagged, Text, unless_zero};

/// A time that never passes.
pub const CLOP_FOREVER: u64 = 0xffff_ffff_ffff_ffff_u64;

/// Flag: back the CLOP with 2 MiB pages, which the host must have reserved.
pub const CLOP_HUGE_PAGES: u16 = 1;
/// Flag: take a copy of each matching record, whichever other CLOP gets it.
pub const CLOP_TAP: u16 = 2;
/// Flag: keep a clop_detail for each record.
pub const CLOP_DETAILS: u16 = 4;
/// Flag: be a tap that gets the datagrams as they enter the stages.
pub const CLOP_RAW: u16 = 8;

/// A CLOP: its buffers, and which records it wants. Only `struct_size` is needed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct clop_config<'a> {
    struct_size: usize,
    /// The number of buffers. Default: 64 MiB of them, from 8 to 1,024.
    pub(crate) buffers: usize,
    /// Bytes in each. Default: 1 MiB, or room for the stage's record if its length is known.
    size: usize,
    /// Closes a buffer this long after its first write, or CLOP_FOREVER. Default: 350 us.
    timeout_ns: u64,
    /// Rows in a side table. Default: one for every 64 bytes of buffer, from 64 to 1,048,576.
    /// With the default size: one for every 256 bytes, up to 4,096.
    max_records: usize,
    /// Records start at multiples of this from the buffer's start: a power of two up to 4096.
    align: usize,
    /// A wait spins this long before it sleeps. From 50 ms on, it never sleeps.
    spin_ns: u64,
    /// The address of each buffer in the application's own memory, which a library thread then
    /// fills. Touch only held buffers until clop_deregister returns. Default: shared memory.
    /// For clop_register_gpu these are device pointers, and by default the library allocates.
    /// It needs `buffers` and `size`.
    pub(crate) memory: *const *mut c_void,
    /// Takes records from these `channel_count` channels. Default: all.
    pub(crate) channels: *const u16,
    pub(crate) channel_count: usize,
    /// Takes only records sent from this address, such as "10.0.0.7" or "fd00::7".
    sender_address: Text<'a>,
    /// Takes only records whose eight bytes at `match_offset`, read as a big-endian number, equal
    /// `match_bits` wherever `match_mask` has a one.
    match_bits: u64,
    match_mask: u64,
    match_offset: u32,
    /// Takes only records sent from this port.
    sender_port: u16,
    /// CLOP_HUGE_PAGES, CLOP_TAP, CLOP_DETAILS and CLOP_RAW.
    flags: u16,
}

impl SizeTagged for clop_config<'_> {}

impl clop_config<'_> {
    /// The Rust description. `channels` is what that field points at.
    pub(crate) fn translate(&self, channels: &[u16]) -> Result<ClopConfig> {
        if self.flags & !(CLOP_HUGE_PAGES | CLOP_TAP | CLOP_DETAILS | CLOP_RAW) != 0 {
            return Err(Failure::argument("`flags` has unknown bits: use those in clop.h"));
        }
        if self.match_mask == 0 && (self.match_bits != 0 || self.match_offset != 0) {
            return Err(Failure::argument("`match_mask` is zero: set the bits to compare"));
        }
        let mut config = ClopConfig::default()
            .align(self.align.max(1))
            .spin(duration(self.spin_ns))
            .huge_pages(self.flags & CLOP_HUGE_PAGES != 0)
            .raw(self.flags & CLOP_RAW != 0)
            .details(self.flags & CLOP_DETAILS != 0)
            .tap(self.flags & CLOP_TAP != 0);
        config = unless_zero(config, self.buffers, ClopConfig::buffers);
        config = unless_zero(config, self.size, ClopConfig::size);
        config = unless_zero(config, duration(self.timeout_ns), ClopConfig::timeout);
        config = unless_zero(config, self.max_records, ClopConfig::max_records);
        config = unless_zero(config, self.sender_port, ClopConfig::sender_port);
        if self.match_mask != 0 {
            config = config.match_bits(self.match_offset, self.match_bits, !self.match_mask);
        }
        if let Some(text) = self.sender_address.string() {
            let help = "write one like 10.0.0.7 or fd00::7";
            let wrong = |_| Failure::argument(format!("{text:?} is no IP address: {help}"));
            config = config.sender_address(text.parse().map_err(wrong)?);
        }
        Ok(channels.iter().copied().fold(config, ClopConfig::channel))
    }
}

pub(crate) fn duration(nanoseconds: u64) -> Duration {
    match nanoseconds {
        CLOP_FOREVER => Duration::MAX,
        _ => Duration::from_nanos(nanoseconds),
    }
}
