//! The ordering core, under every stage that holds records back. docs/reference/stages.md states
//! its rules.
//!
//! A stage is [`Keyed`]. [`Ordered`] holds its records, and gives each to an [`Order`]: one for all
//! sources, or one for each. The order's rules have a file each, under their names in the manual.

// The rules.
mod duplicates;
mod following;
mod gaps;
mod parking;
mod patience;
mod progress;
mod restart;
mod rules;
mod state;

// What a stage sees.
mod claim;
mod context;
mod key;
mod keyed;
mod outbox;
mod sources;

// What the operator sees.
mod lag;
mod report;
mod timing;

// Where things are kept.
mod digest;
mod least;
mod memory;
mod ring;
mod seen;
mod slab;
mod store;
mod track;
mod tree;

use std::slice;

use clop_abi::window;

pub use claim::{Claim, Progress};
pub use context::Context;
pub use digest::digest;
pub use gaps::SILENCE;
pub use key::{Key, Position, Wrap};
pub use keyed::{Due, Gap, Group, Keyed};
use least::Least;
use memory::Memory;
pub use memory::{Needs, reserve};
pub use outbox::Outbox;
pub use rules::{ANY_PARTS, GRACE, MAX_WINDOW, Rules};
use seen::Seen;
pub use slab::Id;
pub use sources::{By, MAX_SOURCES, Origin, Source, Sources};
use state::{Core, Order};
use store::Held;
pub use store::{Part, Store, write};

use super::{Meta, Options, Output, Record, Report, Stage};
use crate::error::Result;
use crate::prefault::touch;
use crate::record::{BATCH, Bytes, Pieces};
use crate::units::NEVER;

const FETCHED_AHEAD: usize = 3;
const BYTES_PER_PART: usize = Held::BYTES_PER_PART + Seen::BYTES_PER_ENTRY;

impl Needs {
    /// Refuses too small a `memory`, before a stage allocates its own buffers.
    pub fn check(self, options: &mut Options) -> Result<Self> {
        Memory::read(options, self, BYTES_PER_PART).map(|_| self)
    }
}

/// Makes a [`Stage`] of one that is [`Keyed`].
pub struct Ordered<K> {
    orders: Orders<K>,
    held: Held,
    bytes: Vec<u8>,
}

struct Orders<K> {
    core: Core<K>,
    all: Vec<Order>,
    /// When each has next to be woken, and its index.
    alarms: Least<(u64, u16)>,
}

impl<K: Keyed> Ordered<K> {
    /// Reads `memory`.
    pub fn new(
        keyed: K,
        rules: Rules,
        sources: Sources,
        needs: Needs,
        options: &mut Options,
    ) -> Result<Self> {
        options.chain_hold = options.chain_hold.saturating_add(rules.usual_wait());
        let memory = Memory::read(options, needs, BYTES_PER_PART)?;
        let count = if rules.is_each { sources.limit } else { 1 };
        let mut core = Core::new(keyed, rules, sources, &memory)?;
        let (mut all, alarms) = (Vec::with_capacity(count), Least::new(count, (NEVER, 0)));
        if !core.rules.is_each {
            let order = all.push_mut(Order::new(None));
            (0..core.sources.all.len()).for_each(|index| order.admit(index, &mut core));
        }
        let (held, bytes) = Held::new(memory)?;
        Ok(Self { orders: Orders { core, all, alarms }, held, bytes })
    }

    /// Lets `work` use the store, and then sends on what is ready.
    #[inline(always)]
    fn run<'a>(
        (orders, held, bytes): (&mut Orders<K>, &'a mut Held, &'a [u8]),
        batch: &'a [Record<'a>],
        output: &'a mut Output<'_>,
        work: impl FnOnce(&mut Orders<K>, &mut Context<'a, '_>),
    ) {
        let cx = &mut Context::new(Store::open(held, bytes, batch), length_of(batch), output);
        work(orders, cx);
        cx.send(&mut orders.core.keyed);
    }

    /// Lets `take` have a batch, if there is room for it.
    fn try_take(
        &mut self,
        batch: &[Record<'_>],
        output: &mut Output<'_>,
        take: impl FnOnce(&mut Orders<K>, &mut Context<'_, '_>),
    ) -> bool {
        let Self { orders, held, bytes } = self;
        let length = length_of(batch);
        let has_room = length <= held.longest() && held.seek(length, bytes).is_some();
        if has_room {
            Self::run((orders, held, bytes), batch, output, take);
            held.keep(batch, bytes);
        }
        has_room
    }

    /// Takes one record, if need be at the cost of the oldest ones' wait.
    #[cold]
    fn take_into_full_ring(&mut self, record: &Record<'_>, output: &mut Output<'_>) {
        let length = record.data.len();
        if length <= self.held.longest() {
            Self::run(
                (&mut self.orders, &mut self.held, &self.bytes),
                &[],
                output,
                |orders, cx| {
                    orders.make_room(cx, |store| store.held.seek(length, store.bytes).is_some());
                },
            );
        }
        if !self.try_take(slice::from_ref(record), output, Orders::take_batch) {
            output.discard("too_large", 1);
        }
    }

    fn expire_until(&mut self, clock: u64, output: &mut Output<'_>) {
        Self::run((&mut self.orders, &mut self.held, &self.bytes), &[], output, |orders, cx| {
            cx.clock = clock;
            while let Some((time, index)) = orders.next_alarm()
                && time <= clock
                && !cx.is_spent
            {
                orders.with(index, |order, core| order.expire(core, cx));
            }
        });
    }
}

