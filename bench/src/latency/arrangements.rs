//! Who sends, who polls and who reads the clock.

use std::net::UdpSocket;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{hint, thread};

use anyhow::Result;
use hdrhistogram::Histogram;
use nanet_sys::thread::join;
use nanet_traffic::{connect, pattern};

use super::probes::Probe;
use crate::report::Samples;
use crate::testbed::Testbed;

pub const SIZE: usize = 64;
/// 50 kpps, in nanoseconds.
const INTERVAL: u64 = 20_000;
/// After this many nanoseconds a datagram is taken as lost.
const LOSS_TIMEOUT_NS: u64 = 200_000_000;

pub struct Sender<'a> {
    pub testbed: &'a Testbed,
    socket: UdpSocket,
    duration: u64,
}

impl<'a> Sender<'a> {
    pub fn new(testbed: &'a Testbed, duration: Duration) -> Result<Self> {
        let socket = testbed.as_sender(|| Ok(connect(testbed.target(SIZE))?))?;
        Ok(Self { testbed, socket, duration: duration.as_nanos() as u64 })
    }

    /// Sends one datagram, and returns the time in it.
    pub fn send(&self) -> Result<u64> {
        let (mut payload, now) = ([0; SIZE], clop::now());
        pattern::write(&mut payload, 0, now);
        self.socket.send(&payload)?;
        Ok(now)
    }

    /// Sends at a steady pace on the sender's core, calling `then` after each. Returns the count.
    fn run(&self, mut then: impl FnMut(u64) -> Result<()> + Send) -> Result<u64> {
        self.testbed.as_sender(|| {
            let (end, mut sent) = (clop::now() + self.duration, 0);
            while clop::now() < end {
                let sent_at = self.send()?;
                sent += 1;
                then(sent_at)?;
                while clop::now() < sent_at + INTERVAL {
                    hint::spin_loop();
                }
            }
            Ok(sent)
        })
    }
}

/// The sending thread polls `probe` for each datagram before it sends the next.
pub fn inline(sender: &Sender<'_>, probe: &mut dyn Probe) -> Result<Samples> {
    let mut histogram = Histogram::new(3)?;
    let sent = sender.run(|sent_at| {
        let mut latency = None;
        while latency.is_none() && clop::now() - sent_at < LOSS_TIMEOUT_NS {
            probe.poll(&mut |stamp| latency = (stamp == sent_at).then(|| clop::now() - sent_at))?;
        }
        Ok(latency.map_or(Ok(()), |latency| histogram.record(latency))?)
    })?;
    Ok(Samples { histogram, sent })
}

/// As [`inline`], but `probe` is polled on the other core, and hands over one word in one cache
/// line: the least that any poller could.
pub fn relayed(sender: &Sender<'_>, probe: &mut dyn Probe) -> Result<Samples> {
    #[repr(align(128))]
    struct Mailbox(AtomicU64);

    impl Probe for &Mailbox {
        fn poll(&mut self, arrived: &mut dyn FnMut(u64)) -> Result<()> {
            arrived(self.0.load(Relaxed));
            Ok(())
        }
    }

    let mailbox = Mailbox(AtomicU64::new(0));
    let hand_over = |stamp| mailbox.0.store(stamp, Relaxed);
    beside(sender.testbed, probe, hand_over, || inline(sender, &mut &mailbox))
}

/// The sender never waits. `probe` is polled on the other core, and the clock is read there.
pub fn apart(sender: &Sender<'_>, probe: &mut dyn Probe) -> Result<Samples> {
    let mut histogram = Histogram::new_with_max(1 << 40, 3)?;
    let record = |stamp| histogram.saturating_record(clop::now().saturating_sub(stamp));
    let sent = beside(sender.testbed, probe, record, || sender.run(|_| Ok(())))?;
    Ok(Samples { histogram, sent })
}

/// Polls `probe` on the receiver's core while `work` is done.
fn beside<T>(
    testbed: &Testbed,
    probe: &mut dyn Probe,
    mut arrived: impl FnMut(u64) + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    const SETTLE: Duration = Duration::from_millis(10);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let poller = scope.spawn(|| {
            testbed.as_receiver(|| {
                while !done.load(Relaxed) {
                    probe.poll(&mut arrived)?;
                }
                Ok(())
            })
        });
        thread::sleep(SETTLE);
        let outcome = work();
        thread::sleep(SETTLE);
        done.store(true, Relaxed);
        join(poller).and(outcome)
    })
}
