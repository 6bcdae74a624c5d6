//! `assemble`: puts each datagram's payload in its place in a frame, by slot or by byte offset.

mod columns;
mod draft;
mod offset_frame;
mod offsets;
mod payload;
mod slot_frame;
mod slots;

use std::mem;
use std::ops::Range;

use clop_abi::frame;

use self::columns::{Columns, LEADER};
use self::draft::{Draft, Outlet};
use self::offsets::Offsets;
use self::slots::Slots;
use super::order::{
    Claim, Context, Due, GRACE, Gap, Group, Id, Keyed, MAX_SOURCES, Needs, Ordered, Part, Rules,
    Sources, Wrap, digest,
};
use super::outline::Outline;
use super::{Options, Output, Record, Report, Sender, Stage};
use crate::error::{Error, Result};
use crate::record::Pieces;

const MAX_FRAME: usize = 512 << 20;
/// A stray frame goes out if this share of it came. Else one bad key would cost a whole frame.
const SPARSEST_STRAY: usize = 8;

/// How datagrams make up a frame.
trait Layout: Send + 'static {
    /// The counter for what did not come.
    const MISSING: &'static str;
    /// What a datagram's place is called, and the options that must agree with its format.
    const PLACE: &'static str;
    const OPTIONS: &'static str;

    fn wrap(&self) -> Wrap;
    fn needs(&self) -> Needs;
    /// The length of the longest record.
    fn record_bytes(&self) -> usize;
    fn outline(&self) -> Outline;

    /// See [`Keyed::claim`].
    fn claim(&self, data: &Pieces<'_>, from: usize) -> Result<Fit, Misfit>;
    /// Claims a leader, which is held whole.
    fn claim_leader(&self, data: &[u8]) -> Option<Claim>;
    /// Whether a part is a whole datagram, from which the columns can be read.
    fn has_header(&self, part: &Part) -> bool;
    /// Where a part's payload lies in its frame, if it has one.
    fn place(&self, part: &Part) -> Option<Range<usize>>;
    /// See [`Keyed::lacks`]. This leaves the leader out of account.
    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>) -> u32;
    /// How many slots or bytes these parts have, and how many their frame has.
    fn fill<'s>(&self, parts: impl Iterator<Item = &'s Part>) -> (usize, usize);
    /// Emits a frame. Returns how many slots or bytes it lacks.
    fn emit<'a: 'd, 'd>(
        &mut self,
        columns: frame::Columns<'_>,
        outlet: Outlet<'d>,
        due: &mut Due<'_>,
        cx: &mut Context<'a, '_>,
    ) -> usize;

    fn prefault(&mut self);
    /// The slot or offset that a datagram names.
    fn place_of(&self, data: &[u8]) -> Option<i128>;
}

/// A datagram's place in a frame.
struct Fit {
    claim: Claim,
    is_trimmed: bool,
    /// Its bytes that are the payload, and those of the frame that no other payload should have.
    payload: Range<usize>,
    room: Range<usize>,
    /// The frame's length, or zero if not every datagram tells.
    length: usize,
}

/// Why a datagram has no place in a frame.
enum Misfit {
    Malformed,
    /// Its frame would have this length, which is beyond `max`.
    TooLarge(i128),
    /// It adds nothing to a byte stream.
    Empty,
}

struct Assemble<L> {
    layout: L,
    columns: Columns,
    draft: Draft,
    /// The gap that an overwritten frame has left for the next one to report.
    unreported: Gap,
    /// The frames that have gone out in order, and the incomplete ones that had a single datagram.
    frames: u64,
    lone: u64,
    /// The sender, length and place of the latest malformed datagram.
    malformed: Option<(Sender, usize, Option<i128>)>,
    /// The greatest length beyond `max`, and who sent it.
    too_large: Option<(i128, Sender)>,
}

