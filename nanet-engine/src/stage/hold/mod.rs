//! What the stages that hold records back have in common.
//!
//! [`Holding`] bounds their time and memory. A [`Lane`] gives one source's records their positions,
//! and an [`Order`] decides between several sources. docs/reference/stages.md states the rules.

mod floor;
mod key;
mod lag;
mod lane;
mod order;
mod outbox;
mod queue;
mod report;
mod ring;
mod sources;
mod store;
mod vote;

use std::slice;
use std::time::Duration;

use arrayvec::ArrayVec;
pub use floor::{Floor, Gap};
pub use key::{Key, Position, Wrap, run_of};
pub use lane::{Claim, Lane, Repeats, Rules};
pub use order::Order;
pub use outbox::Outbox;
pub use queue::{Item, Queue};
pub use ring::{BYTES_PER_SLOT, Id};
use ring::{Ring, Slots};
pub use sources::{By, Origin, Source, Sources};
use store::Loans;
pub use store::Store;

use super::{Meta, Options, Output, Record, Report, Stage};
use crate::error::{Error, Result};
use crate::record::{BATCH, Pieces};
use crate::{counters, units};

pub const DEFAULT_HOLD: Duration = Duration::from_millis(50);
pub const DEFAULT_MEMORY: usize = 32 << 20;
pub const MAX_MEMORY: usize = 4 << 30;

/// The `hold` and `memory` keys.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub hold: u64,
    pub memory: usize,
}

impl Bounds {
    pub fn read(options: &mut Options, hold: Duration, memory: usize) -> Result<Self> {
        let (hold, memory) = (options.hold(hold)?, options.size("memory")?.unwrap_or(memory));
        if !(64 << 10..=MAX_MEMORY).contains(&memory) {
            let message = format!("cannot work in {} of memory", units::show_size(memory));
            return Err(Error::new(message).help("give `memory` from 64k to 4GiB"));
        }
        Ok(Self { hold, memory })
    }

    pub fn unavailable(memory: usize) -> Error {
        Error::new(format!("cannot get {} of memory", units::show_size(memory)))
            .help("lower `memory`, or raise `ulimit -v`")
    }
}

/// The store of held records, and the stage's output, during one batch.
pub struct Context<'a, 'output> {
    pub store: Store<'a>,
    pub output: &'a mut Output<'output>,
    /// Records on their way out, which borrow their bytes from the batch or the store.
    ready: ArrayVec<Record<'a>, BATCH>,
}

impl<'a> Context<'a, '_> {
    /// Emits a record that was never held. Returns its `Meta`, to be marked.
    #[inline(always)]
    pub fn pass_on(&mut self, record: &Record<'a>) -> &mut Meta {
        self.make_room();
        self.ready.push(*record);
        &mut self.ready.last_mut().expect("one was just pushed").meta
    }

    /// Emits a held record with its bytes unchanged, and frees it. Returns its `Meta`, to be marked.
    #[inline(always)]
    pub fn emit(&mut self, id: Id) -> &mut Meta {
        self.make_room();
        self.ready.push(Record::new(self.store.data(id), *self.store.meta(id)));
        self.store.free(id);
        &mut self.ready.last_mut().expect("one was just pushed").meta
    }

    #[inline]
    fn make_room(&mut self) {
        if self.ready.is_full() {
            self.output.emit(&self.ready);
            self.ready.clear();
        }
    }

    /// Emits a held record that has no place in the order, and frees it.
    pub fn emit_stray(&mut self, id: Id) {
        self.output.count("strays", 1);
        self.emit(id).is_stray = true;
    }

    pub fn discard(&mut self, id: Id, reason: &'static str) {
        self.output.discard(reason, 1);
        self.store.free(id);
    }
}

