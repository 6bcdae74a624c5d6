//! The datagrams whose headers are studied, sorted by format.

use std::hash::Hash;

use arrayvec::ArrayVec;
use nanet_engine::field::Field;
use nanet_engine::record::{Record, Sender};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many datagrams are kept, and how many bytes from the start and from the end of each.
pub const DATAGRAMS: usize = 1 << 15;
pub const HEAD: usize = 64;
pub const TAIL: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId {
    pub channel: u16,
    pub sender: Sender,
    pub destination: Sender,
}

impl FlowId {
    pub fn of(Record { meta, .. }: &Record<'_>) -> Self {
        Self { channel: meta.channel, sender: meta.sender, destination: meta.destination }
    }
}

pub struct Datagram {
    pub flow: FlowId,
    pub arrival: u64,
    pub length: usize,
    /// The payload without its middle, so that a field may count from either end.
    pub ends: ArrayVec<u8, { HEAD + TAIL }>,
}

impl Datagram {
    pub fn of(record: &Record<'_>) -> Self {
        let (head, rest) = record.data.split_at(record.data.len().min(HEAD));
        let tail = &rest[rest.len().saturating_sub(TAIL)..];
        let ends = head.iter().chain(tail).copied().collect();
        let (arrival, length) = (record.meta.arrival, record.data.len());
        Self { flow: FlowId::of(record), arrival, length, ends }
    }

    /// The value of a field that every datagram of its format has room for.
    pub fn read(&self, field: Field) -> u64 {
        field.read(&self.ends[..]).unwrap_or_default()
    }
}

/// A datagram, and the next of its flow.
pub type Pair<'a> = [&'a Datagram; 2];

/// Datagrams that seem to have the same header. There is at least one.
pub struct Format<'a> {
    pub datagrams: Vec<&'a Datagram>,
    pub pairs: Vec<Pair<'a>>,
    pub usual_length: usize,
    pub shortest: usize,
    pub longest: usize,
}

impl<'a> Format<'a> {
    /// Takes the format of the busiest flow out of `rest`: the datagrams of its usual length, and
    /// those to the same ports that share most of its constant bytes, as a frame's last one does.
    pub fn extract(rest: &mut Vec<&'a Datagram>) -> Option<Self> {
        let mut bytes = FxHashMap::<_, usize>::default();
        rest.iter().for_each(|own| *bytes.entry(own.flow).or_default() += own.length);
        let busiest = rest.iter().map(|own| own.flow).max_by_key(|flow| bytes[flow])?;

        // Its long datagrams, which have half of its bytes. Leaders and status reports are short.
        let mut long: Vec<_> = rest.iter().copied().filter(|own| own.flow == busiest).collect();
        long.sort_by_key(|own| own.length);
        let mut sum = 0;
        let median = long.iter().find(|own| {
            sum += own.length;
            2 * sum >= bytes[&busiest]
        });
        let model = *median?;
        long.retain(|own| own.length >= model.length);
        let signature: Vec<_> = (model.ends.iter().take(HEAD).enumerate())
            .filter(|&(at, &byte)| byte != 0 && long.iter().all(|own| own.ends[at] == byte))
            .collect();

        let port = |own: &Datagram| own.flow.destination.to_parts().1;
        let ports: FxHashSet<_> =
            rest.iter().filter(|own| own.length == model.length).map(|own| port(own)).collect();
        let belongs = |own: &mut &Datagram| {
            let present = signature.iter().filter(|(at, _)| *at < own.length);
            let shared = present.clone().filter(|&&(at, &byte)| own.ends[at] == byte).count();
            own.length == model.length
                || match signature.is_empty() {
                    true => own.flow == busiest,
                    false => ports.contains(&port(own)) && 2 * shared > present.count(),
                }
        };
        let datagrams: Vec<_> = rest.extract_if(.., belongs).collect();

        let mut latest = FxHashMap::default();
        let pair = |&own: &&'a Datagram| Some([latest.insert(own.flow, own)?, own]);
        let lengths = datagrams.iter().map(|own| own.length);
        Some(Self {
            pairs: datagrams.iter().filter_map(pair).collect(),
            usual_length: model.length,
            shortest: lengths.clone().min()?,
            longest: lengths.max()?,
            datagrams,
        })
    }

    /// The length of the header, if `payload` can be the number of bytes after one.
    pub fn bytes_before(&self, payload: u64) -> Option<usize> {
        let header = self.usual_length.checked_sub(payload.try_into().ok()?)?;
        (header <= HEAD.min(self.shortest) && payload > HEAD as u64).then_some(header)
    }

    /// How many values `property` has among the datagrams.
    pub fn distinct<T: Hash + Eq>(&self, property: impl Fn(&'a Datagram) -> T) -> usize {
        self.datagrams.iter().map(|own| property(own)).collect::<FxHashSet<_>>().len()
    }

    /// Whether, as a rule, several flows have the same value of `property`.
    pub fn flows_share<T: Hash + Eq>(&self, property: impl Fn(&'a Datagram) -> T) -> bool {
        2 * self.distinct(|own| (own.flow, property(own))) >= 3 * self.distinct(&property)
    }
}

/// Whether `part` is at least `percent` of `whole`, which is not nothing.
pub fn is_share(part: usize, percent: usize, whole: usize) -> bool {
    whole > 0 && 100 * part >= percent * whole
}
