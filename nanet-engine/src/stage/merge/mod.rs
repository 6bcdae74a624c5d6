//! `merge` and `na62-mep`: join the fragments whose keys agree, behind a table of them.

mod writer;

use std::mem;

use clop_abi::merged::{Entry, NO_CHANNEL};
use na62::mep;
use zerocopy::FromZeros;

use self::writer::{Part, Writer};
use super::hold::{
    Bounds, By, Claim, Context, DEFAULT_HOLD, DEFAULT_MEMORY, Gap, Holder, Holding, Id, Item, Key,
    Order, Origin, Position, Repeats, Sources, Store, Wrap,
};
use super::{Options, Output, Record, Report, Sender, Stage};
use crate::error::{Error, Result};
use crate::recycle::recycle;

/// The header counts an event's fragments in 16 bits.
const MAX_FRAGMENTS: usize = u16::MAX as usize;

struct Merge {
    /// `None` for MEPs, which hold the fragments of several consecutive events.
    key: Option<Key>,
    tolerance: Position,
    step: Option<i128>,
    /// The most fragments that one source has under one key.
    parts_each: usize,
    order: Order,
    /// Only its memory lasts from one event to the next.
    parts: Vec<Part<'static>>,
    writer: Writer,
}

pub fn by_key(options: &mut Options) -> Result<impl Stage + use<>> {
    let (key, bounds) = (Key::read(options)?, Bounds::read(options, DEFAULT_HOLD, DEFAULT_MEMORY)?);
    let tolerance = options.get::<u64>("tolerance")?.unwrap_or(0).into();
    let parts_each = options.within("parts", 1..=MAX_FRAGMENTS)?.unwrap_or(1);
    let mut sources = Sources::read(options, bounds.hold)?;
    sources.limit = sources.limit.min(MAX_FRAGMENTS / parts_each);
    let order = Order::new(sources, key.wrap, Repeats::Parts(parts_each), bounds.hold);
    let (order, step) = (order.read(options)?, key.read_step(options)?);
    if order.sources.all.len() > order.sources.limit {
        let error = Error::new(format!("an event would have over {MAX_FRAGMENTS} fragments"));
        return Err(error.help("lower `parts`, or give this stage fewer channels"));
    }
    Holding::new(Merge { key: Some(key), tolerance, step, parts_each, ..Merge::new(order) }, bounds)
}

pub fn by_event_number(options: &mut Options) -> Result<impl Stage + use<>> {
    let bounds @ Bounds { hold, .. } = Bounds::read(options, DEFAULT_HOLD, DEFAULT_MEMORY)?;
    let (sources, wrap) =
        (Sources::new(By::MepHeader, hold), Wrap::new(1 << mep::EVENT_NUMBER_BITS));
    Holding::new(Merge::new(Order::new(sources, wrap, Repeats::Event, hold).read(options)?), bounds)
}

impl Merge {
    fn new(order: Order) -> Self {
        let (parts, writer) = Default::default();
        Self { key: None, tolerance: 0, step: Some(1), parts_each: 1, order, parts, writer }
    }

    /// Whether no fragment can still precede or join the earliest event.
    #[inline(always)]
    fn is_ready(&mut self) -> bool {
        !self.order.is_blocked() && self.is_complete()
    }

    fn is_complete(&mut self) -> bool {
        let (order, parts) = (&mut self.order, self.parts_each);
        let next = order.floor.last.map(|last| last + self.step.unwrap_or(1));
        order.all(|lane| lane.queue.get(parts - 1).is_some_and(|item| Some(item.first()) <= next))
            || order.all_have_passed(|lane, passed| {
                lane.queue.len() >= parts || lane.queue.front().is_some_and(|i| i.last < passed)
            })
    }

    /// Emits all events up to `limit`, and then those that are ready.
    #[inline(always)]
    fn release(&mut self, mut limit: Option<Position>, context: &mut Context<'_, '_>) {
        while (limit.is_some() || self.is_ready())
            && let Some(earliest) = self.order.earliest()
        {
            if limit.take_if(|&mut limit| limit < earliest).is_none() {
                self.release_event(earliest, context);
            }
        }
    }

