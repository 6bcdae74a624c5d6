//! `assemble`: puts each datagram's payload in its slot of a frame, which is a dense array.

mod frame;

use std::ops::Range;

use self::frame::{Frame, Mask};
use super::hold::{
    BYTES_PER_SLOT, Bounds, Claim, Context, DEFAULT_HOLD, DEFAULT_MEMORY, Holder, Holding, Id,
    Item, Key, Order, Position, Repeats, Sources,
};
use super::{Options, Record, Report, Sender, Stage};
use crate::counters::Warning;
use crate::error::{Error, Result};
use crate::field::Expression;
use crate::units::show_size;

const MAX_SLOTS: usize = 1 << 20;
const MAX_SIZE: usize = 1 << 20;
const MAX_FRAME: usize = 512 << 20;
/// A stray frame goes out if one slot in this many came. Else one bad key would cost a whole frame.
const SPARSEST_STRAY: usize = 8;

struct Assemble {
    key: Key,
    slot: Expression,
    skip: usize,
    /// How many bytes follow `skip`, where a payload may be shorter than its slot.
    take: Option<Expression>,
    step: i128,
    order: Order,
    frame: Frame,
    /// The position of the frame after the floor, and the slots of it that are held.
    next: Option<Position>,
    held: Mask,
    stray: Vec<Item>,
    /// The source that first filled each slot. It keeps the slot if another sends it too.
    owners: Vec<Option<u16>>,
    /// Datagrams of the frame that is going out, whose sources do not own their slots.
    guests: Vec<(usize, Item)>,
    /// The sender, length and slot of the latest malformed datagram.
    misfit: Option<(Sender, usize, Option<i128>)>,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let lacks =
        |key, what| Error::new(format!("`{key}` is missing")).help(format!("add {key}={what}"));
    let key = Key::read(options)?;
    let slot =
        options.expression("slot")?.ok_or_else(|| lacks("slot", "FIELD, such as u32le@12"))?;
    let slots = options.within("slots", 1..=MAX_SLOTS)?;
    let slots = slots.ok_or_else(|| lacks("slots", "N, the datagrams in a frame"))?;
    let size = options.size("size")?.ok_or_else(|| lacks("size", "N, the bytes in a slot"))?;
    if !(1..=MAX_SIZE).contains(&size) || slots * size > MAX_FRAME {
        let error = Error::new(format!("cannot make frames of {slots} slots of {size} bytes"));
        return Err(error.help("give `size` from 1 to 1MiB, and at most 512MiB in a frame"));
    }
    let (skip, step) = (options.size("skip")?.unwrap_or(0), key.read_step(options)?.unwrap_or(1));
    let take = options.expression("take")?;
    if let Some(take) = take
        .as_ref()
        .and_then(Expression::constant)
        .filter(|take| !(0..=size as i128).contains(take))
    {
        let error = Error::new(format!("cannot take {take} bytes into a slot of {size}"));
        return Err(error.help("give `take` from 0 to `size`, or leave it out"));
    }

    let length = Frame::length(slots, size);
    // `memory` pays for a frame joined for a later stage, and for the datagrams that wait.
    let waiting = slots * size.max(BYTES_PER_SLOT);
    let mut bounds = Bounds::read(options, DEFAULT_HOLD, length + DEFAULT_MEMORY.max(4 * waiting))?;
    let least = (length + waiting + 2 * size + (64 << 10)).next_multiple_of(1 << 10);
    if bounds.memory < least {
        let error = Error::new(format!("{} has no room for a frame", show_size(bounds.memory)));
        return Err(
            error.help(format!("give `memory` of {}k or more, or leave it out", least >> 10))
        );
    }
    bounds.memory -= length;

    let sources = Sources::read(options, bounds.hold)?;
    let order = Order::new(sources, key.wrap, Repeats::Slots, bounds.hold).read(options)?;
    let frame = Frame::new(slots, size).map_err(|_| Bounds::unavailable(length))?;
    let (next, held, stray) = (None, Mask::new(slots), Vec::new());
    let (owners, guests, misfit) = (vec![None; slots], Vec::new(), None);
    let stage = Assemble {
        key,
        slot,
        skip,
        take,
        step,
        order,
        frame,
        next,
        held,
        stray,
        owners,
        guests,
        misfit,
    };
    Holding::new(stage, bounds)
}

impl Assemble {
    /// Whether no datagram can still precede or join the earliest frame.
    fn is_ready(&mut self) -> bool {
        let next = self.order.floor.last.map(|last| last + self.step);
        if self.next != next {
            self.next = next;
            self.held.clear();
            for (source, next) in self.order.sources.all.iter().zip(next.into_iter().cycle()) {
                let items = source.lane.queue.starting_at((next, 0));
                for item in items.take_while(|item| item.last == next) {
                    self.held.insert(item.slot as usize);
                }
            }
        }
        self.held.count == self.frame.slots
            || self
                .order
                .all_have_passed(|lane, passed| lane.queue.get(0).is_some_and(|i| i.last < passed))
    }

    /// Emits all frames up to `limit`, and then those that are ready.
    fn release(&mut self, mut limit: Option<Position>, context: &mut Context<'_, '_>) {
        while (limit.is_some() || self.is_ready())
            && let Some(earliest) = self.order.earliest()
        {
            if limit.take_if(|&mut limit| limit < earliest).is_none() {
                self.release_frame(earliest, context);
            }
        }
    }

