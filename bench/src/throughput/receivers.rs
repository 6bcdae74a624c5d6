//! Our own receivers, each run as a process. For every line on stdin, one prints its totals.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{hint, process, thread};

use anyhow::{Context, Result};
use clop::{ClopConfig, Device, Frame};
use nanet_sys::datagrams::Datagrams;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::UdpGroSegment;
use rustix::time::ClockId;

use super::image::{HEADER, SLOT, SLOTS, digest};
use crate::bare::{self, BareXdp, HEADERS};
use crate::process::own_cpu_time;

/// The ring that the card's consumer registers, and that the memcpy baseline fills.
const BUFFERS: usize = 1024;
const BUFFER_SIZE: usize = 64 << 10;

/// A poll that takes this long was interrupted by SIGSTOP, and is not timed.
pub const STOPPED: Duration = Duration::from_millis(20);

static RECEIVED: AtomicU64 = AtomicU64::new(0);
static BUSY: AtomicU64 = AtomicU64::new(0);

#[derive(clap::Args)]
pub struct Receive {
    kind: Kind,
    interface: String,
    /// Of an AF_XDP socket.
    frames: u32,
    /// Of a datagram.
    size: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Consumer,
    FrameReader,
    XdpDrop,
    XdpCopy,
    Recvmmsg,
    RecvmmsgGro,
    RecvmmsgGroCopy,
    RecvmmsgFrame,
    RecvmmsgFrames,
}

pub fn receive(&Receive { kind, ref interface, frames, size }: &Receive) -> Result<()> {
    match kind {
        Kind::Consumer => consume(),
        Kind::FrameReader => read_frames(),
        Kind::XdpDrop => {
            let mut xdp = BareXdp::open(interface, frames)?;
            spin(|count| xdp.socket.receive(|packets| *count = packets.count()) > 0)
        }
        Kind::XdpCopy => copy(BareXdp::open(interface, frames)?),
        Kind::Recvmmsg | Kind::RecvmmsgGro => read_socket(size, kind == Kind::RecvmmsgGro, |_| {}),
        Kind::RecvmmsgGroCopy => {
            let mut ring = PlainRing::new();
            read_socket(size, true, |bundle| hint::black_box(&mut ring).append(bundle))
        }
        Kind::RecvmmsgFrame => assemble(1),
        Kind::RecvmmsgFrames => assemble(BUFFERS * BUFFER_SIZE / (SLOTS as usize * SLOT)),
    }
}

/// The card's application. Like the baselines, it does not read what has been copied for it.
fn consume() -> Result<()> {
    let mut ring = Device::open_default()?.register(ClopConfig::new(BUFFERS, BUFFER_SIZE))?;
    answer_queries(|| own_cpu_time(ClockId::ProcessCPUTime));
    while let Some(buffer) = ring.wait()? {
        RECEIVED.fetch_add(buffer.event().records as u64, Relaxed);
    }
    Ok(())
}

/// The card's application for a detector's frames.
fn read_frames() -> Result<()> {
    let mut ring = Device::open_default()?.register(ClopConfig::default())?;
    answer_queries(|| 0);
    while let Some(buffer) = ring.wait()? {
        for record in buffer.records() {
            print_digest(Frame::parse(record).context("a record is no frame")?.array());
        }
    }
    Ok(())
}

/// Puts each payload in its place among `kept` frames, and reads a frame when its last slot has
/// come. It knows nothing of loss, disorder or restarts.
fn assemble(kept: usize) -> Result<()> {
    let mut frames = vec![vec![1; SLOTS as usize * SLOT]; kept];
    read_socket(HEADER + SLOT, true, |bundle| {
        for datagram in bundle.as_chunks::<{ HEADER + SLOT }>().0 {
            // The low bytes of the frame's, the module's and the packet's number.
            let [key, module, packet] = [0, 34, 12].map(|at| usize::from(datagram[at]));
            let (frame, slot) = (&mut frames[key % kept], module * 128 + packet);
            frame[slot * SLOT..][..SLOT].copy_from_slice(&datagram[HEADER..]);
            if slot as u64 == SLOTS - 1 {
                print_digest(frame);
            }
        }
    })
}

fn print_digest(pixels: &[u8]) {
    let _ = writeln!(io::stdout(), "frame: {:016x}", digest(pixels));
}

/// As much memory as the card's consumer has, which the memcpy baselines fill in order.
struct PlainRing {
    bytes: Vec<u8>,
    offset: usize,
}

impl PlainRing {
    fn new() -> Self {
        Self { bytes: vec![1; BUFFERS * BUFFER_SIZE], offset: 0 }
    }

    #[inline(always)]
    fn append(&mut self, piece: &[u8]) {
        let start = if self.offset + piece.len() > self.bytes.len() { 0 } else { self.offset };
        self.offset = start + piece.len();
        self.bytes[start..self.offset].copy_from_slice(piece);
    }
}

fn copy(mut xdp: BareXdp) -> Result<()> {
    let mut ring = PlainRing::new();
    spin(|count| {
        xdp.socket.receive(|packets| {
            for (head, tail) in packets {
                [&head[HEADERS..]].iter().chain(tail).for_each(|piece| ring.append(piece));
                *count += 1;
            }
            hint::black_box(&mut ring);
        }) > 0
    })
}

/// The recvmmsg baseline. It spins, so the sender's core need not wake it, and it makes no copy
/// beyond the kernel's unless `deliver` does.
fn read_socket(size: usize, gro: bool, mut deliver: impl FnMut(&[u8])) -> Result<()> {
    // Nanoseconds to leave a drained socket alone: each look contends with the sender for its lock.
    const REST: u64 = 50_000;
    let (socket, mut datagrams) = (bare::socket()?, Datagrams::<64>::new());
    setsockopt(&socket, UdpGroSegment, &gro)?;
    let mut next_look = 0;
    spin(|count| {
        if clop::now() < next_look {
            return false;
        }
        datagrams.receive(&socket);
        for (_, bundle) in datagrams.iter() {
            deliver(bundle);
            *count += bundle.len().div_ceil(size);
        }
        next_look = if *count < 64 && !datagrams.is_full() { clop::now() + REST } else { 0 };
        *count > 0
    })
}

/// Polls for ever, and times the polls that found something.
fn spin(mut poll: impl FnMut(&mut usize) -> bool) -> ! {
    answer_queries(|| BUSY.load(Relaxed));
    let mut before = clop::now();
    loop {
        let mut count = 0;
        let found = poll(&mut count);
        let now = clop::now();
        if found {
            let spent = Some(now - before).filter(|&spent| spent < STOPPED.as_nanos() as u64);
            BUSY.store(BUSY.load(Relaxed) + spent.unwrap_or(0), Relaxed);
            RECEIVED.store(RECEIVED.load(Relaxed) + count as u64, Relaxed);
        } else {
            hint::spin_loop();
        }
        before = now;
    }
}

/// The process ends with its stdin, so it cannot outlive the benchmark.
fn answer_queries(busy: fn() -> u64) {
    thread::spawn(move || {
        let answer = |_| writeln!(io::stdout(), "totals: {} {}", RECEIVED.load(Relaxed), busy());
        let answered = io::stdin().lines().try_for_each(|query| query.and_then(answer));
        process::exit(answered.is_err().into());
    });
}
