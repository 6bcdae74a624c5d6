//! `assemble`: puts each datagram's payload in its slot of a frame, which is a dense array.

mod frame;

use self::frame::{Frame, Mask};
use super::order::{
    Claim, Context, Due, GRACE, Group, Id, Key, Keyed, MAX_SOURCES, Needs, Ordered, Part, Rules,
    Sources,
};
use super::{Options, Output, Record, Report, Sender, Stage};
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
    frame: Frame,
    /// Room to count the slots of a frame that is held.
    held: Mask,
    /// The source that first filled each slot. It keeps the slot if another sends it too.
    owners: Vec<Option<u16>>,
    /// Datagrams of the frame that is going out, whose sources do not own their slots.
    guests: Vec<Id>,
    /// The frames that have gone out in order, and those of them that had a single slot.
    frames: u64,
    lone: u64,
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
    let skip = options.size("skip")?.unwrap_or(0);
    let take = options.expression("take")?;
    if let Some(take) = take
        .as_ref()
        .and_then(Expression::constant)
        .filter(|take| !(0..=size as i128).contains(take))
    {
        let error = Error::new(format!("cannot take {take} bytes into a slot of {size}"));
        return Err(error.help("give `take` from 0 to `size`, or leave it out"));
    }

    let mut rules = Rules::read(options, key.wrap, GRACE)?;
    let mut sources = Sources::read(options, MAX_SOURCES)?;
    rules.is_each = options.choice("each", [("frame", false), ("source", true)])?;
    rules.read_step(options, 1)?;
    rules.read_sources(options, &mut sources)?;

    // A later stage gets the frame in one piece.
    let own = Frame::length(slots, size);
    let frame = Frame::new(slots, size).map_err(|_| {
        Error::new(format!("cannot get {} for a frame", show_size(own))).help("raise `ulimit -v`")
    })?;
    let (held, guests) = (Mask::new(slots), Vec::with_capacity(slots));
    let owners = vec![None; slots];
    let stage = Assemble {
        key,
        slot,
        skip,
        take,
        frame,
        held,
        owners,
        guests,
        frames: 0,
        lone: 0,
        misfit: None,
    };
    let needs = Needs { bytes: (slots + 2) * size, parts: slots, own };
    Ordered::new(stage, rules, sources, needs, options)
}

impl Assemble {
    #[inline(always)]
    fn parse(&self, data: &[u8]) -> Option<Claim> {
        let take = self.take.as_ref().map(|take| usize::try_from(take.evaluate(data)?).ok());
        let take = take.unwrap_or(Some(self.frame.size))?;
        let end = self.skip.checked_add(take).filter(|&end| end <= data.len())?;
        let slot = u32::try_from(self.slot.evaluate(data)?).ok()?;
        let fits = (slot as usize) < self.frame.slots && take <= self.frame.size;
        fits.then_some(Claim { slot, ..Claim::new(self.key.of(data)?, self.skip..end) })
    }
}

impl Keyed for Assemble {
    const GROUP: Group = Group::Frame;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, output: &mut Output<'_>) -> Option<Claim> {
        let Some(claim) = self.parse(record.data) else {
            let Record { data, meta } = record;
            self.misfit = Some((meta.sender, data.len(), self.slot.evaluate(data)));
            output.discard("malformed", 1);
            return None;
        };
        if self.take.is_none() && claim.bytes.end < record.data.len() {
            output.count("trimmed", 1);
        }
        Some(claim)
    }

    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, _: &Sources) -> u32 {
        self.held.clear();
        parts.for_each(|part| self.held.insert(part.slot as usize));
        (self.frame.slots - self.held.count) as u32
    }

    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        if due.gap.is_none() && due.parts.len() * SPARSEST_STRAY < self.frame.slots {
            due.records = 0;
            return cx.output.discard("wild", due.parts.len() as u64);
        }
        let all = &mut due.sources.all;
        let first = due.parts.iter().copied().reduce(|first, id| {
            let [ours, theirs] = [&cx.store[first], &cx.store[id]];
            let is_earlier = match ours.source() == theirs.source() {
                true => theirs.slot < ours.slot,
                false => all[theirs.source()].origin < all[ours.source()].origin,
            };
            if is_earlier { id } else { first }
        });
        self.frame.meta = *cx.store.meta(first.expect("a key has a part"));

        for &id in due.parts.iter() {
            let (source, slot) = (cx.store[id].source(), cx.store[id].slot as usize);
            if due.gap.is_none() {
                self.frame.put(id, cx);
            } else if self.owners[slot] == Some(source as u16) {
                all[source].collides |= !self.frame.put(id, cx);
            } else {
                self.guests.push(id);
            }
        }
        for id in self.guests.drain(..) {
            let source = cx.store[id].source();
            self.owners[cx.store[id].slot as usize].get_or_insert(source as u16);
            all[source].collides |= !self.frame.put(id, cx);
        }
        let missing = self.frame.missing();
        if missing > 0 && due.gap.is_some() {
            cx.output.count("missing_slots", missing as u64);
            cx.output.count("incomplete", 1);
            self.lone += u64::from(missing + 1 == self.frame.slots);
        }
        self.frames += u64::from(due.gap.is_some());
        self.frame.emit(self.key.wrap.key(due.position), due.gap, cx);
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
            let message =
                format!("sends datagrams that fit no slot: one had {length} bytes, {slot}");
            let help = format!("check `slot`, and skip={skip},size={size},slots={slots}");
            report.warn(&sender.to_string(), "layout", &message, &help);
        }
        if self.lone >= 8.max(self.frames / 4 * 3) {
            let help = "check `key`: it may count datagrams, and not frames";
            report.warn("the layout", "lone_slots", "gives nearly every frame a single slot", help);
        }
    }
}
