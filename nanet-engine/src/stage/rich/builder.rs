//! Joins the four boards' fragments into events, and unpacks their hits: the work for each event.

use std::hint::{cold_path, select_unpredictable};
use std::{array, mem};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u64x4};
use na62::{BOARDS, Time, m2egp, mgp};

use crate::stage::Meta;
use crate::stage::order::{Context, Gap, Id, Outbox, Position, Store};

/// The tick of a board whose queue is empty, or whose next fragment is too far ahead to count.
const NO_TICK: u64 = u64::MAX >> 8;
/// What such a board's cursor reads: a fragment without hits, and room for a vector load.
const NO_FRAGMENT: &[u8] = &[0; 64];
/// The [`Cursor::times`] that any other's are earlier than.
const NO_TIMES: [u64; 4] = [u64::MAX; 4];

/// A place in one board's queue. Ticks are counted from a base, so that they fit a register.
struct Cursor<'a> {
    /// The tick of the next fragment, or [`NO_TICK`].
    tick: u64,
    /// The packet, from that fragment on.
    rest: &'a [u8],
    /// The packet's place in the queue.
    packet: usize,
    length: usize,
    meta: &'a Meta,
    /// The packet's times, of which an event takes the earliest: queued, arrived, and the NIC's.
    /// The last is less by 1, so that "no timestamp" is the latest.
    times: [u64; 4],
}

impl<'a> Cursor<'a> {
    fn at(packet: usize, id: Option<&Id>, base: Position, store: &'a Store<'_>) -> Self {
        let Some(&id) = id else {
            let (rest, meta) = (NO_FRAGMENT, &Meta::NONE);
            return Self { tick: NO_TICK, rest, packet, length: rest.len(), meta, times: NO_TIMES };
        };
        let (data, meta) = (store.data(id), store.meta(id));
        // A packet that overlaps the one before it may begin below the base.
        let tick = (store[id].position - base).clamp(0, NO_TICK.into()) as u64;
        let rest = &data[store[id].tag as usize..];
        let times = [meta.queued_at(), meta.arrival, meta.nic_time.wrapping_sub(1), 0];
        Self { tick, rest, packet, length: data.len(), meta, times }
    }

    /// Moves to the next packet. Returns false if that begins before this one ended.
    #[cold]
    fn next_packet(&mut self, queue: &[Id], base: Position, store: &'a Store<'_>) -> bool {
        let (passed, next) = (base + Position::from(self.tick), queue.get(self.packet + 1));
        *self = Self::at(self.packet + 1, next, base, store);
        next.is_none_or(|&next| store[next].position >= passed)
    }
}

/// The event that is being built.
struct Event<'a, S: Simd> {
    writer: m2egp::Writer<'a>,
    /// The first tick that belongs to a later event.
    floor: u64,
    /// The tick and fine time of its earliest fragment.
    stamp: u64,
    /// The earliest of its packets' [`Cursor::times`].
    times: u64x4<S>,
}

impl<S: Simd> Event<'_, S> {
    /// Adds a board's fragments. Returns false if its next packet is out of order.
    ///
    /// The processor cannot guess which boards have a part in an event. So one that has none takes
    /// the same steps, but adds no hits and stays where it is.
    #[inline(always)]
    fn take<'a>(
        &mut self,
        board: u8,
        at: &mut Cursor<'a>,
        queue: &[Id],
        base: Position,
        store: &'a Store<'_>,
    ) -> bool {
        let simd = self.times.simd;
        loop {
            let fragment = mgp::Fragment::parse(at.rest).expect("packets are checked");
            let (Time { coarse, fine }, has_part) = (fragment.time(), at.tick < self.floor);
            let hits = select_unpredictable(has_part, fragment.hit_count(), 0);
            self.writer.unpack_hits(simd, board, at.rest, hits);
            self.stamp = self.stamp.min(at.tick << 8 | u64::from(fine));
            let ones_if_no_part = u64::from(has_part).wrapping_sub(1);
            self.times = self.times.min(u64x4::load_array(simd, at.times) | ones_if_no_part);
            at.rest = &at.rest[select_unpredictable(has_part, fragment.length(), 0)..];
            if let Some(&next) = at.rest.first_chunk() {
                at.tick += u64::from(u32::from_le_bytes(next).wrapping_sub(coarse));
            } else if !at.next_packet(queue, base, store) {
                return false;
            }
            if at.tick >= self.floor {
                return true;
            }
            cold_path();
        }
    }
}

