//! What is done by the clock, on a thread beside the workers: flushing a file that gets nothing,
//! the progress, the picture, and deciding when to leave.

use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use clop::Meter;
use clop::binding::lock;
use log::info;
use nanet_engine::units::{nanoseconds, show_size};

use crate::card::Card;
use crate::preview::Preview;
use crate::writer::{Tally, Writer};

const TICK: Duration = Duration::from_millis(50);
const PICTURE_INTERVAL: Duration = Duration::from_secs(1);
/// Ctrl-C reaches the card too, whose last frames are then still to come. This long after a signal,
/// silence or a new arrival shows that the card is done or is going on.
const SIGNAL_GRACE: Duration = Duration::from_millis(300);
/// How long a card that stops waits for its applications.
const LONGEST_STOP: Duration = Duration::from_secs(5);

pub struct Watch<'a, 'w> {
    pub writer: &'a Mutex<Writer<'w>>,
    pub card: &'a Card,
    pub meter: Meter,
    pub idle_exit: Option<Duration>,
    pub is_signalled: &'a AtomicBool,
    /// Tells the workers to finish the ring.
    pub is_leaving: &'a AtomicBool,
}

impl Watch<'_, '_> {
    /// Runs until the sender of `done` is dropped, or a flush fails.
    pub fn run(&self, done: Receiver<()>, mut preview: Option<&mut Preview>) -> Result<()> {
        let (mut progress, mut pictured) = (Progress::new(), None::<Instant>);
        let (mut buffers, mut busy_at, mut signalled_at) = (0, clop::now(), None);
        while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let mut writer = lock(self.writer);
            writer.flush_if_due()?;
            let (ring, now) = (self.meter.totals(), clop::now());
            // Waiting for the disk is no silence.
            if ring.buffers != buffers {
                (buffers, busy_at) = (writer.buffers, now);
            }
            let (total, last_arrival) = (writer.total, writer.last_arrival);
            let is_picture_due = pictured.is_none_or(|at| at.elapsed() >= PICTURE_INTERVAL);
            let latest = writer.latest.take_if(|_| is_picture_due);
            drop(writer);

            let has_passed = |since: u64, time| now.saturating_sub(since) >= nanoseconds(time);
            // Nor is a stage's wait for a source.
            let is_quiet = |since, time| has_passed(since, time) && !self.card.holds_records();
            let is_idle = buffers > 0 && self.idle_exit.is_some_and(|idle| is_quiet(busy_at, idle));
            let is_stopped = self.is_signalled.load(Relaxed) && {
                let at = *signalled_at.get_or_insert(now);
                let goes_on =
                    self.card.device.is_live() && last_arrival > at + nanoseconds(SIGNAL_GRACE);
                goes_on || is_quiet(at.max(busy_at), SIGNAL_GRACE) || has_passed(at, LONGEST_STOP)
            };
            self.is_leaving.fetch_or(is_idle || is_stopped, Relaxed);

            progress.show(total, ring.lost);
            if let Some((preview, buffer)) = preview.as_mut().zip(latest) {
                preview.show(buffer, self.card);
                pictured = Some(Instant::now());
            }
        }
        Ok(())
    }
}

struct Progress {
    interval: Duration,
    shown: Tally,
    shown_at: Instant,
}

impl Progress {
    fn new() -> Self {
        let interval = Duration::from_secs(if io::stderr().is_terminal() { 1 } else { 10 });
        Self { interval, shown: Tally::default(), shown_at: Instant::now() }
    }

    /// Logs the first frames at once, and from then on each interval that had any.
    fn show(&mut self, total: Tally, lost: u64) {
        let (seconds, before) = (self.shown_at.elapsed().as_secs_f64(), self.shown);
        if before == Tally::default() && total != before {
            info!("the first data has come");
        } else if seconds < self.interval.as_secs_f64() {
            return;
        } else if total != before {
            let bytes = show_size(((total.bytes - before.bytes) as f64 / seconds) as usize);
            info!("{total}, at {bytes} a second; {lost} lost");
        }
        (self.shown, self.shown_at) = (total, Instant::now());
    }
}
