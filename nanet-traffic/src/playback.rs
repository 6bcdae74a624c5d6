//! Sends a capture's UDP payloads, on time.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nanet_capture::{Capture, Pauses};
use nanet_sys::error::Result;

use super::reel::{Envelope, Reel};
use super::sockets::Sockets;

/// How soon a signal is noticed, in seconds.
const CHECK_INTERVAL_SECONDS: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// The capture's own, this many times as fast.
    Scaled(f64),
    /// Datagrams a second.
    Rate(u64),
}

pub struct Playback<'a> {
    /// With port 0, each datagram keeps its own. With `None`, it keeps its address too.
    to: Option<SocketAddr>,
    pace: Pace,
    sockets: &'a mut Sockets,
    stop: &'a AtomicBool,
    /// The first datagram's time in the capture, and on the clock.
    start: Option<(u64, Instant)>,
    played: Played,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Played {
    pub sent: u64,
    pub bytes: u64,
    pub left_out: u64,
    pub elapsed: Duration,
    /// How long after its time the last one went.
    pub late: Duration,
}

impl<'a> Playback<'a> {
    pub fn new(
        to: Option<SocketAddr>,
        pace: Pace,
        sockets: &'a mut Sockets,
        stop: &'a AtomicBool,
    ) -> Self {
        Self { to, pace, sockets, stop, start: None, played: Played::default() }
    }

    /// Sends until the capture ends, or `stop` is set.
    pub fn stream(mut self, mut capture: Capture, mut pauses: Pauses) -> Result<Played> {
        while let Some((time, udp)) = capture.peek()?.zip(capture.take()) {
            let envelope =
                Envelope { time: pauses.shorten(time), from: udp.sender(), to: udp.destination() };
            match udp.payload(&[]).and_then(|all| all.whole()) {
                Some(payload) if !self.send(envelope, payload)? => break,
                Some(_) => {}
                None => self.played.left_out += 1,
            }
        }
        self.played.left_out += capture.unusable();
        Ok(self.finish())
    }

    /// Sends the reel so many times, or until `stop` is set.
    pub fn repeat(mut self, reel: &Reel, passes: u64) -> Result<Played> {
        let mut payload = Vec::new();
        for index in 0..reel.count().saturating_mul(passes) {
            let (envelope, _) = reel.get(index, &mut payload);
            if !self.send(envelope, &payload)? {
                break;
            }
        }
        self.played.left_out += reel.left_out;
        Ok(self.finish())
    }

    /// Waits until the datagram is due, and sends it. Returns false if told to stop.
    pub fn send(&mut self, envelope: Envelope, payload: &[u8]) -> Result<bool> {
        let (first, start) = *self.start.get_or_insert_with(|| (envelope.time, Instant::now()));
        let played = &mut self.played;
        let due = match self.pace {
            Pace::Scaled(speed) => (envelope.time - first) as f64 * 1e-9 / speed,
            Pace::Rate(rate) => played.sent as f64 / rate as f64,
        };
        let Some(late) = wait_until(start, due, self.stop) else { return Ok(false) };
        let mut to = self.to.unwrap_or(envelope.to);
        if to.port() == 0 {
            to.set_port(envelope.to.port());
        }
        if to.port() != 0 && self.sockets.send(envelope.from, to, payload)? {
            played.bytes += payload.len() as u64;
            (played.sent, played.late) = (played.sent + 1, late);
        } else {
            played.left_out += 1;
        }
        Ok(true)
    }

    pub fn finish(self) -> Played {
        let elapsed = self.start.map(|(_, start)| start.elapsed()).unwrap_or_default();
        Played { elapsed, ..self.played }
    }
}

/// Sleeps until `due` seconds after `start`, and says how late it then is. `None` if told to stop.
pub(crate) fn wait_until(start: Instant, due: f64, stop: &AtomicBool) -> Option<Duration> {
    while !stop.load(Ordering::Relaxed) {
        let left = due - start.elapsed().as_secs_f64();
        if left <= 0.0 {
            return Some(Duration::from_secs_f64(left.abs()));
        }
        thread::sleep(Duration::from_secs_f64(left.min(CHECK_INTERVAL_SECONDS)));
    }
    None
}
