//! `sort`: interleaves free-running senders by their time field.

use std::mem;

use super::hold::{
    Bounds, Claim, Context, DEFAULT_HOLD, DEFAULT_MEMORY, Holder, Holding, Id, Key, Order,
    Position, Repeats, Sources,
};
use super::{Options, Record, Report, Stage};
use crate::error::Result;

/// A source's first queued record.
#[derive(Clone, Copy, PartialEq)]
struct Head {
    /// The highest of all if there is none.
    position: Position,
    /// Whether the source is waited for, and may yet send a lower key.
    is_blocking: bool,
}

struct Sort {
    key: Key,
    order: Order,
    /// A tournament tree of the sources and their heads' positions. Node 1 is the one that goes first.
    tree: Vec<(Position, usize)>,
    heads: Vec<Head>,
    /// A source whose matches have yet to be replayed. Its head often changes twice in a row.
    stale: Option<usize>,
    /// How many of `heads` are blocking.
    blockers: usize,
    /// The order's generation when the tree was built.
    generation: u64,
    /// The earliest arrival among the records that have gone out with the latest key.
    earliest: u64,
    emitted: usize,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let (key, bounds) = (Key::read(options)?, Bounds::read(options, DEFAULT_HOLD, DEFAULT_MEMORY)?);
    let sources = Sources::read(options, bounds.hold)?;
    let order = Order::new(sources, key.wrap, Repeats::Kept, bounds.hold).read(options)?;
    let (tree, heads, stale, blockers, generation, earliest, emitted) = Default::default();
    Holding::new(
        Sort { key, order, tree, heads, stale, blockers, generation, earliest, emitted },
        bounds,
    )
}

impl Sort {
    #[inline(always)]
    fn head(order: &Order, index: usize) -> Head {
        let lane = &order.sources.all[index].lane;
        Head {
            position: lane.queue.front().map_or(Position::MAX, |item| item.last),
            is_blocking: !lane.has_passed_head(order.jump) && order.is_awaited(index),
        }
    }

    /// Notes that a source's first record may have changed.
    #[inline(always)]
    fn update(&mut self, index: usize) {
        if (self.heads.len(), self.generation)
            != (self.order.sources.all.len(), self.order.generation)
        {
            return self.rebuild();
        }
        if self.stale.is_some_and(|stale| stale != index) {
            self.replay();
        }
        let new = Self::head(&self.order, index);
        let old = mem::replace(&mut self.heads[index], new);
        self.blockers = self.blockers + usize::from(new.is_blocking) - usize::from(old.is_blocking);
        self.stale = self.stale.or((new.position != old.position).then_some(index));
    }

    /// Brings the tree up to date, and returns its winner.
    #[inline(always)]
    fn replay(&mut self) -> (Position, usize) {
        let Some(index) = self.stale.take() else { return self.tree[1] };
        let (mut node, mut winner) =
            (self.heads.len() + index, (self.heads[index].position, index));
        while node > 1 {
            self.tree[node] = winner;
            (winner, node) = (self.play(winner, self.tree[node ^ 1]), node / 2);
        }
        self.tree[1] = winner;
        winner
    }

    #[cold]
    fn rebuild(&mut self) {
        let count = self.order.sources.all.len();
        self.heads.clear();
        self.heads.extend((0..count).map(|index| Self::head(&self.order, index)));
        self.blockers = self.heads.iter().filter(|head| head.is_blocking).count();
        self.tree.resize(count, (Position::MAX, 0));
        self.tree.extend(self.heads.iter().map(|head| head.position).zip(0..));
        for node in (1..count).rev() {
            self.tree[node] = self.play(self.tree[2 * node], self.tree[2 * node + 1]);
        }
        (self.generation, self.stale) = (self.order.generation, None);
    }

    #[inline(always)]
    fn play(&self, ours: (Position, usize), theirs: (Position, usize)) -> (Position, usize) {
        let origin = |at: usize| &self.order.sources.all[at].origin;
        let wins = ours.0 < theirs.0 || ours.0 == theirs.0 && origin(ours.1) <= origin(theirs.1);
        if wins { ours } else { theirs }
    }

    /// Emits the records that no source can still precede, and all up to `limit`.
    #[inline(always)]
    fn release(&mut self, limit: Option<Position>, context: &mut Context<'_, '_>) {
        while let is_safe = (self.blockers == 0 && self.order.is_ordered)
            && (is_safe || limit.is_some())
            && let (position, index) = self.replay()
            && (Some(position) <= limit || is_safe && self.order.knows_all_sources())
            && let Some(item) = self.order.sources.all[index].lane.queue.pop_front()
        {
            let (order, since) = (&mut self.order, context.store.since(item.id));
            let is_same_key = order.floor.last == Some(position);
            self.earliest = if is_same_key { self.earliest.min(since) } else { since };
            order.note_out(index, since);
            // Measuring visits every source, so among many it takes only a sample of the records.
            self.emitted += 1;
            if self.emitted > order.sources.all.len() / 8 {
                self.emitted = 0;
                order.measure_lags(self.earliest);
            }
            let gap = order.pass(position, None, since, context.output);
            // Another record may have the same key.
            order.floor.next = position;
            context.emit(item.id).starts_run = gap.is_restart;
            self.update(index);
        }
    }
}

impl Holder for Sort {
    #[inline(always)]
    fn take(&mut self, record: &Record<'_>, context: &mut Context<'_, '_>) {
        let Some((key, origin)) = self.key.of(record.data).zip(self.order.sources.origin(record))
        else {
            return context.output.discard("malformed", 1);
        };
        let claim = Claim { key, ..Claim::default() };
        if let Some((index, _)) = self.order.take(origin, 0..record.data.len(), claim, context) {
            self.update(index);
            self.release(None, context);
        }
    }

    fn force_out(&mut self, id: Id, midpoint: u64, context: &mut Context<'_, '_>) {
        let index = context.store.place(id).source();
        let limit = self.order.settle(id, midpoint, context).limit(|_| context.emit_stray(id));
        self.update(index);
        self.release(limit, context);
    }

    fn sees_gaps(&self) -> bool {
        false
    }

    fn report(&self, report: &mut Report<'_>) {
        self.order.report(report, |_, _, _| {});
    }
}