#[inline(always)]
fn length_of(batch: &[Record<'_>]) -> usize {
    batch.iter().map(|record| record.data.len()).sum()
}

impl<K: Keyed> Orders<K> {
    #[inline(never)]
    fn take_batch(&mut self, cx: &mut Context) {
        // Each record is fetched while the few before it are worked on.
        let batch = cx.store.batch;
        batch.iter().take(FETCHED_AHEAD).for_each(|record| window::prefetch(record.data));
        for (number, record) in batch.iter().enumerate() {
            if let Some(later) = batch.get(number + FETCHED_AHEAD) {
                window::prefetch(later.data);
            }
            let (data, next, number) = (&record.data.into(), batch.get(number + 1), number as u8);
            let hash = K::hash(data, next.map_or(&[], |next| next.data));
            if !(K::GROUP == Group::Frame && self.take_ahead(number, data, hash, cx)) {
                self.take_whole(number, hash, cx);
            }
        }
        self.end_batch(cx);
    }

    #[inline(always)]
    fn take_whole(&mut self, number: u8, hash: u64, cx: &mut Context) {
        let (record, mut from) = (&cx.store.batch[usize::from(number)], 0);
        while let Some(claim) = self.core.keyed.claim(record, from, cx.output)
            && let Some(source) =
                self.source_of(&record.meta, record.data, &claim, from == 0, cx.output)
        {
            if !cx.store.has_room() {
                self.make_room(cx, |store| store.has_room());
            }
            self.take(source, number, &claim, hash, cx);
            if !claim.has_more {
                break;
            }
            from = claim.bytes.end;
        }
    }

    /// Takes a record if the stage sends its payload ahead. Of several orders, any may be the next
    /// to emit, so there must be only one.
    #[inline(always)]
    fn take_ahead(&mut self, number: u8, data: &Pieces<'_>, hash: u64, cx: &mut Context) -> bool {
        let [order] = &self.all[..] else { return false };
        let Some(node) = order.waiting.lowest().filter(|_| cx.store.has_room()) else {
            return false;
        };
        let earliest = self.core.rules.wrap.key(cx.store.nodes[node].position);
        let Some(claim) = self.core.keyed.send_ahead(data, earliest, cx) else {
            return false;
        };
        let meta = &cx.store.batch[usize::from(number)].meta;
        if let Some(source) = self.source_of(meta, data, &claim, true, cx.output) {
            self.take(source, number, &claim, hash, cx);
        }
        true
    }

    #[inline(always)]
    fn take(&mut self, source: usize, number: u8, claim: &Claim, hash: u64, cx: &mut Context) {
        let index = if self.core.rules.is_each { source } else { 0 };
        self.with(
            index,
            #[inline(always)]
            |order, core| order.take(source, number, claim, hash, core, cx),
        );
    }

    #[inline(never)]
    fn end_batch(&mut self, cx: &mut Context) {
        if !self.core.rules.is_each {
            self.with(0, |order, core| order.advance(core, cx));
        }
    }

    /// Finds a record's source, or counts the record as lost.
    #[inline(always)]
    fn source_of(
        &mut self,
        meta: &Meta,
        data: &(impl Bytes + ?Sized),
        claim: &Claim,
        is_first: bool,
        output: &mut Output<'_>,
    ) -> Option<usize> {
        let Core { sources, rules, .. } = &mut self.core;
        let idle = output.now().saturating_add(1).saturating_sub(rules.grace);
        let Some(origin) = sources.origin(meta, data, claim.board) else {
            output.discard("malformed", 1);
            return None;
        };
        let Some(index) = sources.find(&origin, idle) else {
            output.discard("too_many_sources", 1);
            return None;
        };
        if sources.all[index].received == 0 {
            self.admit(index, output.now());
        }
        let source = &mut self.core.sources.all[index];
        source.received += u64::from(is_first);
        source.latest = (meta.channel, meta.sender);
        Some(index)
    }

    #[cold]
    fn admit(&mut self, source: usize, now: u64) {
        let index = if self.core.rules.is_each { source } else { 0 };
        if self.core.rules.is_each {
            self.all.resize_with(self.all.len().max(index + 1), || Order::new(None));
            (self.all[index], self.core.sources.all[source].track) =
                (Order::new(Some(source)), Default::default());
            self.alarms.set(index, (NEVER, 0));
        }
        self.all[index].admit(source, &mut self.core);
        self.core.sources.all[source].track.heard = now;
    }

    #[inline]
    fn next_alarm(&self) -> Option<(u64, usize)> {
        let (time, index) = self.alarms.get();
        (time < NEVER).then_some((time, index.into()))
    }

    /// Lets `work` use an order, and sets its alarm.
    #[inline(always)]
    fn with(&mut self, index: usize, work: impl FnOnce(&mut Order, &mut Core<K>)) {
        let order = &mut self.all[index];
        let before = order.alarm;
        work(order, &mut self.core);
        if order.alarm != before {
            self.alarms.set(index, (order.alarm, index as u16));
        }
    }

    /// Ends the oldest waits until the store `has_room`.
    #[cold]
    fn make_room(&mut self, cx: &mut Context, has_room: impl Fn(&mut Store<'_>) -> bool) {
        let mut is_early = false;
        while !has_room(&mut cx.store)
            && let Some((_, index)) = self.next_alarm()
        {
            self.with(index, |order, core| is_early |= order.force(core, cx));
        }
        if is_early {
            cx.output.count("memory_full", 1);
        }
    }
}

impl<K: Keyed> Stage for Ordered<K> {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        for batch in batch.chunks(BATCH) {
            if !self.try_take(batch, output, Orders::take_batch) {
                batch.iter().for_each(|record| self.take_into_full_ring(record, output));
            }
        }
    }

    /// Unless they can go ahead, it joins the pieces in the ring, so that they need no further copy
    /// if the record has to wait.
    fn process_pieces(
        &mut self,
        meta: Meta,
        data: Pieces<'_>,
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) {
        let (hash, mut is_taken) = (K::hash(&data, &[]), false);
        if K::GROUP == Group::Frame {
            self.try_take(&[Record::new(data.head(), meta)], output, |orders, cx| {
                cx.bytes += data.length() - data.head().len();
                is_taken = orders.take_ahead(0, &data, hash, cx);
                if is_taken {
                    orders.end_batch(cx);
                }
            });
        }
        if is_taken {
            return;
        }
        let Self { orders, held, bytes } = self;
        let fits = data.length() <= held.longest();
        let Some(start) = fits.then(|| held.seek(data.length(), bytes)).flatten() else {
            return self.process(&[Record::new(data.contiguous(scratch), meta)], output);
        };
        write(bytes, start, data);
        let batch = [Record::new(&bytes[start..][..data.length()], meta)];
        Self::run((orders, held, bytes), &batch, output, |orders, cx| {
            orders.take_whole(0, hash, cx);
            orders.end_batch(cx);
        });
        held.keep_in_place(start, &meta);
    }

    fn prefault(&mut self) {
        self.held.prefault(&mut self.bytes);
        touch(self.orders.all.spare_capacity_mut());
        self.orders.core.prefault();
    }

    fn deadline(&self) -> Option<u64> {
        let alarm = self.orders.next_alarm().map(|(time, _)| time);
        self.orders.core.keyed.is_busy().then_some(0).or(alarm)
    }

    fn expire(&mut self, output: &mut Output<'_>) {
        self.expire_until(output.now(), output);
    }

    fn flush(&mut self, output: &mut Output<'_>) {
        self.expire_until(NEVER, output);
    }

    fn prefetches(&self) -> bool {
        true
    }

    fn sees_gaps(&self) -> bool {
        K::GROUP != Group::Open
    }

    fn report(&self, report: &mut Report<'_>) {
        report.held(self.held.parts.len() as u64);
        report::write(&self.orders.core, &self.orders.all, self.held.size(), report);
    }
}