    /// How many events from `earliest` on are complete, and lie in the same MEPs.
    fn events_in_common(&self, earliest: Position) -> u32 {
        let lanes = self.order.sources.all.iter().map(|source| &source.lane).enumerate();
        let each = lanes.map(|(index, lane)| match lane.queue.front() {
            Some(head) if head.first() == earliest => head.span + 1,
            None if !self.order.is_awaited(index) => u32::MAX,
            _ => 1,
        });
        each.min().unwrap_or(1)
    }

    fn release_event(&mut self, earliest: Position, context: &mut Context<'_, '_>) {
        let (now, is_mep) = (context.output.now(), self.key.is_none());
        // The first fragments of a packet can be below the floor, when its last are not.
        let is_late = earliest < self.order.floor.next;
        let reach = if is_late { earliest } else { earliest + self.tolerance };
        let events = if is_mep && !is_late { self.events_in_common(earliest) } else { 1 };
        let (mut first_since, mut missing_parts) = (u64::MAX, 0);
        let mut parts: Vec<Part<'_>> = recycle(mem::take(&mut self.parts));
        for rank in 0..self.order.sources.ranked.len() {
            let (source, from) = (self.order.sources.ranked[rank], parts.len());
            let lane = &mut self.order.sources.all[source].lane;
            let Some(key) = lane.queue.front().map(Item::first).filter(|&key| key <= reach) else {
                continue;
            };
            let mut since = 0;
            while parts.len() - from < self.parts_each
                && let Some(item) = lane.queue.front_mut().filter(|item| item.first() == key)
            {
                let own = context.store.since(item.id);
                (since, first_since) = (since.max(own), first_since.min(own));
                if parts.push_mut(Part::of(source, item, events, is_mep, &context.store)).is_last {
                    lane.pop(&self.order.rules, now);
                }
            }
            let own = &mut parts[from..];
            if self.order.is_ordered {
                own.sort_unstable_by_key(|part| part.id);
            } else {
                own.sort_unstable_by_key(|part| part.rest);
            }
            missing_parts += self.parts_each - own.len();
            self.order.note_out(source, since);
        }

        if is_late {
            let reason = if is_mep { "late_fragments" } else { "extra_parts" };
            context.output.discard(reason, parts.len() as u64);
            parts.iter_mut().for_each(|part| _ = part.next_fragment(is_mep));
            return self.free(parts, &mut context.store);
        }
        if missing_parts > 0 {
            context.output.count("missing_parts", missing_parts as u64);
        }
        self.order.measure_lags(first_since);
        let gap = self.order.pass(earliest, self.step, first_since, context.output);
        if events > 1 {
            self.order.pass(
                earliest + Position::from(events - 1),
                None,
                first_since,
                context.output,
            );
        }
        self.emit(parts, earliest, events, Some(gap), context);
    }

    /// Emits each fragment of a record as an event of its own.
    fn release_stray(&mut self, source: usize, mut item: Item, context: &mut Context<'_, '_>) {
        let (first, events) = (item.first(), item.span + 1);
        let mut parts = recycle(mem::take(&mut self.parts));
        parts.push(Part::of(source, &mut item, events, self.key.is_none(), &context.store));
        context.output.count("strays", events.into());
        self.emit(parts, first, events, None, context);
    }

