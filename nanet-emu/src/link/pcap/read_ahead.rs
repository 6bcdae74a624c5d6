//! Reads a capture on a thread of its own, so that a slow disk or a quiet pipe never keeps a poll
//! thread from its jobs, or from stopping.

use std::task::Poll;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use nanet_capture::{LeftOut, Split, Step, Turn};
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{self, Ledger};
use nanet_engine::engine::Engine;
use nanet_engine::protocol::KeptUdp;

use crate::error::{Error, Result};

/// How many datagrams are read ahead.
const DEPTH: usize = 128;
/// How long a poll thread waits for the next datagram, before it turns to its other work.
const READ_TIMEOUT: Duration = Duration::from_millis(2);

/// The poll thread's end of the queue, for all channels that read one file.
pub struct ReadAhead {
    channels: ChannelSet,
    /// By channel.
    progress: Vec<Progress>,
    steps: Receiver<Step>,
    /// Takes each datagram's memory back, to be used again.
    recycled: Sender<KeptUdp>,
    /// The datagram that [`Self::find`] found, and its channel.
    next: Option<(u16, KeptUdp)>,
}

#[derive(Clone, Default)]
struct Progress {
    delivered: u64,
    left_out: LeftOut,
    has_ended: bool,
}

/// The end that reads the file, on a thread of its own.
pub struct CaptureReader {
    file: Split,
    steps: Sender<Step>,
    recycled: Receiver<KeptUdp>,
}

impl ReadAhead {
    pub(super) fn new(file: Split) -> (Self, CaptureReader) {
        let (read, steps) = crossbeam_channel::bounded(DEPTH);
        let (recycled, returned) = crossbeam_channel::bounded(DEPTH + 2);
        let progress = vec![Progress::default(); ChannelSet::CAPACITY];
        let ahead = Self { channels: file.channels(), progress, steps, recycled, next: None };
        (ahead, CaptureReader { file, steps: read, recycled: returned })
    }

    /// Finds the next datagram, which must then be delivered. After `None` or an error, there is none.
    pub fn find(&mut self) -> Poll<Result<Option<Turn>>> {
        loop {
            match self.steps.recv_timeout(READ_TIMEOUT) {
                Ok(Step::Datagram { turn, channel, udp, left_out }) => {
                    self.progress[usize::from(channel)].left_out = left_out;
                    self.next = Some((channel, udp));
                    return Poll::Ready(Ok(Some(turn)));
                }
                Ok(Step::ChannelEnd { channel, left_out }) => {
                    let progress = &mut self.progress[usize::from(channel)];
                    (progress.left_out, progress.has_ended) = (left_out, true);
                }
                Ok(Step::End(outcome)) => return Poll::Ready(outcome.map(|()| None)),
                Err(RecvTimeoutError::Timeout) => return Poll::Pending,
                Err(RecvTimeoutError::Disconnected) => {
                    return Poll::Ready(Err(Error::new("a capture's reader has died")));
                }
            }
        }
    }

    /// [`Self::find`], for a caller that can wait.
    pub fn find_time(&mut self) -> Result<Option<u64>> {
        loop {
            if let Poll::Ready(found) = self.find() {
                return Ok(found?.map(|turn| turn.time));
            }
        }
    }

    /// Gives the engine the datagram that [`Self::find`] found.
    pub fn deliver(&mut self, engine: &mut Engine) {
        if let Some((channel, udp)) = self.next.take() {
            self.progress[usize::from(channel)].delivered += 1;
            engine.receive(|intake| intake.udp(channel, &udp.udp(), &[]));
            let _ = self.recycled.try_send(udp);
        }
    }

    pub fn report(&self, ledger: &mut Ledger) {
        for channel in self.channels.iter() {
            let Progress { delivered, left_out, has_ended } = &self.progress[usize::from(channel)];
            let entry = &mut ledger.channels[usize::from(channel)];
            (entry.unfinished, entry.copies) = (!has_ended, left_out.copies);
            ledger.add_received(channel, delivered + left_out.dropped.total());
            left_out.dropped.report(&mut ledger.datagrams.dropped);
            counters::add(&mut ledger.upstream, "repeated_fragments", left_out.repeated);
            left_out.unreadable.report(&mut ledger.upstream);
        }
    }
}

impl CaptureReader {
    /// Reads to the end, or until the [`ReadAhead`] is dropped. A pipe can keep it for ever.
    pub fn run(mut self) {
        loop {
            let step = self.file.step(|| self.recycled.try_recv().unwrap_or_default());
            let is_last = matches!(step, Step::End(_));
            if self.steps.send(step).is_err() || is_last {
                return;
            }
        }
    }
}