/// What [`Builder::unpack`] did. Ticks are counted from its base.
struct Unpacked {
    events: usize,
    floor: u64,
    /// For each board: the packets that were finished, and the offset and tick in the next one.
    places: [(usize, usize, u64); BOARDS],
}

pub struct Builder {
    window: u64,
    pub outbox: Outbox,
}

impl Builder {
    pub fn new(window: u32) -> Self {
        Self { window: window.into(), outbox: Outbox::default() }
    }

    /// Emits the events of `packets` that begin by `limit`, and leaves the rest of them. They are
    /// sorted by board and time. `gap` is that of the first event. Strays have none.
    ///
    /// Returns the number of events, and the last tick that belongs to them.
    pub fn build(
        &mut self,
        packets: &[Id],
        limit: Position,
        gap: Option<Gap>,
        cx: &mut Context<'_, '_>,
    ) -> (usize, Position) {
        let mut rest = packets;
        let queues: [_; BOARDS] = array::from_fn(|board| {
            let count = rest.partition_point(|&id| cx.store[id].source() == board);
            rest.split_off(..count).unwrap_or_default()
        });
        let heads = queues.iter().filter_map(|queue| queue.first());
        let base = heads.map(|&id| cx.store[id].position).fold(limit, Position::min);
        let done = dispatch!(Level::new(), simd => self.unpack(simd, queues, base, limit, gap, cx));
        for (queue, (finished, offset, tick)) in queues.into_iter().zip(done.places) {
            queue[finished..].iter().for_each(|&id| cx.store[id].is_left = true);
            if let Some(head) = queue.get(finished).map(|&id| &mut cx.store[id])
                && offset > head.tag as usize
            {
                let (position, last) = (base + Position::from(tick), head.last());
                (head.position, head.span, head.tag) =
                    (position, (last - position) as u32, offset as u32);
            }
        }
        (done.events, base + Position::from(done.floor) - 1)
    }

    /// Emits events from `base` until `limit`, or a fragment that is out of order.
    #[inline(always)]
    fn unpack<S: Simd>(
        &mut self,
        simd: S,
        queues: [&[Id]; BOARDS],
        base: Position,
        limit: Position,
        mut gap: Option<Gap>,
        cx: &mut Context<'_, '_>,
    ) -> Unpacked {
        let (store, limit) = (&cx.store, (limit - base).min((NO_TICK / 2).into()) as u64);
        let mut cursors = queues.map(|queue| Cursor::at(0, queue.first(), base, store));
        let (mut floor, mut events, mut cut) = (0, 0, 0);
        let (mut is_in_order, room) = (true, if gap.is_some() { cx.room() } else { usize::MAX });

        while is_in_order
            && events < room
            && let earliest = cursors.iter().fold(NO_TICK, |least, cursor| least.min(cursor.tick))
            && earliest <= limit
        {
            floor = earliest + self.window + 1;
            let room = self.outbox.room(m2egp::ROOM, cx.output);
            let mut event = Event {
                writer: m2egp::Writer::new(room.first_chunk_mut().expect("it is that long")),
                floor,
                stamp: u64::MAX,
                times: u64x4::load_array(simd, NO_TIMES),
            };
            let first = cursors.iter().rfold(&Meta::NONE, |later, at| {
                select_unpredictable(at.tick < floor, at.meta, later)
            });
            // Written out, so that each board gets code of its own.
            is_in_order = event.take(0, &mut cursors[0], queues[0], base, store)
                & event.take(1, &mut cursors[1], queues[1], base, store)
                & event.take(2, &mut cursors[2], queues[2], base, store)
                & event.take(3, &mut cursors[3], queues[3], base, store);
            let Event { writer, stamp, times, .. } = event;
            cut += u64::from(writer.is_cut());
            let time =
                Time { coarse: (base as u32).wrapping_add(earliest as u32), fine: stamp as u8 };
            let length = writer.finish(time).bytes().len();
            let meta = self.outbox.push(length, first);
            let [queued_at, arrival, nic_time, _] = times.to_array();
            meta.nic_time = nic_time.wrapping_add(1);
            meta.set_times(queued_at, arrival);
            Gap::mark(gap.as_mut().map(mem::take), meta);
            events += 1;
        }
        if cut > 0 {
            cx.output.count("cut_events", cut);
        }

        let places = cursors.map(|at| (at.packet, at.length - at.rest.len(), at.tick));
        Unpacked { events, floor, places }
    }
}
