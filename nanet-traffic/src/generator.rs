//! Sends paced datagrams from ordinary sockets.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use clop_abi::send_queue::MAX_PAYLOAD;
use nanet_sys::error::{Context, Error, Result};
use nanet_sys::thread::join;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::UdpGsoSegment;

use super::pattern;

const MAX_SEGMENTS: usize = 64;
const MAX_FLOWS: usize = 1000;

/// Fills a payload in, given its sequence number and the time.
pub type Payload = dyn Fn(&mut [u8], u64, u64) + Sync;

#[derive(Clone, Debug)]
pub struct Generator {
    pub to: SocketAddr,
    pub size: usize,
    /// Datagrams a second, in all. `None` is as fast as it can.
    pub rate: Option<u64>,
    pub count: u64,
    pub duration: Duration,
    /// Source ports, each with a sequence of its own.
    pub flows: usize,
    pub threads: usize,
    /// Hand the kernel many datagrams at once, with `UDP_SEGMENT`.
    pub segment: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub sent: u64,
    pub elapsed: Duration,
    /// Whether the destination answered that nothing listens there.
    pub refused: bool,
}

impl Outcome {
    pub fn rate(&self) -> f64 {
        self.sent as f64 / self.elapsed.as_secs_f64().max(1e-9)
    }
}

impl Generator {
    /// One flow of `count` datagrams at full speed, for at most a minute.
    pub fn new(to: SocketAddr, size: usize, count: u64) -> Self {
        let duration = Duration::from_secs(60);
        Self { to, size, rate: None, count, duration, flows: 1, threads: 1, segment: true }
    }

    /// Sends until the count or the duration is reached, or `stop` is set.
    pub fn run(&self, stop: &AtomicBool) -> Result<Outcome> {
        self.run_with(stop, &pattern::write)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.size > MAX_PAYLOAD {
            let error = Error::new(format!("a datagram cannot hold {} bytes", self.size));
            return Err(error.help(format!("the most is {MAX_PAYLOAD}")));
        }
        let Self { flows, threads, .. } = *self;
        if !(1..=MAX_FLOWS).contains(&flows) || !(1..=flows).contains(&threads) {
            let error = Error::new(format!("cannot send {flows} flows from {threads} threads"));
            let help = format!("give 1 to {MAX_FLOWS} flows, and at least one for each thread");
            return Err(error.help(help));
        }
        Ok(())
    }

    /// The same as [`Self::run`], with other payloads than [`pattern`]'s.
    pub fn run_with(&self, stop: &AtomicBool, payload: &Payload) -> Result<Outcome> {
        self.check()?;
        let outcomes = thread::scope(|scope| {
            let spawn = |index| {
                let send = move || self.send_share(index, stop, payload);
                thread::Builder::new().spawn_scoped(scope, send)
            };
            let senders = (0..self.threads).map(spawn).collect::<io::Result<Vec<_>>>();
            let senders =
                senders.cannot(format!("start {} threads", self.threads)).map_err(|error| {
                    stop.store(true, Ordering::Relaxed);
                    error.help("ask for fewer, or raise `ulimit -u` and `ulimit -v`")
                })?;
            let outcomes = senders.into_iter().map(join).collect::<io::Result<Vec<Outcome>>>();
            outcomes.cannot(format!("send to {}", self.to))
        })?;
        Ok(outcomes.into_iter().fold(Outcome::default(), |all, one| Outcome {
            sent: all.sent + one.sent,
            elapsed: all.elapsed.max(one.elapsed),
            refused: all.refused || one.refused,
        }))
    }

    fn send_share(
        &self,
        index: usize,
        stop: &AtomicBool,
        payload: &Payload,
    ) -> io::Result<Outcome> {
        let threads = self.threads as u64;
        let share = |total: u64| total / threads + u64::from((index as u64) < total % threads);
        let (count, rate) = (share(self.count), self.rate.map(|rate| rate as f64 / threads as f64));
        let mut flows = (0..share(self.flows as u64))
            .map(|_| Flow::open(self))
            .collect::<io::Result<Vec<_>>>()?;
        let mut bytes = vec![0; MAX_PAYLOAD];

        let (start, mut sent, mut turn) = (Instant::now(), 0, 0);
        while sent < count && start.elapsed() < self.duration && !stop.load(Ordering::Relaxed) {
            // By the clock and not by the last send, so that a pause is made up for.
            let due = rate.map_or(count, |rate| {
                ((start.elapsed().as_secs_f64() * rate) as u64).saturating_add(1)
            });
            if let Some(rate) = rate.filter(|_| due <= sent) {
                let wait = sent as f64 / rate - start.elapsed().as_secs_f64();
                thread::sleep(Duration::from_secs_f64(wait.clamp(0.0, 0.05)));
                continue;
            }
            // A short run still reaches every flow.
            let wanted = (due.min(count) - sent).min(count.div_ceil(flows.len() as u64));
            sent += flows[turn].send(&mut bytes, self.size, wanted, payload)?;
            turn = (turn + 1) % flows.len();
        }
        let refused = flows.iter().any(|flow| flow.refused);
        Ok(Outcome { sent, elapsed: start.elapsed(), refused })
    }
}

struct Flow {
    socket: UdpSocket,
    sequence: u64,
    /// How many datagrams go in one send.
    segments: usize,
    refused: bool,
}

impl Flow {
    fn open(generator: &Generator) -> io::Result<Self> {
        let Generator { to, size, segment, .. } = *generator;
        let socket = connect(to)?;
        let segmented =
            segment && size > 0 && setsockopt(&socket, UdpGsoSegment, &(size as i32)).is_ok();
        let segments = if segmented { (MAX_PAYLOAD / size).min(MAX_SEGMENTS) } else { 1 };
        Ok(Self { socket, sequence: 0, segments, refused: false })
    }

    /// Sends up to `wanted` datagrams, and says how many.
    fn send(
        &mut self,
        bytes: &mut [u8],
        size: usize,
        wanted: u64,
        write: &Payload,
    ) -> io::Result<u64> {
        let count = wanted.min(self.segments as u64);
        let (bytes, now) = (&mut bytes[..count as usize * size], clop::now());
        for (payload, sequence) in bytes.chunks_exact_mut(size.max(1)).zip(self.sequence..) {
            write(payload, sequence, now);
        }
        let Err(cause) = self.socket.send(bytes) else {
            self.sequence += count;
            return Ok(count);
        };
        let is_segmenting =
            nix::sys::socket::getsockopt(&self.socket, UdpGsoSegment).is_ok_and(|size| size > 0);
        match cause.raw_os_error() {
            // The ICMP error of an earlier datagram. This one was not sent.
            Some(libc::ECONNREFUSED) => self.refused = true,
            Some(libc::EINTR | libc::ENOBUFS) => {}
            // The kernel does not segment what it must also fragment.
            Some(libc::EINVAL | libc::EMSGSIZE | libc::EIO) if is_segmenting => {
                setsockopt(&self.socket, UdpGsoSegment, &0)?;
                self.segments = 1;
            }
            _ => return Err(cause),
        }
        Ok(0)
    }
}

/// A socket on a port of its own, which sends to `to`.
pub fn connect(to: SocketAddr) -> io::Result<UdpSocket> {
    let socket = match to {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    socket.set_broadcast(true)?;
    socket.connect(to)?;
    Ok(socket)
}
