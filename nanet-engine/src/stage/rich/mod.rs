//! `na62-rich`: four boards' MGP packets in, M2EGP events out.
//!
//! Whole packets are put in order, and a part's `tag` is the offset of its next fragment. The work
//! for each event is in [`builder`].

mod board;
mod builder;

use std::array;
use std::time::Duration;

use na62::{BOARDS, mgp};

use self::board::Board;
use self::builder::Builder;
use super::order::{
    ANY_PARTS, By, Claim, Context, Due, Group, Id, Keyed, Needs, Ordered, Origin, Part, Position,
    Rules, Source, Sources, Wrap,
};
use super::{Options, Output, Record, Stage};
use crate::error::Result;

const HOLD: Duration = Duration::from_millis(20);
/// About so many packets are unpacked at a time.
const PACKETS: usize = 64;

struct Rich {
    window: Position,
    hold: u64,
    boards: [Board; BOARDS],
    builder: Builder,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let window: u32 = options.get("window")?.unwrap_or(0);
    let mut rules = Rules::read_fixed(options, Wrap::new(1 << 32), HOLD)?;
    (rules.is_ordered, rules.parts, rules.reach) = (true, ANY_PARTS, window.into());
    rules.has_rare_keys = true;
    rules.ignore_jump(options);
    let mut sources = Sources::new(By::Board(|board| format!("board {board}")), BOARDS);
    for stream in 0..BOARDS as u64 {
        sources.add(Origin { stream, ..Origin::default() }, false, 0);
    }
    sources.stated = Some(BOARDS);
    let (boards, builder) = (array::from_fn(|_| Board::new()), Builder::new(window));
    let rich = Rich { window: window.into(), hold: rules.patience, boards, builder };
    Ordered::new(rich, rules, sources, Needs::default(), options)
}

impl Rich {
    /// Adds the packets of the next events, and sorts them by board. Returns the last tick at which
    /// one of those events may begin.
    fn pull(&self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) -> Position {
        let (mut limit, position) = (due.horizon, due.position);
        let before = |tick: Position| position.max(tick - self.window - 1);
        while let Some(next) = due.next(&cx.store).filter(|&next| next <= limit + self.window) {
            if due.parts.len() >= PACKETS && next > position + self.window {
                limit = before(next);
            } else {
                due.pull(&mut cx.store);
            }
        }
        let store = &cx.store;
        due.parts.sort_unstable_by_key(|&id| {
            (store[id].source(), store[id].position, store[id].span, store[id].since)
        });
        // A packet with a wild last tick must not hide its board's next one.
        for pair in due.parts.windows(2) {
            let [one, next] = [&store[pair[0]], &store[pair[1]]];
            if one.source() == next.source() && next.position < one.last() {
                limit = limit.min(before(next.position));
            }
        }
        limit
    }

    /// Counts events that waited in vain, against the boards that were silent for a hold by `since`.
    #[cold]
    fn count_absences(&mut self, since: u64, due: &mut Due<'_>, output: &mut Output<'_>) {
        let mut is_incomplete = false;
        for (board, source) in self.boards.iter_mut().zip(&mut due.sources.all) {
            board.expire_gaps(since);
            if board.last_seen.is_none_or(|at| since.saturating_sub(at) > self.hold)
                || source.is_astray()
            {
                (source.absent, is_incomplete) = (source.absent + due.records as u64, true);
            }
        }
        if is_incomplete {
            output.count("incomplete", due.records as u64);
        }
    }
}

impl Keyed for Rich {
    const GROUP: Group = Group::Event;
    const HAS_SPANS: bool = true;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, output: &mut Output<'_>) -> Option<Claim> {
        let Ok(packet) = mgp::Packet::parse(record.data) else {
            output.discard("malformed", 1);
            return None;
        };
        let (board, ticks) = (&mut self.boards[usize::from(packet.board())], packet.ticks());
        let is_overtaken =
            board.receive(packet.counter(), ticks.map(|(_, last)| last), output.now());
        if let Some(time) = output.now().checked_sub(self.hold) {
            board.expire_gaps(time);
        }
        let (first, last) = ticks.unwrap_or_default();
        Some(Claim {
            span: last.wrapping_sub(first),
            tag: mgp::HEADER as u32,
            board: Some(packet.board().into()),
            is_overtaken,
            progress: board.progress(),
            is_empty: ticks.is_none(),
            ..Claim::new(first.into(), 0..record.data.len())
        })
    }

    /// A board need not be in an event, so only its progress shows that one is complete.
    fn lacks<'s>(&mut self, _: impl Iterator<Item = &'s Part>, _: &Sources) -> u32 {
        u32::MAX
    }

    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        if due.gap.is_none() {
            let alone = |&id: &Id| self.builder.build(&[id], cx.store[id].last(), None, cx).0;
            due.records = due.parts.iter().map(alone).sum();
            return;
        }
        let (since, limit) = (cx.store[due.parts[0]].since, self.pull(due, cx));
        (due.records, due.last) = self.builder.build(due.parts, limit, due.gap, cx);
        if due.is_overdue || due.sources.all.iter().any(|source| !source.is_awaited()) {
            self.count_absences(since, due, cx.output);
        }
    }

    fn trim(&mut self, id: Id, floor: Position, cx: &mut Context<'_, '_>) -> bool {
        let (data, part) = (cx.store.data(id), &mut cx.store[id]);
        while part.position <= floor {
            cx.output.discard("late_fragments", 1);
            let late =
                mgp::Fragment::parse(&data[part.tag as usize..]).expect("packets are checked");
            part.tag += late.length() as u32;
            let Ok(next) = mgp::Fragment::parse(&data[part.tag as usize..]) else { return false };
            let step = next.time().coarse.wrapping_sub(late.time().coarse);
            (part.position, part.span) = (part.position + Position::from(step), part.span - step);
        }
        true
    }

    fn finish(&mut self, output: &mut Output<'_>) {
        self.builder.outbox.send(output);
    }

    fn missing_from(&self, source: &Source) -> Option<u64> {
        Some(self.boards[source.origin.stream as usize].missing)
    }
}
