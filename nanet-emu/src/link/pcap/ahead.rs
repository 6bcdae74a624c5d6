//! Reads a capture on a thread of its own, so that a slow disk or a quiet pipe never keeps a poll
//! thread from its jobs, or from stopping.

use std::path::PathBuf;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::Capture;
use crate::engine::Engine;
use crate::error::{Context, Error, Result, note};
use crate::ledger::{self, DatagramLoss, Ledger, Tally};
use crate::protocol::KeptUdp;

/// How many datagrams it reads ahead.
const DEPTH: usize = 128;
/// How long a poll thread waits for the next, before it looks to its other work.
const PATIENCE: Duration = Duration::from_millis(2);

struct Datagram {
    time: u64,
    /// Its place among the file's records.
    position: u64,
    udp: KeptUdp,
}

/// What was beyond use, up to some point of the file.
#[derive(Clone, Copy, Default)]
struct Losses {
    dropped: Tally<DatagramLoss>,
    repeated: u64,
    unreadable: u64,
}

/// A datagram, the end, or the damage that ends it.
type Step = Result<Option<Datagram>>;

/// The poll thread's end.
pub struct ReadAhead {
    channel: u16,
    path: PathBuf,
    steps: Receiver<(Step, Losses)>,
    /// Takes each datagram's memory back, to be used again.
    spent: Sender<KeptUdp>,
    next: Option<Step>,
    losses: Losses,
    delivered: u64,
}

/// The other end, which must be given a thread.
pub struct CaptureReader {
    capture: Capture,
    steps: Sender<(Step, Losses)>,
    spent: Receiver<KeptUdp>,
}

impl ReadAhead {
    pub fn new(capture: Capture) -> (Self, CaptureReader) {
        let (read, steps) = crossbeam_channel::bounded(DEPTH);
        let (spent, returned) = crossbeam_channel::bounded(DEPTH + 2);
        let (channel, path) = (capture.channel, capture.path.clone());
        let ahead = Self {
            channel,
            path,
            steps,
            spent,
            next: None,
            losses: Losses::default(),
            delivered: 0,
        };
        (ahead, CaptureReader { capture, steps: read, spent: returned })
    }

    /// The time of the next datagram, or `None` at the end.
    pub fn peek(&mut self) -> Poll<Result<Option<u64>>> {
        let step = match &mut self.next {
            Some(step) => step,
            empty => empty.insert(match self.steps.recv_timeout(PATIENCE) {
                Ok((step, losses)) => {
                    self.losses = losses;
                    step
                }
                Err(RecvTimeoutError::Timeout) => return Poll::Pending,
                Err(RecvTimeoutError::Disconnected) => {
                    Err(Error::new("a capture's reader has died"))
                }
            }),
        };
        Poll::Ready(
            step.as_ref().map(|next| next.as_ref().map(|next| next.time)).map_err(Error::clone),
        )
    }

    /// Whether it reads the same file as `other`, and its next datagram comes earlier there.
    pub fn precedes(&self, other: &Self) -> bool {
        matches!((&self.next, &other.next), (Some(Ok(Some(ours))), Some(Ok(Some(theirs))))
            if ours.position < theirs.position && self.path == other.path)
    }

    /// Gives the engine the datagram that [`Self::peek`] found.
    pub fn deliver(&mut self, engine: &mut Engine) {
        if let Some(Ok(Some(Datagram { udp, .. }))) = self.next.take() {
            self.delivered += 1;
            engine.receive(|intake| intake.udp(self.channel, &udp.udp(), &[]));
            let _ = self.spent.try_send(udp);
        }
    }

    /// Says so if the card stops before the end of the file.
    pub fn warn_if_unfinished(&self) {
        if self.is_unfinished() {
            let (name, count) = (self.path.display(), self.delivered);
            note!("warning: the card stopped before the end of {name}, after {count} datagrams");
        }
    }

    fn is_unfinished(&self) -> bool {
        !matches!(self.next, Some(Ok(None) | Err(_)))
    }

    pub fn report(&self, ledger: &mut Ledger) {
        ledger.channels[usize::from(self.channel)].unfinished = self.is_unfinished();
        ledger.add_received(self.channel, self.delivered + self.losses.dropped.total());
        self.losses.dropped.report(&mut ledger.datagrams.dropped);
        ledger::add(&mut ledger.upstream, "repeated_fragments", self.losses.repeated);
        ledger::add(&mut ledger.upstream, "unknown_link_type", self.losses.unreadable);
    }
}

impl CaptureReader {
    /// Starts the thread. Nobody waits for it, since a pipe can keep it for ever.
    pub fn spawn(self) -> Result<()> {
        let thread = thread::Builder::new().name("nanet-read".into());
        thread.spawn(|| self.read_all()).map(drop).cannot("start a capture's reader")
    }

    fn read_all(mut self) {
        loop {
            let step = self.read();
            let (sieve, is_last) = (&self.capture.sieve, !matches!(step, Ok(Some(_))));
            let losses = Losses {
                dropped: sieve.dropped,
                repeated: sieve.repeated,
                unreadable: sieve.unreadable.values().sum(),
            };
            if self.steps.send((step, losses)).is_err() || is_last {
                return;
            }
        }
    }

    fn read(&mut self) -> Step {
        let Some(time) = self.capture.peek()? else { return Ok(None) };
        let mut udp = self.spent.try_recv().unwrap_or_default();
        self.capture.take().into_iter().for_each(|taken| udp.keep(&taken));
        Ok(Some(Datagram { time, position: self.capture.position, udp }))
    }
}
