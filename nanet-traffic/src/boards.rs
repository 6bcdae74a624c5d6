//! Sends what simulated boards would, each from a port of its own.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use nanet_sys::error::{Context, Result};

use super::playback::wait_until;
use super::saved::Planned;
use super::{Outcome, connect};

/// Sends each packet at its own time, until they end or `stop` is set.
pub fn send_boards(
    to: SocketAddr,
    packets: impl Iterator<Item = Planned>,
    stop: &AtomicBool,
) -> Result<Outcome> {
    let send = || {
        let boards = (0..na62::BOARDS).map(|_| connect(to)).collect::<io::Result<Vec<_>>>()?;
        let (start, mut outcome) = (Instant::now(), Outcome::default());
        for (at, board, bytes) in packets {
            if wait_until(start, at as f64 / 1e9, stop).is_none() {
                break;
            }
            let socket = &boards[usize::from(board)];
            match socket.send(&bytes) {
                // The ICMP error of an earlier datagram. This one was not sent.
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                    outcome.refused = true;
                    socket.send(&bytes)?
                }
                sent => sent?,
            };
            outcome.sent += 1;
        }
        io::Result::Ok(Outcome { elapsed: start.elapsed(), ..outcome })
    };
    send().cannot(format!("send to {to}"))
}
