//! Writes the merged records of `merge` and `na62-mep`: a header, a table, and the fragments.

use std::mem;

use clop_abi::merged::{ALIGN, Entry, Header, MAGIC, NO_CHANNEL};
use zerocopy::{FromBytes, FromZeros};

use super::order::{Context, Id, Outbox, Part, Source, Sources, Store};
use super::{Meta, Output, Sender};
use crate::recycle::recycle;

/// The header counts an event's fragments in 16 bits.
pub const MAX_FRAGMENTS: usize = u16::MAX as usize;
/// Short fragments may be copied as blocks of this size, with whatever follows them. Their lengths
/// vary, and the processor would guess wrong about each one.
const BLOCK: usize = 128;

/// A held record with a fragment of each event that is being written.
pub struct Fragments<'a> {
    pub id: Id,
    pub source: u16,
    /// Its source's rank, and its own in the order of arrival.
    pub rank: (u16, u32),
    /// Its bytes, from the next fragment on.
    pub rest: &'a [u8],
}

pub struct Writer {
    /// Only its memory lasts from one event to the next.
    list: Vec<Fragments<'static>>,
    /// A number for each source, which is zero between uses.
    pub counts: Vec<u32>,
    /// An entry for each fragment, and then for each absent source.
    table: Vec<Entry>,
    /// That of the first event. The others get it without a gap or a restart.
    pub meta: Meta,
    pub outbox: Outbox,
}

impl Writer {
    pub fn new(sources: usize, fragments: usize) -> Self {
        let (list, table) =
            (Vec::with_capacity(fragments), Vec::with_capacity(sources + fragments));
        Self { list, counts: vec![0; sources], table, meta: Meta::NONE, outbox: Outbox::default() }
    }

    /// How many parts the awaited sources have yet to send, if they send so many `each`.
    #[inline]
    pub fn lacks<'s>(
        &mut self,
        parts: impl Iterator<Item = &'s Part>,
        sources: &Sources,
        each: u32,
    ) -> u32 {
        parts.for_each(|part| self.counts[part.source()] += 1);
        let lacking = sources.all.iter().zip(&mut self.counts).map(|(source, count)| {
            each.saturating_sub(mem::take(count)) * u32::from(source.is_awaited())
        });
        lacking.sum()
    }

    /// An empty list, to be [given back](Self::give_back).
    #[inline(always)]
    pub fn list<'a>(&mut self) -> Vec<Fragments<'a>> {
        recycle(mem::take(&mut self.list))
    }

    #[inline(always)]
    pub fn give_back(&mut self, list: Vec<Fragments<'_>>) {
        self.list = recycle(list);
    }

    /// Makes the table and `Meta` for a `list` that is sorted by rank. `number` gives a source's
    /// number from its place in the table. Returns whether a source is absent, as it
    /// then is from so many `events`.
    #[inline(always)]
    pub fn describe(
        &mut self,
        list: &[Fragments<'_>],
        (sources, events): (&mut Sources, u64),
        number: impl Fn(&Source, usize) -> u32,
        store: &Store<'_>,
    ) -> bool {
        let Self { table, meta, .. } = self;
        *meta = *store.meta(list[0].id);
        table.resize(list.len(), Entry::new_zeroed());

        let mut present = 0;
        // The stated sources come first, so that an intruder does not shift them.
        let mut places = [sources.stated.unwrap_or(0), 0];
        for &index in &sources.ranked {
            let (source, earlier) = (&mut sources.all[usize::from(index)], present);
            let place = &mut places[usize::from(source.is_stated)];
            let number =
                if source.origin.channel == NO_CHANNEL { u32::MAX } else { number(source, *place) };
            *place += 1;
            while let Some(own) = list.get(present).filter(|own| own.source == index) {
                let own = store.meta(own.id);
                table[present] = entry(number, (own.channel, own.sender));
                meta.join(own);
                present += 1;
            }
            if present == earlier && source.is_stated {
                source.absent += events;
                table.push(entry(number, source.latest));
            }
        }
        table.len() > list.len()
    }

    /// Writes an event for each of `keys`. `cut` gives the length of the next fragment. With
    /// `IN_BLOCKS` those are expected to be short.
    #[inline(always)]
    pub fn write<const IN_BLOCKS: bool>(
        &mut self,
        list: &mut [Fragments<'_>],
        keys: impl Iterator<Item = u64>,
        cut: impl Fn(&[u8]) -> usize,
        cx: &mut Context<'_, '_>,
    ) {
        let Self { table, meta, outbox, .. } = self;
        let start = size_of::<Header>() + size_of_val(&table[..]);
        let most = start + BLOCK + list.iter().map(|own| own.rest.len() + ALIGN).sum::<usize>();
        for (key, count) in keys.zip(0..) {
            let (room, mut end) = (outbox.room(most, cx.output), 0);
            let (header, rest) = Header::mut_from_prefix(room).expect("it has room for a header");
            *header = Header {
                magic: MAGIC,
                entry_size: (size_of::<Entry>() as u16).into(),
                fragments: (list.len() as u16).into(),
                absent: ((table.len() - list.len()) as u16).into(),
                key: key.into(),
            };
            let (entries, body) = <[Entry]>::mut_from_prefix_with_elems(rest, table.len())
                .expect("it has room for the table");
            for ((own, entry), known) in list.iter_mut().zip(&mut *entries).zip(&*table) {
                let (block, place, fragment);
                (block, place) = (own.rest.first_chunk::<BLOCK>(), &mut body[end..]);
                (fragment, own.rest) = own.rest.split_at(cut(own.rest));
                match block.filter(|_| IN_BLOCKS && fragment.len() <= BLOCK) {
                    Some(block) => place[..BLOCK].copy_from_slice(block),
                    None => place[..fragment.len()].copy_from_slice(fragment),
                }
                place[fragment.len()..][..ALIGN].fill(0);
                let (offset, length) = ((start + end) as u32, fragment.len() as u32);
                *entry = *known;
                (entry.offset, entry.length) = (offset.into(), length.into());
                end += fragment.len().next_multiple_of(ALIGN);
            }
            if list.len() < table.len() {
                entries[list.len()..].copy_from_slice(&table[list.len()..]);
            }
            let own = outbox.push(start + end, meta);
            if count > 0 {
                (own.missing_before, own.starts_run) = (0, false);
            }
        }
    }

    pub fn finish(&mut self, output: &mut Output<'_>) {
        self.outbox.send(output);
    }
}

#[inline]
fn entry(number: u32, (channel, sender): (u16, Sender)) -> Entry {
    let (address, port) = sender.to_parts();
    let (source, channel, port) = (number.into(), channel.into(), port.into());
    Entry { source, channel, port, address, ..Entry::new_zeroed() }
}