/// The part of a holding stage that orders the records, and builds its output from them.
pub trait Holder: Send {
    /// Takes a record for which the store has room, and emits whatever is then ready.
    fn take<'a>(&mut self, record: &Record<'a>, context: &mut Context<'a, '_>);

    /// Frees a record that can wait no longer. `midpoint` is the time half way through its wait.
    fn force_out(&mut self, id: Id, midpoint: u64, context: &mut Context<'_, '_>);

    /// Sends the records that it has built, at the end of a batch.
    fn finish(&mut self, _output: &mut Output<'_>) {}

    /// See [`Stage::prefault`].
    fn prefault(&mut self) {}

    /// See [`Stage::sees_gaps`].
    fn sees_gaps(&self) -> bool {
        true
    }

    fn report(&self, report: &mut Report<'_>);
}

/// Makes a stage of a [`Holder`]. It forces the oldest record out when time or memory runs out.
pub struct Holding<H> {
    holder: H,
    ring: Ring,
    loans: Loans,
    hold: u64,
}

impl<H: Holder> Holding<H> {
    pub fn new(holder: H, bounds: Bounds) -> Result<Self> {
        let ring = Ring::new(bounds.memory).map_err(|_| Bounds::unavailable(bounds.memory))?;
        Ok(Self { holder, ring, loans: Loans::default(), hold: bounds.hold })
    }

    /// Takes a batch for which the ring has room.
    fn take(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        let Self { holder, ring, loans, .. } = self;
        take_all(
            holder,
            Store::open(&mut ring.slots, &ring.bytes, loans, batch, output.now()),
            output,
        );
        loans.keep(batch, output.now(), ring);
    }

    /// Takes one record, if need be at the cost of the oldest ones' wait.
    #[cold]
    fn take_into_full_ring(&mut self, record: &Record<'_>, output: &mut Output<'_>) {
        let length = record.data.len();
        if length > self.ring.slots.capacity() {
            return output.discard("too_large", 1);
        }
        if !self.ring.slots.has_room(1, length) {
            output.count("memory_full", 1);
            self.force_while(output.now(), output, &|slots, _, _| !slots.has_room(1, length));
        }
        self.take(slice::from_ref(record), output);
    }

    /// Ends the wait of the oldest records, as if the time were `now`. `must_go` is told when the
    /// oldest was stored.
    fn force_while(
        &mut self,
        now: u64,
        output: &mut Output<'_>,
        must_go: &dyn Fn(&Slots, u64, &mut Output<'_>) -> bool,
    ) {
        let Self { holder, ring, loans, hold } = self;
        let store = Store::open(&mut ring.slots, &ring.bytes, loans, &[], output.now());
        run(holder, store, output, |holder, context| {
            while let Some((id, since)) = context.store.slots().oldest()
                && must_go(context.store.slots(), since, context.output)
            {
                holder.force_out(id, since + (now - since).min(*hold) / 2, context);
                debug_assert_ne!(context.store.slots().oldest(), Some((id, since)));
            }
        });
    }

    /// Ends the waits that are over by `until`, as far as the applications have room.
    fn expire_until(&mut self, until: u64, output: &mut Output<'_>) {
        let hold = self.hold;
        self.force_while(until, output, &|_, since, output| {
            since.saturating_add(hold) <= until && output.room() > 0
        });
    }
}

#[inline(never)]
fn take_all(holder: &mut impl Holder, store: Store<'_>, output: &mut Output<'_>) {
    run(holder, store, output, |holder, context| {
        for (record, number) in context.store.batch.iter().zip(0..) {
            context.store.current = number;
            holder.take(record, context);
        }
    });
}

/// Lets `work` use the holder and the store, and then sends on what is ready.
#[inline(always)]
fn run<'a, H: Holder>(
    holder: &mut H,
    store: Store<'a>,
    output: &'a mut Output<'_>,
    work: impl FnOnce(&mut H, &mut Context<'a, '_>),
) {
    let context = &mut Context { store, output, ready: ArrayVec::new() };
    work(holder, context);
    if !context.ready.is_empty() {
        context.output.emit(&context.ready);
    }
    holder.finish(context.output);
}

impl<H: Holder> Stage for Holding<H> {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for batch in batch.chunks(BATCH) {
            let length = batch.iter().map(|record| record.data.len()).sum();
            if self.ring.slots.has_room(batch.len(), length) {
                self.take(batch, output);
            } else {
                batch.iter().for_each(|record| self.take_into_full_ring(record, output));
            }
        }
    }

    /// Joins the pieces in the ring, so that they need no second copy if the record has to wait.
    fn process_pieces(
        &mut self,
        meta: Meta,
        data: Pieces<'_>,
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) {
        let Self { holder, ring, loans, .. } = self;
        let Some(place) = ring.slots.has_room(1, data.length()).then(|| ring.write(data)).flatten()
        else {
            return self.process(&[Record::new(data.contiguous(scratch), meta)], output);
        };
        let batch = [Record::new(&ring.bytes[place.clone()], meta)];
        take_all(
            holder,
            Store::open(&mut ring.slots, &ring.bytes, loans, &batch, output.now()),
            output,
        );
        loans.keep_in_place(place.start, &meta, output.now(), &mut ring.slots);
    }

    fn prefault(&mut self) {
        self.ring.prefault();
        self.holder.prefault();
    }

    fn deadline(&self) -> Option<u64> {
        self.ring.slots.oldest().map(|(_, since)| since.saturating_add(self.hold))
    }

    fn expire(&mut self, output: &mut Output<'_>) {
        self.expire_until(output.now(), output);
    }

    fn flush(&mut self, output: &mut Output<'_>) {
        self.expire_until(units::NEVER, output);
    }

    fn sees_gaps(&self) -> bool {
        self.holder.sees_gaps()
    }

    fn report(&self, report: &mut Report<'_>) {
        report.held(self.ring.slots.held());
        counters::add(&mut report.0.dropped, "wild", 0);
        self.holder.report(report);
    }
}