    fn release_frame(&mut self, position: Position, context: &mut Context<'_, '_>) {
        let (order, mut first_since) = (&mut self.order, u64::MAX);
        for rank in 0..order.sources.ranked.len() {
            let (index, mut last_since) = (order.sources.ranked[rank], None);
            let source = &mut order.sources.all[index];
            while source.lane.queue.front().is_some_and(|item| item.last == position)
                && let Some(item) = source.lane.pop(&order.rules, context.output.now())
            {
                let since = context.store.since(item.id);
                (first_since, last_since) = (first_since.min(since), last_since.max(Some(since)));
                match self.owners[item.slot as usize] == Some(index as u16) {
                    true => source.state.collides |= !self.frame.put(&item, context),
                    false => self.guests.push((index, item)),
                }
            }
            match last_since {
                Some(since) => order.note_out(index, since),
                None => source.state.absent += 1,
            }
        }
        for (index, item) in self.guests.drain(..) {
            self.owners[item.slot as usize].get_or_insert(index as u16);
            order.sources.all[index].state.collides |= !self.frame.put(&item, context);
        }
        let missing = self.frame.missing();
        if missing > 0 {
            context.output.count("missing_slots", missing as u64);
            context.output.count("incomplete", 1);
        }
        order.measure_lags(first_since);
        let gap = order.pass(position, Some(self.step), first_since, context.output);
        self.frame.emit(order.rules.wrap.key(position), Some(gap), context);
    }

    /// Emits a frame of one source's datagrams with the key of `first`.
    fn release_stray(&mut self, index: usize, first: Item, context: &mut Context<'_, '_>) {
        let source = &mut self.order.sources.all[index];
        let lane = &mut source.lane;
        let queues = [&lane.queue, &lane.behind].map(|queue| queue.starting_at((first.last, 0)));
        self.stray.extend(queues.into_iter().flat_map(|q| q.take_while(|i| i.last == first.last)));
        for item in &self.stray {
            lane.remove(item.id, &context.store);
        }
        source.displaced += self.stray.len() as u64;
        self.stray.push(first);
        if self.stray.len() * SPARSEST_STRAY < self.frame.slots {
            return self.stray.drain(..).for_each(|item| context.discard(item.id, "wild"));
        }
        self.stray.drain(..).for_each(|item| _ = self.frame.put(&item, context));
        context.output.count("strays", 1);
        self.frame.emit(self.order.rules.wrap.key(first.last), None, context);
    }

    fn parse(&self, data: &[u8]) -> Option<(Claim, Range<usize>)> {
        let take = self.take.as_ref().map(|take| usize::try_from(take.evaluate(data)?).ok());
        let take = take.unwrap_or(Some(self.frame.size))?;
        let end = self.skip.checked_add(take).filter(|&end| end <= data.len())?;
        let slot = u32::try_from(self.slot.evaluate(data)?).ok()?;
        let claim = Claim { slot, ..Claim::new(self.key.of(data)?, data) };
        let fits = (slot as usize) < self.frame.slots && take <= self.frame.size;
        fits.then_some((claim, self.skip..end))
    }
}

impl Holder for Assemble {
    fn take(&mut self, record: &Record<'_>, context: &mut Context<'_, '_>) {
        let Some(((claim, payload), origin)) =
            self.parse(record.data).zip(self.order.sources.origin(record))
        else {
            let Record { data, meta } = record;
            self.misfit = Some((meta.sender, data.len(), self.slot.evaluate(data)));
            return context.output.discard("malformed", 1);
        };
        if self.take.is_none() && payload.end < record.data.len() {
            context.output.count("trimmed", 1);
        }
        if let Some((_, position)) = self.order.take(origin, payload, claim, context) {
            if Some(position) == self.next {
                self.held.insert(claim.slot as usize);
            }
            self.release(None, context);
        }
    }

    fn force_out(&mut self, id: Id, midpoint: u64, context: &mut Context<'_, '_>) {
        let place = context.store.place(id);
        if Some(place.position) == self.next {
            // It may leave as a stray, so the held slots are counted afresh.
            self.next = Some(Position::MIN);
        }
        let limit = self.order.settle(id, midpoint, context).limit(|item| {
            self.release_stray(place.source(), item, context);
        });
        self.release(limit, context);
    }

    fn prefault(&mut self) {
        self.frame.prefault();
    }

    fn report(&self, report: &mut Report<'_>) {
        report.0.record_bytes = Some(Frame::length(self.frame.slots, self.frame.size));
        // A few are foreign datagrams. Most mean that the options do not fit the format.
        let malformed = report.0.dropped.get("malformed").copied().unwrap_or(0);
        if let Some((sender, length, slot)) = self.misfit
            && malformed >= 8.max(report.0.received / 2)
        {
            let (Frame { slots, size, .. }, skip) = (&self.frame, self.skip);
            let slot =
                slot.map_or("too short for `slot`".into(), |slot| format!("for slot {slot}"));
            report.0.warnings.push(Warning {
                source: sender.to_string(),
                kind: "layout".into(),
                message: format!(
                    "sends datagrams that fit no slot: one had {length} bytes, {slot}"
                ),
                help: format!("check `slot`, and skip={skip},size={size},slots={slots}"),
            });
        }
        self.order.report(report, |index, name, report| {
            report.source(name, "absent", self.order.sources.all[index].state.absent);
        });
    }
}
