//! `na62-mep`: joins the fragments of MEP packets by their event numbers.
//!
//! A packet holds consecutive events. Its part's `tag` is the offset of the next fragment.

use fearless_simd::{Level, dispatch};
use na62::mep;

use super::merged::{Fragments, Writer};
use super::order::{
    By, Claim, Context, Due, GRACE, Gap, Group, Id, Keyed, MAX_SOURCES, Needs, Ordered, Part,
    Position, Rules, Source, Sources, Wrap,
};
use super::{Options, Output, Record, Stage};
use crate::error::Result;

const EVENT_NUMBERS: Position = 1 << mep::EVENT_NUMBER_BITS;

struct Mep(Writer);

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let mut rules = Rules::read(options, Wrap::new(EVENT_NUMBERS), GRACE)?;
    let name = |board| format!("source {:#04x} board {}", board >> 8, board as u8);
    let mut sources = Sources::new(By::Board(name), MAX_SOURCES);
    rules.read_sources(options, &mut sources)?;
    rules.step = Some(1);
    Ordered::new(
        Mep(Writer::new(MAX_SOURCES, MAX_SOURCES)),
        rules,
        sources,
        Needs::default(),
        options,
    )
}

#[inline(always)]
fn fragment_length(rest: &[u8]) -> usize {
    mep::Fragment::parse(rest).map_or(0, |fragment| fragment.bytes().len())
}

impl Mep {
    /// Writes so many `events` of the packets in `list`, and moves those on.
    #[inline(always)]
    fn write(
        &mut self,
        list: &mut [Fragments<'_>],
        events: u32,
        due: &mut Due<'_>,
        cx: &mut Context<'_, '_>,
    ) {
        let number = |source: &Source, _| source.origin.stream as u32;
        let in_order = due.gap.map_or(0, |_| events.into());
        if self.0.describe(list, (due.sources, in_order), number, &cx.store) && in_order > 0 {
            cx.output.count("incomplete", events.into());
        }
        Gap::mark(due.gap, &mut self.0.meta);
        let keys = (0..events)
            .map(|event| (due.position as u64).wrapping_add(event.into()) % EVENT_NUMBERS as u64);
        dispatch!(Level::new(), _ => self.0.write::<true>(list, keys, fragment_length, cx));
        for own in list {
            let offset = cx.store.data(own.id).len() - own.rest.len();
            let part = &mut cx.store[own.id];
            if let Some(span) = part.span.checked_sub(events) {
                part.position += Position::from(events);
                (part.span, part.tag, part.is_left) = (span, offset as u32, true);
            }
        }
    }
}

impl Keyed for Mep {
    const GROUP: Group = Group::Event;
    const HAS_SPANS: bool = true;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, output: &mut Output<'_>) -> Option<Claim> {
        let Ok(packet) = mep::Packet::parse(record.data) else {
            output.discard("malformed", 1);
            return None;
        };
        let Some(span) = u32::from(packet.fragment_count()).checked_sub(1) else {
            output.count("empty", 1);
            return None;
        };
        let board = Some(u16::from_be_bytes([packet.source(), packet.sub_id()]));
        let claim = Claim::new(packet.first_event().into(), 0..record.data.len());
        Some(Claim { span, board, tag: mep::HEADER as u32, ..claim })
    }

    #[inline(always)]
    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, sources: &Sources) -> u32 {
        self.0.lacks(parts, sources, 1)
    }

    #[inline(always)]
    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        due.sources.rank();
        let mut list = self.0.list();
        let mut last = due.next(&cx.store).map_or(due.horizon, |next| due.horizon.min(next - 1));
        for &id in due.parts.iter() {
            let part = &mut cx.store[id];
            last = last.min(part.last());
            // Where two of a board's packets overlap, the second is left to be trimmed.
            part.is_left = std::mem::replace(&mut self.0.counts[part.source()], 1) > 0;
            if !part.is_left {
                let (source, offset) = (part.source(), part.tag as usize);
                let (rank, rest) =
                    ((due.sources.all[source].rank, 0), &cx.store.data(id)[offset..]);
                list.push(Fragments { id, source: source as u16, rank, rest });
            }
        }
        list.iter().for_each(|own| self.0.counts[usize::from(own.source)] = 0);
        list.sort_unstable_by_key(|own| own.rank);

        if due.gap.is_some() {
            due.records = cx.room().min((last - due.position + 1) as usize);
            due.last = due.position + due.records as Position - 1;
            self.write(&mut list, due.records as u32, due, cx);
        } else {
            // Each packet goes out whole, and alone.
            (due.records, _) = (0, list.clear());
            for at in 0..due.parts.len() {
                let (id, part) = (due.parts[at], &mut cx.store[due.parts[at]]);
                let (source, offset, events) =
                    (part.source() as u16, part.tag as usize, part.span + 1);
                part.is_left = false;
                let own =
                    Fragments { id, source, rank: (0, 0), rest: &cx.store.data(id)[offset..] };
                self.write(&mut [own], events, due, cx);
                due.records += events as usize;
            }
        }
        self.0.give_back(list);
    }

    fn trim(&mut self, id: Id, floor: Position, cx: &mut Context<'_, '_>) -> bool {
        let (data, part) = (cx.store.data(id), &mut cx.store[id]);
        let late = (floor.min(part.last()) - part.position + 1) as u32;
        cx.output.discard("late_fragments", late.into());
        for _ in 0..late {
            part.tag += fragment_length(&data[part.tag as usize..]) as u32;
        }
        let Some(span) = part.span.checked_sub(late) else { return false };
        (part.position, part.span) = (floor + 1, span);
        true
    }

    fn finish(&mut self, output: &mut Output<'_>) {
        self.0.finish(output);
    }
}
