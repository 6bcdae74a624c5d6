//! `reorder`: puts each source's datagrams in sequence.

use std::time::Duration;

use super::hold::{
    Bounds, Claim, Context, DEFAULT_MEMORY, Floor, Gap, Holder, Holding, Id, Item, Key, Position,
    Repeats, Rules, Source, Sources, run_of,
};
use super::{Options, Output, Record, Report, Stage};
use crate::error::Result;

const DEFAULT_HOLD: Duration = Duration::from_millis(100);
const MAX_WINDOW: i128 = 1 << 16;
/// The tag of a record whose number had been given up as missing. It is late, unless the source
/// turns out to have restarted.
const FILLS_GAP: u8 = 1;

#[derive(Default)]
struct Flow {
    floor: Floor,
    missing: u64,
    gaps: u64,
}

struct Reorder {
    key: Key,
    window: usize,
    rules: Rules,
    sources: Sources<Flow>,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let key = Key::read(options)?;
    // Under half the range, with room to spare for telling a restart from disorder.
    let widest = (key.wrap.range / 4).min(MAX_WINDOW) as usize;
    let window = options.within("window", 1..=widest)?.unwrap_or(widest.min(64));
    let bounds @ Bounds { hold, .. } = Bounds::read(options, DEFAULT_HOLD, DEFAULT_MEMORY)?;
    let rules = Rules { wrap: key.wrap, hold, repeats: Repeats::Counter, history: 0 };
    Holding::new(Reorder { key, window, rules, sources: Sources::read(options, hold)? }, bounds)
}

impl Flow {
    #[inline(always)]
    fn pass(&mut self, position: Position, rules: &Rules, out: &mut Output<'_>) -> Option<Gap> {
        let gap = self.floor.pass(position, Some(1), rules.wrap, out);
        self.missing = self.missing.saturating_add(gap.missing);
        self.gaps += u64::from(gap.missing > 0);
        Some(gap)
    }
}

impl Reorder {
    /// Emits the records that are next in sequence, that overflow the window, or up to `limit`.
    #[inline]
    fn release(&mut self, index: usize, limit: Option<Position>, context: &mut Context<'_, '_>) {
        let Source { lane, state: flow, displaced, .. } = &mut self.sources.all[index];
        while let Some(&Item { id, last, tag: FILLS_GAP, .. }) = lane.queue.back()
            && run_of(last) > run_of(lane.track.latest)
        {
            lane.remove(id, &context.store);
            context.discard(id, "late");
            *displaced += 1;
        }
        while let Some(&Item { id, last, .. }) = lane.queue.front()
            && (last == flow.floor.next || lane.queue.len() > self.window || Some(last) <= limit)
        {
            lane.pop(&self.rules, context.output.now());
            Gap::mark(flow.pass(last, &self.rules, context.output), context.emit(id));
        }
    }
}

impl Holder for Reorder {
    #[inline(always)]
    fn take<'a>(&mut self, record: &Record<'a>, context: &mut Context<'a, '_>) {
        let Some((key, origin)) = self.key.of(record.data).zip(self.sources.origin(record)) else {
            return context.output.discard("malformed", 1);
        };
        let Some(index) = self.sources.find(origin, context.output) else { return };
        self.rules.history = self.sources.history();
        let (source, rules, now) =
            (&mut self.sources.all[index], &self.rules, context.output.now());
        source.count(&record.meta, rules.wrap.distance(source.lane.track.latest, key) == 0);

        let (lane, flow, mut claim) =
            (&mut source.lane, &mut source.state, Claim::new(key, record.data));
        let floor = flow.floor.next;
        let placed = lane.advance(&claim, floor, rules, now).map(Ok).unwrap_or_else(|| {
            // Until the first record goes out there is no floor, but disorder has its limits.
            let start = || lane.previous.unwrap_or(lane.track).first - MAX_WINDOW;
            let lowest = flow.floor.last.map_or_else(start, |_| floor);
            lane.place(&claim, (lane.track.count == 0).then_some(key), lowest, rules, now)
        });
        let position = match placed {
            Ok(position) => position,
            Err(reason) => return context.output.discard(reason, 1),
        };
        if position == floor && lane.queue.front().is_none_or(|head| head.last > position) {
            lane.remember((position, 0), claim.hash, rules, now);
            Gap::mark(flow.pass(position, rules, context.output), context.pass_on(record));
        } else {
            if let Some(old) = lane.previous.filter(|_| run_of(position) > run_of(floor))
                && let in_old_run = rules.wrap.near(old.level, key)
                && in_old_run <= old.level
                && lane.has_skipped(in_old_run)
            {
                claim.tag = FILLS_GAP;
            }
            let item = Item::new(context.store.put(0..record.data.len()), position, &claim);
            lane.insert(index, item, Position::MIN, &mut context.store);
        }
        if !lane.queue.is_empty() {
            self.release(index, None, context);
        }
    }

    fn force_out(&mut self, id: Id, _: u64, context: &mut Context<'_, '_>) {
        let (index, position) =
            (context.store.place(id).source(), context.store.place(id).position);
        let Source { lane, displaced, .. } = &mut self.sources.all[index];
        let (track, back) = (lane.track, lane.queue.back());
        let is_late = track.count == 1 && back.is_some_and(|i| (i.id, i.tag) == (id, FILLS_GAP));
        let is_out_of_step = position - track.latest > self.window as Position;
        if !(is_late || is_out_of_step) {
            return self.release(index, Some(position), context);
        }
        lane.remove(id, &context.store);
        *displaced += 1;
        if is_late { context.discard(id, "late") } else { context.emit_stray(id) }
    }

    fn report(&self, report: &mut Report<'_>) {
        self.sources.report(report, |index, name, report| {
            let Source { displaced, state: Flow { missing, gaps, .. }, .. } =
                self.sources.all[index];
            report.source(name, "missing", missing);
            report.source(name, "gaps", gaps);
            report.source(name, "displaced", displaced);
            let message = "sends datagrams that have no place in its sequence";
            let help = "if they are `late`, raise `window` or `hold`; if `strays`, check `key`";
            (displaced > 0).then(|| ("out_of_step", message.into(), help.into()))
        });
    }
}