pub fn new(options: &mut Options) -> Result<Box<dyn Stage>> {
    let columns = Columns::read(options)?;
    let given = |keys: &[&'static str]| keys.iter().copied().find(|key| options.has(key));
    match (given(&["slot", "slots", "size"]), given(&["at", "bytes", "last", "max"])) {
        (Some(by_slot), Some(by_offset)) => Err(Error::new(format!(
            "`{by_slot}` is given beside `{by_offset}`"
        ))
        .help("keep one layout: `slot`, `slots` and `size`, or `at` with `bytes` or `last`")),
        (None, Some(_)) => ordered(Offsets::read(options, &columns)?, columns, options),
        _ => ordered(Slots::read(options, &columns)?, columns, options),
    }
}

fn ordered(layout: impl Layout, columns: Columns, options: &mut Options) -> Result<Box<dyn Stage>> {
    let mut rules = Rules::read(options, layout.wrap(), GRACE)?;
    let mut sources = Sources::read(options, MAX_SOURCES)?;
    rules.is_each = options.choice("each", [("frame", false), ("source", true)])?;
    rules.read_step(options, 1)?;
    rules.read_sources(options, &mut sources)?;
    let needs = layout.needs();
    options.output = layout.outline();
    options.output.format.columns = columns.names();
    let draft = Draft::new(layout.record_bytes())?;
    let stage = Assemble {
        layout,
        columns,
        draft,
        unreported: Gap::default(),
        frames: 0,
        lone: 0,
        malformed: None,
        too_large: None,
    };
    Ok(Box::new(Ordered::new(stage, rules, sources, needs, options)?))
}

impl<L: Layout> Assemble<L> {
    /// The datagram that gives a frame's columns: its leader, or else its first that came.
    fn header(&self, due: &Due<'_>, cx: &Context<'_, '_>) -> Option<Id> {
        let slot = |id: &Id| cx.store[*id].slot;
        let mut parts = due.parts.iter().copied();
        match self.columns.has_leader() {
            true => parts.find(|id| slot(id) == LEADER),
            false if self.columns.count() == 0 => None,
            false => parts.filter(|&id| self.layout.has_header(&cx.store[id])).min_by_key(slot),
        }
    }

    /// Lets `read` have all of a part's datagram, though its payload may have gone ahead.
    fn with_datagram<T>(
        (layout, draft): (&L, &mut Draft),
        id: Id,
        cx: &mut Context,
        read: impl FnOnce(Pieces<'_>) -> T,
    ) -> T {
        let place = layout.place(&cx.store[id]).filter(|_| cx.store[id].is_ahead);
        let (held, rest) =
            (cx.store.data(id), place.map_or(&[][..], |own| draft.read(own, cx.output)));
        read(Pieces::new(held, &[rest], held.len() + rest.len()).expect("both are there"))
    }

    /// Readies the draft for a frame to go out. False if an application has changed its payloads.
    fn prepare(&mut self, due: &Due<'_>, cx: &mut Context<'_, '_>) -> bool {
        let Self { layout, draft, .. } = self;
        let (mut ahead, mut collides) = (0, false);
        for part in due.parts.iter().map(|&id| &cx.store[id]).take_while(|_| cx.store.ahead() > 0) {
            ahead += usize::from(part.is_ahead);
            collides |= !part.is_ahead && layout.place(part).is_some_and(|own| draft.overlaps(own));
        }
        draft.prepare(ahead, collides, cx);
        !draft.is_in_doubt()
            || due.parts.iter().all(|&id| {
                let Part { is_ahead, hash, .. } = cx.store[id];
                !is_ahead
                    || Self::with_datagram((layout, draft), id, cx, |own| digest(&own, &[])) == hash
            })
    }

    #[cold]
    fn count(
        &mut self,
        misfit: Misfit,
        Record { data, meta }: &Record<'_>,
        output: &mut Output<'_>,
    ) {
        match misfit {
            Misfit::Malformed => {
                self.malformed = Some((meta.sender, data.len(), self.layout.place_of(data)));
                output.discard("malformed", 1);
            }
            Misfit::TooLarge(length) => {
                self.too_large = self.too_large.max(Some((length, meta.sender)));
                output.discard("too_large", 1);
            }
            Misfit::Empty => output.count("empty", 1),
        }
    }
}

impl<L: Layout> Keyed for Assemble<L> {
    const GROUP: Group = Group::Frame;

    #[inline(always)]
    fn claim(
        &mut self,
        record: &Record<'_>,
        from: usize,
        output: &mut Output<'_>,
    ) -> Option<Claim> {
        let data = &record.data.into();
        let claim = match self.columns.is_leader(data) {
            Some(false) => self.layout.claim(data, from).map(|fit| {
                if fit.is_trimmed {
                    output.count("trimmed", 1);
                }
                fit.claim
            }),
            Some(true) => self.layout.claim_leader(record.data).ok_or(Misfit::Malformed),
            None => Err(Misfit::Malformed),
        };
        claim.map_err(|misfit| self.count(misfit, record, output)).ok()
    }

    /// Only a header stays in the store, so a payload must end its datagram.
    #[inline(always)]
    fn send_ahead(
        &mut self,
        data: &Pieces<'_>,
        earliest: i128,
        cx: &mut Context<'_, '_>,
    ) -> Option<Claim> {
        if self.layout.record_bytes() < draft::SMALLEST || self.columns.is_leader(data)? {
            return None;
        }
        let Fit { claim, payload, room, length, .. } = self.layout.claim(data, 0).ok()?;
        let bytes = data.after(payload.start).filter(|rest| rest.length() == payload.len())?;
        let is_wanted = claim.key == earliest && length >= draft::SMALLEST && !payload.is_empty();
        (is_wanted && self.draft.admit(claim.key, length, room.clone(), cx)).then(|| {
            self.draft.write(room.start, bytes, cx.output);
            Claim { bytes: 0..payload.start, is_ahead: true, ..claim }
        })
    }

    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, _: &Sources) -> u32 {
        let mut lacks_leader = self.columns.has_leader();
        let lacks = self.layout.lacks(parts.inspect(|part| lacks_leader &= part.slot != LEADER));
        lacks.saturating_add(lacks_leader.into())
    }

    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        if due.gap.is_none()
            && let (came, whole) = self.layout.fill(due.parts.iter().map(|&id| &cx.store[id]))
            && came * SPARSEST_STRAY < whole
        {
            due.records = 0;
            return cx.output.discard("wild", due.parts.len() as u64);
        }
        if !self.prepare(due, cx) {
            self.unreported = due.gap.map_or(self.unreported, |gap| {
                gap.after(self.unreported).after(Gap { missing: 1, is_restart: false })
            });
            due.records = 0;
            return cx.output.discard("overwritten", due.parts.len() as u64);
        }
        due.gap = due.gap.map(|gap| gap.after(mem::take(&mut self.unreported)));
        let header = self.header(due, cx);
        let lacks_leader = self.columns.has_leader() && header.is_none();
        let columns = match header {
            Some(id) => Self::with_datagram((&self.layout, &mut self.draft), id, cx, |header| {
                self.columns.evaluate(Some(header))
            }),
            None => self.columns.evaluate(None),
        };
        let missing = self.layout.emit(columns, self.draft.outlet(), due, cx);
        if (missing > 0 || lacks_leader) && due.gap.is_some() {
            cx.output.count(L::MISSING, missing as u64);
            if lacks_leader {
                cx.output.count("missing_parts", 1);
            }
            cx.output.count("incomplete", 1);
            self.lone += u64::from(due.parts.len() == 1);
        }
        self.frames += u64::from(due.gap.is_some());
    }

    fn prefault(&mut self) {
        self.layout.prefault();
        self.draft.prefault();
    }

    fn report(&self, report: &mut Report<'_>) {
        report.0.record_bytes = Some(self.layout.record_bytes());
        // A few are foreign datagrams. Most mean that the options do not fit the format.
        let malformed = report.0.dropped.get("malformed").copied().unwrap_or(0);
        if let Some((sender, length, place)) = self.malformed
            && malformed >= 8.max(report.0.received / 2)
        {
            let place = place.map_or(format!("too short for its {}", L::PLACE), |place| {
                format!("for {} {place}", L::PLACE)
            });
            let message =
                format!("sends datagrams that fit no frame: one had {length} bytes, {place}");
            let help = format!("check {}", L::OPTIONS);
            report.warn(&sender.to_string(), "layout", &message, &help);
        }
        if let Some((length, sender)) = self.too_large {
            let message = format!("sends a frame of {length} bytes, which is beyond `max`");
            let help = match length <= MAX_FRAME as i128 {
                true => format!("give max={length} or more, if that length is right"),
                false => "check `at` and `bytes`, or put a `filter` first".into(),
            };
            report.warn(&sender.to_string(), "max", &message, &help);
        }
        if self.lone >= 8.max(self.frames / 4 * 3) {
            let help = "check `key`: it may count datagrams, and not frames";
            report.warn("the layout", "lone_slots", "gives nearly every frame a single slot", help);
        }
    }
}
