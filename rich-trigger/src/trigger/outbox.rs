//! Sends answers through the card, and counts those that were in time.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clop::{Device, Receipt, Totals, TransmitConfig, Transmitter};
use na62::mtp;

use super::answers::{Answer, Answers, Origin};
use super::report::{Report, Timings};
use super::steps::Steps;
use super::trace::{Passage, Trace};

/// This many fit an MTU of 1500 under IPv6, even if each needs a timestamp word.
const ANSWERS_IN_A_PACKET: usize = (1452 - mtp::HEADER) / 8;
/// How long to wait for room in a full send queue.
const QUEUE_FULL_TIMEOUT: Duration = Duration::from_secs(10);
/// Packets in the send queue.
const SLOTS: usize = 1024;

/// A packet whose receipt has not been read yet.
struct Queued {
    buffer: u64,
    /// How many of the outbox's groups are its own.
    groups: usize,
    coarse_times: [u32; 2],
    /// The steps that its events share, up to the send queue.
    steps: Steps,
    queued_at: u64,
}

pub struct Outbox<'a> {
    transmitter: Transmitter,
    l0: SocketAddr,
    packet: mtp::Writer,
    queued: VecDeque<Queued>,
    /// The queued packets' events, as runs that have one origin. At a high rate the runs are long.
    groups: VecDeque<(Origin, u64)>,
    /// How many receipts have been read, which is the number of the first in `queued`.
    receipts: u64,
    budget: u64,
    records: u64,
    first_taken_at: Option<u64>,
    timings: Timings,
    report: Report,
    trace: Option<&'a mut Trace>,
}

impl<'a> Outbox<'a> {
    pub fn open(
        device: &Device,
        channel: u16,
        l0: SocketAddr,
        budget: Duration,
        trace: Option<&'a mut Trace>,
    ) -> Result<Self> {
        let (budget_us, is_live) = (budget.as_secs_f64() * 1e6, device.is_live());
        Ok(Self {
            transmitter: device.transmitter(TransmitConfig::new(channel).slots(SLOTS))?,
            l0,
            packet: mtp::Writer::new(na62::RICH, 0),
            queued: VecDeque::with_capacity(SLOTS),
            groups: VecDeque::new(),
            receipts: 0,
            budget: budget.as_nanos().try_into().unwrap_or(u64::MAX),
            records: 0,
            first_taken_at: None,
            timings: Timings::new()?,
            report: Report { budget_us, is_live, ..Report::default() },
            trace,
        })
    }

    pub(super) fn send(&mut self, answers: &Answers) -> Result<()> {
        let &Answers { closed_at, taken_at, computed_at, .. } = answers;
        // Under replay, the card's times are not on this process's clock.
        let waiting = if self.report.is_live { taken_at.saturating_sub(closed_at) } else { 0 };
        let (computing, buffer) = (computed_at - taken_at, self.report.buffers);
        self.records += answers.origins.len() as u64;
        self.report.buffers += 1;
        self.report.events += answers.list.len() as u64;
        self.report.malformed += answers.malformed;
        self.report.unknown_hits += answers.unknown_hits;
        let span = computed_at.saturating_sub(*self.first_taken_at.get_or_insert(taken_at));
        self.report.events_per_second = Some(self.report.events as f64 * 1e9 / span.max(1) as f64);

        for part in answers.list.chunks(ANSWERS_IN_A_PACKET) {
            let queued_at = self.queue(part).context("cannot send an answer")?;
            let (sending, earlier) = (queued_at - computed_at, self.groups.len());
            let runs = part.chunk_by(|one, next| one.origin == next.origin);
            self.groups.extend(runs.map(|run| (run[0].origin, run.len() as u64)));
            self.queued.push_back(Queued {
                buffer,
                groups: self.groups.len() - earlier,
                coarse_times: [0, part.len() - 1].map(|at| part[at].primitive.time.coarse),
                steps: Steps { waiting, computing, sending, ..Steps::default() },
                queued_at,
            });
        }
        self.read_receipts();
        Ok(())
    }

    /// Queues one packet, and says when.
    fn queue(&mut self, answers: &[Answer]) -> Result<u64> {
        self.packet.clear();
        answers.iter().try_for_each(|answer| self.packet.push(answer.primitive))?;
        // A slot is not used again before its receipt has been read.
        if self.queued.len() == SLOTS {
            self.transmitter.flush(QUEUE_FULL_TIMEOUT)?;
            self.read_receipts();
            ensure!(self.queued.len() < SLOTS, clop::Error::QueueFull);
        }
        let now = clop::now();
        self.transmitter.send(self.l0, self.packet.bytes())?;
        Ok(now)
    }

    fn read_receipts(&mut self) {
        while let Some(receipt) = self.transmitter.receipt(self.receipts)
            && let Some(packet) = self.queued.pop_front()
        {
            self.receipts += 1;
            self.count(&packet, receipt);
        }
    }

    fn count(&mut self, packet: &Queued, receipt: Receipt) {
        let groups = self.groups.drain(..packet.groups);
        if receipt.was_dropped {
            return;
        }
        let transmitting = receipt.time.saturating_sub(packet.queued_at);
        let (mut events, mut late_events, mut slowest) = (0, 0, Steps::default());
        for (Origin { queueing, filling }, count) in groups {
            let steps =
                Steps { queueing: queueing.unwrap_or(0), filling, transmitting, ..packet.steps };
            self.timings.record(steps, queueing.is_some(), count);
            events += count;
            if steps.total() > self.budget {
                late_events += count;
                self.timings.blame(steps, count);
            }
            if steps.total() > slowest.total() {
                slowest = steps;
            }
        }
        self.report.answered += events;
        self.report.in_time += events - late_events;
        if let Some(trace) = &mut self.trace {
            let &Queued { buffer, coarse_times, .. } = packet;
            let (steps, sent_at) = (slowest, receipt.time);
            trace.add(Passage { buffer, events, late_events, coarse_times, steps, sent_at });
        }
    }

    /// Flushes, and completes the report from the ring's final totals.
    pub(super) fn close(mut self, clop: Totals) -> Report {
        // What a dead card leaves in the queue stays unanswered.
        let _ = self.transmitter.flush(Duration::from_secs(1));
        self.read_receipts();
        self.report.lost = clop.lost;
        self.report.unread = clop.records.saturating_sub(self.records);
        self.report.finish(&self.timings)
    }
}
