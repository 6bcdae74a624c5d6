//! A plain model of a CLOP, which each buffer that the real one gives is held against.

use std::collections::VecDeque;
use std::mem;

use clop_abi::layout::Geometry;
use clop_abi::reader::{Held, Reader};
use clop_abi::ring::{Event, Reason};
use fastrand::Rng;
use nanet_engine::counters::{self, Counts};
use nanet_engine::rdma::Shortage;

use crate::rig::{ClopSpec, Rig};

/// A buffer as the model expects it. A row is offset, length, channel and arrival.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    data: Vec<u8>,
    pub rows: Vec<(usize, usize, u16, u64)>,
}

impl Content {
    fn of(buffer: &Held) -> Self {
        let rows = buffer.rows().iter();
        let rows =
            rows.map(|row| (row.offset as usize, row.length as usize, row.channel, row.arrival));
        Self { data: buffer.data().into(), rows: rows.collect() }
    }
}

/// One application, and what the design says of its CLOP.
pub struct Application {
    pub id: u32,
    pub spec: ClopSpec,
    pub reader: Reader,
    pub held: Vec<(Held, Content)>,
    pub filling: Content,
    pub ready: VecDeque<(Content, Event)>,
    /// The sequence numbers of the buffers that are ready or held.
    busy: Vec<u64>,
    closed: u64,
    lost: u64,
    /// When a timeout that was passed over is looked at again.
    postponed: Option<u64>,
    /// What became of its records, by the ledger's names.
    pub outcomes: Counts,
}

impl Application {
    pub fn register(rig: &mut Rig, spec: ClopSpec) -> Self {
        let (id, reader) = rig.register(&spec);
        let (held, filling, ready, busy, closed, lost, postponed, outcomes) = Default::default();
        Self { id, spec, reader, held, filling, ready, busy, closed, lost, postponed, outcomes }
    }

    pub fn deadline(&self) -> Option<u64> {
        let first = self.filling.rows.first();
        self.postponed.or(first.map(|first| first.3.saturating_add(self.spec.timeout)))
    }

    pub fn time_out(&mut self, now: u64, shortage: Shortage) {
        if shortage == Shortage::Drop && 2 * self.ready.len() >= self.spec.geometry.buffers {
            self.postponed = Some(now + 500_000);
        } else {
            self.close(now, Reason::Timeout);
        }
    }

    pub fn close(&mut self, now: u64, reason: Reason) {
        self.postponed = None;
        let content = mem::take(&mut self.filling);
        let (Some(first), Some(last)) = (content.rows.first(), content.rows.last()) else { return };
        let event = Event {
            bytes: content.data.len() as u32,
            records: content.rows.len() as u32,
            reason,
            first_arrival: first.3,
            last_arrival: last.3,
            closed_at: now,
            lost: mem::take(&mut self.lost),
            strays: 0,
            restarts: 0,
        };
        counters::add(&mut self.outcomes, "delivered", event.records.into());
        self.ready.push_back((content, event));
        self.busy.push(self.closed);
        self.closed += 1;
    }

    pub fn offer(&mut self, now: u64, channel: u16, record: &[u8], shortage: Shortage) {
        let Geometry { buffers, size, max_records, align } = self.spec.geometry;
        if record.len() > size {
            return self.lose("too_large");
        }
        if self.filling.data.len().next_multiple_of(align) + record.len() > size {
            self.close(now, Reason::Full);
        }
        // A replay behaves as if every buffer were released in time.
        let index = |sequence: u64| sequence % buffers as u64;
        if shortage == Shortage::Drop
            && self.busy.iter().any(|&busy| index(busy) == index(self.closed))
        {
            return self.lose("no_buffer");
        }
        let offset = self.filling.data.len().next_multiple_of(align);
        self.filling.data.resize(offset, 0);
        self.filling.data.extend(record);
        self.filling.rows.push((offset, record.len(), channel, now));
        if self.filling.data.len().next_multiple_of(align) >= size
            || self.filling.rows.len() == max_records
        {
            self.close(now, Reason::Full);
        }
    }

    fn lose(&mut self, reason: &str) {
        self.lost += 1;
        counters::add(&mut self.outcomes, reason, 1);
    }

    pub fn take(&mut self) -> bool {
        let Some(buffer) = self.reader.take() else { return false };
        let (content, event) = self.ready.pop_front().expect("a buffer that the model has not");
        assert_eq!((&Content::of(&buffer), buffer.event()), (&content, &event));
        self.held.push((buffer, content));
        true
    }

    pub fn release(&mut self, random: &mut Rng) {
        if !self.held.is_empty() {
            let (buffer, content) = self.held.swap_remove(random.usize(..self.held.len()));
            assert_eq!(Content::of(&buffer), content, "a held buffer changed");
            self.busy.retain(|&sequence| sequence != buffer.cursor().sequence());
        }
    }
}
