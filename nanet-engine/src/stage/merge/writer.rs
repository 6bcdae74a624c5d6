//! Writes merged records: a header, a table, and the fragments.

use clop_abi::merged::{ALIGN, Entry, Header, MAGIC};
use fearless_simd::{Level, dispatch};
use na62::mep;
use zerocopy::FromBytes;

use crate::stage::hold::{Id, Item, Outbox, Store};
use crate::stage::{Meta, Output};

/// A MEP's fragments are copied as blocks of this size, with whatever follows them. Their lengths
/// vary, and the processor would guess wrong about each one.
const BLOCK: usize = 128;

/// A record with a fragment of each event that is being put together.
pub struct Part<'a> {
    pub source: usize,
    pub id: Id,
    /// Its bytes, from the next fragment on.
    pub rest: &'a [u8],
    /// Whether it has no fragments beyond these events, and is freed with them.
    pub is_last: bool,
}

impl<'a> Part<'a> {
    /// Takes `events` fragments from a queued record.
    #[inline(always)]
    pub fn of(
        source: usize,
        item: &mut Item,
        events: u32,
        is_mep: bool,
        store: &Store<'a>,
    ) -> Self {
        let at = if is_mep { mep::HEADER + item.cursor as usize } else { 0 };
        let is_last = item.span < events;
        item.span = item.span.saturating_sub(events);
        Self { source, id: item.id, rest: &store.data(item.id)[at..], is_last }
    }

    #[inline(always)]
    pub fn next_fragment(&mut self, is_mep: bool) -> &'a [u8] {
        let fragment = match is_mep {
            true => mep::Fragment::parse(self.rest).map_or(&[][..], mep::Fragment::bytes),
            false => self.rest,
        };
        self.rest = &self.rest[fragment.len()..];
        fragment
    }
}

#[derive(Default)]
pub struct Writer {
    /// An entry for each part, and then for each absent source.
    pub table: Vec<Entry>,
    /// That of the first event. The others get it without a gap or a restart.
    pub meta: Meta,
    pub outbox: Outbox,
}

impl Writer {
    /// Writes an event for each of `keys`.
    #[inline(always)]
    pub fn write(
        &mut self,
        parts: &mut [Part<'_>],
        is_mep: bool,
        keys: impl Iterator<Item = u64>,
        output: &mut Output<'_>,
    ) {
        match is_mep {
            true => dispatch!(Level::new(), _ => self.write_as::<true>(parts, keys, output)),
            false => self.write_as::<false>(parts, keys, output),
        }
    }

    #[inline(always)]
    fn write_as<const IS_MEP: bool>(
        &mut self,
        parts: &mut [Part<'_>],
        keys: impl Iterator<Item = u64>,
        output: &mut Output<'_>,
    ) {
        let Self { table, meta, outbox } = self;
        let start = size_of::<Header>() + size_of_val(&table[..]);
        let most = start + BLOCK + parts.iter().map(|part| part.rest.len() + ALIGN).sum::<usize>();
        for (key, count) in keys.zip(0..) {
            let (room, mut end) = (outbox.room(most, output), 0);
            let (header, rest) = Header::mut_from_prefix(room).expect("it has room for a header");
            *header = Header {
                magic: MAGIC,
                entry_size: (size_of::<Entry>() as u16).into(),
                fragments: (parts.len() as u16).into(),
                absent: ((table.len() - parts.len()) as u16).into(),
                key: key.into(),
            };
            let (entries, body) = <[Entry]>::mut_from_prefix_with_elems(rest, table.len())
                .expect("it has room for the table");
            for ((part, entry), known) in parts.iter_mut().zip(&mut *entries).zip(&*table) {
                let (block, place) = (part.rest.first_chunk::<BLOCK>(), &mut body[end..]);
                let fragment = part.next_fragment(IS_MEP);
                match block.filter(|_| IS_MEP && fragment.len() <= BLOCK) {
                    Some(block) => place[..BLOCK].copy_from_slice(block),
                    None => place[..fragment.len()].copy_from_slice(fragment),
                }
                place[fragment.len()..][..ALIGN].fill(0);
                let (offset, length) = ((start + end) as u32, fragment.len() as u32);
                *entry = *known;
                (entry.offset, entry.length) = (offset.into(), length.into());
                end += fragment.len().next_multiple_of(ALIGN);
            }
            if parts.len() < table.len() {
                entries[parts.len()..].copy_from_slice(&table[parts.len()..]);
            }
            let own = outbox.push(start + end, meta);
            if count > 0 {
                (own.missing_before, own.starts_run) = (0, false);
            }
        }
    }
}
