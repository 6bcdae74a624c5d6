//! The description of a CLOP.

use std::net::IpAddr;
use std::time::Duration;

use clop_abi::control::{Filter, Pattern, Registration};
use clop_abi::layout::{Geometry, Layout, MAX_BUFFERS};

use crate::Error;

/// The default size of a CLOP, and of all that one call registers.
const CLOP_BYTES: usize = 64 << 20;
const RING_BYTES: usize = 256 << 20;

/// Describes a CLOP: its buffers, and which records it wants. Checked when it is registered.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClopConfig {
    buffers: Option<usize>,
    size: Option<usize>,
    memory: Option<usize>,
    max_records: Option<usize>,
    align: usize,
    timeout: u64,
    huge_pages: bool,
    details: bool,
    pub(crate) filter: Filter,
    pub(crate) spin: Duration,
}

impl Default for ClopConfig {
    /// A ring for every record of every channel, whose count and size of buffers are left to the card.
    fn default() -> Self {
        Self {
            buffers: None,
            size: None,
            memory: None,
            max_records: None,
            align: 1,
            timeout: 350_000,
            huge_pages: false,
            details: false,
            filter: Filter::default(),
            spin: Duration::ZERO,
        }
    }
}

impl ClopConfig {
    /// A ring of `buffers` buffers of `size` bytes each, for every record of every channel.
    pub fn new(buffers: usize, size: usize) -> Self {
        Self::default().buffers(buffers).size(size)
    }

    /// The number of buffers. By default they make 64 MiB, and are from 8 to 1,024.
    pub fn buffers(mut self, count: usize) -> Self {
        self.buffers = Some(count);
        self
    }

    /// The bytes in each buffer. The default is 1 MiB or, where a stage makes records of a known
    /// length, room for one, and at least 64 KiB.
    pub fn size(mut self, bytes: usize) -> Self {
        self.size = Some(bytes);
        self
    }

    /// In place of a number of buffers: as many as make these bytes, over all poll threads. Each
    /// thread has at least 8.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// Closes a buffer this long after its first write. The default is 350 µs, and
    /// [`Duration::MAX`] is never.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = nanoseconds(timeout);
        self
    }

    /// Closes a buffer at this many records: the size of its side table. The default is one for
    /// every 64 bytes of buffer, from 64 to 1,048,576. If the card chooses the size, it is one for
    /// every 256 bytes, up to 4,096.
    pub fn max_records(mut self, records: usize) -> Self {
        self.max_records = Some(records);
        self
    }

    /// Starts each record at a multiple of `bytes`, a power of two up to 4096. Padding is zero.
    pub fn align(mut self, bytes: usize) -> Self {
        self.align = bytes;
        self
    }

    /// Backs the CLOP with 2 MiB pages, which the host must have reserved.
    pub fn huge_pages(mut self, wanted: bool) -> Self {
        self.huge_pages = wanted;
        self
    }

    /// Makes a wait spin this long before it sleeps. The default is to sleep at once;
    /// [`Duration::MAX`] never sleeps, and needs a core of its own. The thread that copies to a
    /// GPU or to the application's own memory does the same, and then needs another.
    pub fn spin(mut self, duration: Duration) -> Self {
        self.spin = duration;
        self
    }

    /// Takes records from this channel. Repeat it for several; without it, all are taken.
    pub fn channel(mut self, channel: u16) -> Self {
        self.filter.channels.push(channel);
        self
    }

    /// Takes only records sent from this address.
    pub fn sender_address(mut self, address: IpAddr) -> Self {
        self.filter.address = Some(address);
        self
    }

    /// Takes only records sent from this port.
    pub fn sender_port(mut self, port: u16) -> Self {
        self.filter.port = Some(port);
        self
    }

    /// Takes only records whose eight bytes at `offset`, read as a big-endian number, equal `bits`
    /// wherever `ignore` has a zero. Only ignored bits may lie beyond the record's end.
    pub fn match_bits(mut self, offset: u32, bits: u64, ignore: u64) -> Self {
        self.filter.pattern = Some(Pattern { offset, bits, ignore });
        self
    }

    /// Takes a copy of each matching record, whichever other CLOP gets it.
    pub fn tap(mut self, tap: bool) -> Self {
        self.filter.tap = tap;
        self
    }

    /// Makes it a tap that gets the datagrams as they enter the stages, and not the stages' records.
    pub fn raw(mut self, raw: bool) -> Self {
        self.filter.raw = raw;
        self
    }

    /// Gives each buffer a second table, with a [`Detail`](crate::Detail) for each record.
    pub fn details(mut self, wanted: bool) -> Self {
        self.details = wanted;
        self
    }

    /// Fills in what was left to the card: buffers of `size` bytes, for one of a ring's `clops` CLOPs.
    pub(crate) fn fit(mut self, size: usize, clops: usize) -> Self {
        if self.size.is_none() {
            self.max_records.get_or_insert((size / 256).clamp(64, 4096));
        }
        let size = *self.size.get_or_insert(size);
        let (memory, most) = match self.memory {
            Some(memory) => (memory / clops, MAX_BUFFERS),
            None => (CLOP_BYTES.min(RING_BYTES / clops), 1024),
        };
        self.buffers.get_or_insert((memory / size.max(1)).clamp(8, most));
        self
    }

    pub(crate) fn layout(&self) -> Result<Layout, Error> {
        const UNSIZED: &str = "the card cannot size the application's own memory\n\
                               help: give the number of buffers, and their size";
        let (buffers, size) = self.buffers.zip(self.size).ok_or(Error::Refused(UNSIZED.into()))?;
        let max_records = self.max_records.unwrap_or((size / 64).clamp(64, 1 << 20));
        Layout::with_details(
            Geometry { buffers, size, max_records, align: self.align },
            self.details,
        )
        .map_err(|cause| Error::Refused(cause.to_string()))
    }

    pub(crate) fn registration(self, geometry: Geometry) -> Registration {
        let Self { timeout, huge_pages, filter, details, .. } = self;
        Registration { geometry, timeout, huge_pages, filter, details }
    }
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
