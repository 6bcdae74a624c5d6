//! Sends a capture's UDP payloads, on time.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nanet_capture::Capture;
use nanet_sys::error::Result;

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

#[derive(Clone, Copy, Debug)]
pub struct Playback {
    /// With port 0, each datagram keeps its own. With `None`, it keeps its address too.
    pub to: Option<SocketAddr>,
    pub pace: Pace,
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

impl Playback {
    /// Sends until the capture ends, or `stop` is set.
    pub fn run(
        &self,
        mut capture: Capture,
        mut sockets: Sockets,
        stop: &AtomicBool,
    ) -> Result<Played> {
        let mut played = Played::default();
        let (first, start) = (capture.peek()?.unwrap_or(0), Instant::now());
        while let Some(time) = capture.peek()? {
            let due = match self.pace {
                Pace::Scaled(speed) => (time - first) as f64 * 1e-9 / speed,
                Pace::Rate(rate) => played.sent as f64 / rate as f64,
            };
            let Some((late, udp)) = wait_until(start, due, stop).zip(capture.take()) else { break };
            let mut to = self.to.unwrap_or(udp.destination());
            if to.port() == 0 {
                to.set_port(udp.destination_port());
            }
            match udp.payload(&[]).and_then(|all| all.whole()).filter(|_| to.port() != 0) {
                Some(payload) if sockets.send(udp.sender(), to, payload)? => {
                    played.bytes += payload.len() as u64;
                    (played.sent, played.late) = (played.sent + 1, late);
                }
                _ => played.left_out += 1,
            }
        }
        let left_out = played.left_out + capture.unusable();
        Ok(Played { left_out, elapsed: start.elapsed(), ..played })
    }
}

/// Sleeps until `due` seconds after `start`, and says how late it then is. `None` if told to stop.
fn wait_until(start: Instant, due: f64, stop: &AtomicBool) -> Option<Duration> {
    while !stop.load(Ordering::Relaxed) {
        let left = due - start.elapsed().as_secs_f64();
        if left <= 0.0 {
            return Some(Duration::from_secs_f64(left.abs()));
        }
        thread::sleep(Duration::from_secs_f64(left.min(CHECK_INTERVAL_SECONDS)));
    }
    None
}