    /// Gives the writer the table and `Meta` for `parts`, which are in the order of their sources' ranks.
    #[inline(always)]
    fn describe(&mut self, parts: &[Part<'_>], is_stray: bool, store: &Store<'_>) {
        let (order, Writer { table, meta, .. }) = (&mut self.order, &mut self.writer);
        *meta = *store.meta(parts[0].id);
        table.resize(parts.len(), Entry::new_zeroed());

        let mut present = 0;
        // The awaited sources are numbered first, so that an intruder does not shift them.
        let mut numbers = [order.awaited_count(), 0];
        for rank in 0..order.sources.ranked.len() {
            let index = order.sources.ranked[rank];
            let is_awaited = order.is_awaited(index);
            let source = &mut order.sources.all[index];
            let number = match (&self.key, source.origin) {
                (_, Origin { channel: NO_CHANNEL, .. }) => u32::MAX,
                (None, Origin { stream, .. }) => stream as u32,
                _ => numbers[usize::from(is_awaited)] as u32,
            };
            numbers[usize::from(is_awaited)] += 1;
            let earlier = present;
            while let Some(part) = parts.get(present).filter(|part| part.source == index) {
                let own = store.meta(part.id);
                table[present] = entry(number, own.channel, own.sender);
                meta.join(own);
                present += 1;
            }
            if present == earlier && is_awaited {
                source.state.absent += u64::from(!is_stray);
                table.push(entry(number, source.latest.channel, source.latest.sender));
            }
        }
    }

    /// Emits `events` consecutive events of `parts`. `gap` is that of the first. Strays have none.
    #[inline(always)]
    fn emit(
        &mut self,
        mut parts: Vec<Part<'_>>,
        first: Position,
        events: u32,
        gap: Option<Gap>,
        context: &mut Context<'_, '_>,
    ) {
        self.describe(&parts, gap.is_none(), &context.store);
        if gap.is_some() && self.writer.table.len() > parts.len() {
            context.output.count("incomplete", 1);
        }
        // Without a step, the gaps that an earlier stage found are all that is known.
        let found = self.writer.meta.missing_before;
        Gap::mark(gap, &mut self.writer.meta);
        if self.step.is_none() {
            self.writer.meta.missing_before = found;
        }
        let keys = (0..events)
            .map(|event| self.order.rules.wrap.key(first + Position::from(event)) as u64);
        self.writer.write(&mut parts, self.key.is_none(), keys, context.output);
        self.free(parts, &mut context.store);
    }

    /// Frees the records that are used up, and moves the others on.
    #[inline(always)]
    fn free(&mut self, parts: Vec<Part<'_>>, store: &mut Store<'_>) {
        for &Part { source, id, rest, is_last } in &parts {
            if is_last {
                store.free(id);
            } else if let Some(item) = self.order.sources.all[source].lane.queue.front_mut() {
                item.cursor = (store.data(id).len() - rest.len() - mep::HEADER) as u32;
            }
        }
        self.parts = recycle(parts);
    }
}

#[inline]
fn entry(number: u32, channel: u16, sender: Sender) -> Entry {
    let (address, port) = sender.to_parts();
    let (source, channel, port) = (number.into(), channel.into(), port.into());
    Entry { source, channel, port, address, ..Entry::new_zeroed() }
}

impl Holder for Merge {
    #[inline(always)]
    fn take(&mut self, record: &Record<'_>, context: &mut Context<'_, '_>) {
        let (origin, claim) = if let Some(key) = &self.key {
            let Some((key, origin)) = key.of(record.data).zip(self.order.sources.origin(record))
            else {
                return context.output.discard("malformed", 1);
            };
            // Sorted by hash, a duplicate is found at once among any number of parts.
            let claim = Claim::new(key, record.data);
            (origin, Claim { slot: claim.hash as u32, ..claim })
        } else {
            let Ok(packet) = mep::Packet::parse(record.data) else {
                return context.output.discard("malformed", 1);
            };
            let Some(span) = u32::from(packet.fragment_count()).checked_sub(1) else {
                return context.output.count("empty", 1);
            };
            let stream = u16::from_be_bytes([packet.source(), packet.sub_id()]).into();
            let last = self.order.rules.wrap.key((packet.first_event() + span).into());
            (
                Origin { stream, ..Origin::default() },
                Claim { span, ..Claim::new(last, record.data) },
            )
        };
        if self.order.take(origin, 0..record.data.len(), claim, context).is_some() {
            self.release(None, context);
        }
    }

    fn force_out(&mut self, id: Id, midpoint: u64, context: &mut Context<'_, '_>) {
        let source = context.store.place(id).source();
        let limit = self.order.settle(id, midpoint, context).limit(|item| {
            self.release_stray(source, item, context);
        });
        self.release(limit, context);
    }

    fn finish(&mut self, output: &mut Output<'_>) {
        self.writer.outbox.send(output);
    }

    fn report(&self, report: &mut Report<'_>) {
        self.order.report(report, |index, name, report| {
            report.source(name, "absent", self.order.sources.all[index].state.absent);
        });
    }
}
