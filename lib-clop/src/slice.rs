//! Reading the slices of `hits`.

use std::net::{Ipv6Addr, SocketAddr};
use std::ops::Range;

use clop_abi::merged::NO_CHANNEL;
use clop_abi::slice::{Entry, MAGIC, Trailer, offsets};
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U64};

/// A record from the `hits` stage: all sources' hits in one slice of time, in order.
///
/// ```
/// # fn show(record: &[u8]) -> Option<()> {
/// let slice = clop::Slice::parse(record)?;
/// for hit in slice.hits().take(slice.len() - slice.overlap()) {
///     println!("{:02x?} from source {} at {}", hit.data, hit.source, hit.time);
/// }
/// # Some(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    record: &'a [u8],
    data: &'a [u8],
    times: &'a [U64],
    numbers: &'a [U16],
    pub(crate) entries: &'a [Entry],
    pub(crate) trailer: &'a Trailer,
}

/// One hit of a [`Slice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit<'a> {
    /// The stage's `time` plus its `base`.
    pub time: u64,
    /// Its sender's place in [`Slice::sources`].
    pub source: u16,
    /// Its bytes, as they were sent.
    pub data: &'a [u8],
}

/// Something that sends hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HitSource {
    /// Its channel, if that is known.
    pub channel: Option<u16>,
    /// Its address and port, if it has ever sent anything.
    pub sender: Option<SocketAddr>,
    /// The value of the stage's `stream`, or zero.
    pub stream: u64,
    /// Whether the slice went out without waiting for it, and has none of its hits.
    pub is_absent: bool,
}

impl<'a> Slice<'a> {
    /// Checks the trailer. `None` if the record is not a slice, or is cut off.
    pub fn parse(record: &'a [u8]) -> Option<Self> {
        let (_, trailer) = Trailer::ref_from_suffix(record).ok()?;
        let (hits, size) = (trailer.hits.get() as usize, trailer.size.get() as usize);
        let ending = usize::from(trailer.length);
        let body = record.get(..record.len().checked_sub(ending)?)?;
        if trailer.magic != MAGIC || ending < size_of::<Trailer>() || size == 0 {
            return None;
        }
        let data = body.get(..hits.checked_mul(size)?)?;
        let [times, numbers, entries] = offsets(hits, size);
        let slice = Self {
            record,
            data,
            times: <[U64]>::ref_from_bytes(body.get(times..numbers)?).ok()?,
            numbers: <[U16]>::ref_from_prefix_with_elems(&body[numbers..], hits).ok()?.0,
            entries: <[Entry]>::ref_from_bytes(body.get(entries..)?).ok()?,
            trailer,
        };
        (slice.entries.len() == usize::from(trailer.sources) && slice.overlap() <= hits)
            .then_some(slice)
    }

    /// The times that belong to this slice.
    pub fn span(&self) -> Range<u64> {
        self.trailer.start.get()..self.trailer.end.get()
    }

    /// The times of the next slice that are repeated in this one.
    pub fn overlap_span(&self) -> Range<u64> {
        self.trailer.end.get()..self.trailer.overlap_end.get()
    }

    /// The number of hits, with the overlap.
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// Whether it has no hits. The card sends no such slice, but an [answer](crate::Answer) may be one.
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// So many of the hits, the last, belong to the next slice.
    pub fn overlap(&self) -> usize {
        self.trailer.overlap.get() as usize
    }

    /// The bytes in a hit.
    pub fn size(&self) -> usize {
        self.trailer.size.get() as usize
    }

    /// How many records of the same slice came before this one. A slice is split if it outgrows a
    /// buffer, the stage's `memory` or its wait.
    pub fn part(&self) -> u32 {
        self.trailer.part.get()
    }

    /// Whether the next record goes on with this slice.
    pub fn has_more(&self) -> bool {
        self.trailer.has_more != 0
    }

    /// Whether it has no place in the order, as when its hits' times are wild.
    pub fn is_stray(&self) -> bool {
        self.trailer.is_stray != 0
    }

    /// How many times the stage had found that the times restart, before this slice.
    pub fn run(&self) -> u32 {
        self.trailer.run.get()
    }

    /// Where the times return to zero, if they do. The last slice's overlap counts on beyond it.
    pub fn wrap(&self) -> Option<u64> {
        Some(self.trailer.wrap.get()).filter(|&wrap| wrap != 0)
    }

    /// The whole record.
    pub fn record(&self) -> &'a [u8] {
        self.record
    }

    /// The hits' own bytes, back to back. The record starts with them.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// Where the columns start in the record: the times, as `u64`, and the sources, as `u16`. Both
    /// are multiples of 8.
    pub fn column_offsets(&self) -> [usize; 2] {
        let [times, sources, _] = offsets(self.len(), self.size());
        [times, sources]
    }

    /// The hits, by time, and by source where times are equal.
    pub fn hits(&self) -> impl ExactSizeIterator<Item = Hit<'a>> + Clone + use<'a> {
        self.hits_at(0..self.len())
    }

    /// The hits whose times are in `window`.
    pub fn hits_in(
        &self,
        window: Range<u64>,
    ) -> impl ExactSizeIterator<Item = Hit<'a>> + Clone + use<'a> {
        let [from, to] =
            [window.start, window.end].map(|at| self.times.partition_point(|time| time.get() < at));
        self.hits_at(from..to)
    }

    /// All the stage's sources, by their numbers.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = HitSource> + use<'a> {
        self.entries.iter().map(|entry| {
            let address = Ipv6Addr::from(entry.address);
            let sender = SocketAddr::new(address.to_canonical(), entry.port.get());
            HitSource {
                channel: Some(entry.channel.get()).filter(|&channel| channel != NO_CHANNEL),
                sender: (!address.is_unspecified()).then_some(sender),
                stream: entry.stream.get(),
                is_absent: entry.is_absent.get() != 0,
            }
        })
    }

    fn hits_at(
        &self,
        places: Range<usize>,
    ) -> impl ExactSizeIterator<Item = Hit<'a>> + Clone + use<'a> {
        let (Self { data, times, numbers, .. }, size) = (*self, self.size());
        places.map(move |at| Hit {
            time: times[at].get(),
            source: numbers[at].get(),
            data: &data[at * size..][..size],
        })
    }
}
