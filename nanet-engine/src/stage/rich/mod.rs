//! `na62-rich`: four boards' MGP packets in, M2EGP events out.
//!
//! Whole packets are put in order. The work for each event is in [`builder`].

mod board;
mod builder;

use std::time::Duration;

use na62::{BOARDS, mgp};

use self::board::Board;
use self::builder::Builder;
use super::hold::{
    Bounds, By, Claim, Context, DEFAULT_MEMORY, Holder, Holding, Id, Order, Origin, Position,
    Repeats, Sources, Wrap,
};
use super::{Options, Output, Record, Report, Stage};
use crate::error::Result;

const DEFAULT_HOLD: Duration = Duration::from_millis(20);

struct Rich {
    window: Position,
    order: Order,
    boards: [Board; BOARDS],
    builder: Builder,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let window: u32 = options.get("window")?.unwrap_or(0);
    let bounds @ Bounds { hold, .. } = Bounds::read(options, DEFAULT_HOLD, DEFAULT_MEMORY)?;
    let mut sources = Sources::new(By::MgpHeader, hold);
    for stream in 0..BOARDS as u64 {
        sources.add(Origin { stream, ..Origin::default() }, 0);
    }
    let mut order = Order::new(sources, Wrap::new(1 << 32), Repeats::Shared, hold);
    order.jump = options.get::<u32>("jump")?.map_or(order.jump, i128::from);
    let (boards, builder) = (std::array::from_fn(|_| Board::new()), Builder::new(window));
    Holding::new(Rich { window: window.into(), order, boards, builder }, bounds)
}

impl Rich {
    /// The tick before which all of a board's fragments have arrived.
    fn complete_until(&self, board: usize) -> Option<Position> {
        let (lane, board) = (&self.order.sources.all[board].lane, &self.boards[board]);
        let last = match board.has_gap() {
            true => lane.queue.iter().take_while(|i| !board.is_after_gap(i.tag, i.id)).last(),
            false => lane.queue.back(),
        };
        last.map(|item| item.last.min(lane.passed(self.order.jump)))
    }

    /// Emits the events that every board has gone past.
    fn release_complete(&mut self, context: &mut Context<'_, '_>) {
        if self.order.all(|lane| !lane.queue.is_empty())
            && let Some(until) = (0..BOARDS).try_fold(Position::MAX, |until, board| {
                Some(until.min(self.complete_until(board)?))
            })
        {
            self.builder.build(&mut self.order, until - self.window - 1, context);
        }
    }

    /// Emits the events up to `limit`, without the boards that were silent for a hold by `since`.
    fn release_overdue(&mut self, limit: Position, since: u64, context: &mut Context<'_, '_>) {
        let events = self.builder.build(&mut self.order, limit, context);
        let (hold, mut is_incomplete) = (self.order.rules.hold, false);
        for (board, source) in self.boards.iter().zip(&mut self.order.sources.all) {
            let is_silent = board.last_seen.is_none_or(|at| since.saturating_sub(at) > hold);
            if is_silent || source.state.is_out_of_step {
                (source.state.absent, is_incomplete) = (source.state.absent + events, true);
            }
        }
        if is_incomplete {
            context.output.count("incomplete", events);
        }
    }
}

impl Holder for Rich {
    fn take(&mut self, record: &Record<'_>, context: &mut Context<'_, '_>) {
        let (data, now) = (record.data, context.output.now());
        // Hashed before it is parsed: parsing hops between headers, and the hash warms the cache.
        let claim = Claim::new(0, data);
        let Ok(packet) = mgp::Packet::parse(data) else {
            return context.output.discard("malformed", 1);
        };
        let id = context.store.put(0..data.len());
        let (index, tag, ticks) = (usize::from(packet.board()), packet.counter(), packet.ticks());
        let board = &mut self.boards[index];
        board.receive(tag, ticks.map(|_| id), now);
        if let Some(time) = now.checked_sub(self.order.rules.hold) {
            board.expire_gaps(time);
        }
        if let Some((first, last)) = ticks {
            // Of two packets that end on one tick, the one that begins first goes first.
            let (span, sequence) = (last.wrapping_sub(first), Some(board.sequence));
            let claim = Claim { span, slot: !span, sequence, tag, key: last.into(), ..claim };
            self.order.offer(index, id, &claim, context);
        } else {
            self.order.sources.all[index].count(&record.meta, false);
            context.store.free(id);
        }
        self.release_complete(context);
    }

    fn force_out(&mut self, id: Id, midpoint: u64, context: &mut Context<'_, '_>) {
        let (board, since) = (context.store.place(id).source(), context.store.since(id));
        self.boards.iter_mut().for_each(|board| board.expire_gaps(since));
        let verdict = self.order.settle(id, midpoint, context);
        if let Some(limit) = verdict.limit(|item| self.builder.build_stray(board, item, context)) {
            self.release_overdue(limit, since, context);
        }
        self.release_complete(context);
    }

    fn finish(&mut self, output: &mut Output<'_>) {
        self.builder.outbox.send(output);
    }

    fn report(&self, report: &mut Report<'_>) {
        self.order.report(report, |board, name, report| {
            report.source(name, "missing", self.boards[board].missing);
            report.source(name, "absent", self.order.sources.all[board].state.absent);
        });
    }
}
