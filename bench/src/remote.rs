//! A card on one host, measured from another over the real network.
//!
//! All of it goes through the card's one channel. A datagram's first byte tells its kind: test
//! traffic starts with a zero, and the rest is answered.

use std::net::{SocketAddr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};
use std::{env, hint, io};

use anyhow::{Context, Result, bail};
use clop::{ClopConfig, Device, Poll, TransmitConfig};
use nanet_testbed::card;
use nanet_traffic::{Generator, Outcome, connect};

use crate::latency;
use crate::plan::Plan;
use crate::process::{CARD, myself};
use crate::report::{Host, Latency, Report, Samples, Throughput};
use crate::throughput::search::{Reading, Subject, zero_loss};

/// Answered with itself.
const ECHO: u8 = b'e';
/// Answered with its first 9 bytes and then the count of test datagrams, or the host as JSON.
const COUNT: u8 = b'c';
const HOST: u8 = b'h';
/// The kind and a serial number.
const HEAD: usize = 9;
const ECHO_SIZE: usize = 64;
/// No answer is longer than its question, so a forged sender gains nothing.
const QUESTION_SIZE: usize = 512;

#[derive(clap::Args)]
pub struct Serve {
    /// Where to receive: xdp:IFACE:PORT or udp:ADDR:PORT
    #[arg(long, value_name = "SPEC")]
    channel: String,
    /// Further options for `nanet-emu run`, such as --poll spin --cpus 3
    #[arg(last = true)]
    card: Vec<String>,
}

/// Becomes the card, with [`answer`] as its command.
pub fn serve(options: &Serve) -> Result<()> {
    let device = env::temp_dir().join(format!("nanet-bench-{}", std::process::id()));
    let mut card = myself()?;
    card.arg0(CARD).args(["run", "--channel", &options.channel]).args(&options.card);
    // The search for the highest rate overloads it on purpose.
    let has_rule = options.card.iter().any(|option| option.ends_with("-loss"));
    card.args((!has_rule).then_some("--allow-loss"));
    card.env("NANET_DEVICE", device).arg("--").arg(env::current_exe()?).arg("answer");
    Err(card.exec().into())
}

pub fn answer() -> Result<()> {
    let device = Device::open_default()?;
    let traffic = ClopConfig::new(1024, 256 << 10).match_bits(0, 0, u64::MAX >> 8);
    let questions =
        ClopConfig::new(256, QUESTION_SIZE).max_records(1).spin(Duration::from_micros(50));
    let mut rings = [device.register(traffic)?, device.register(questions)?];
    let mut transmitter = device.transmitter(TransmitConfig::new(0))?;
    let channel = card::ledger(&device)?.channels.remove(0);
    let host = serde_json::to_vec(&Host::receiving_on(&channel))?;

    let mut received = 0_u64;
    while let Poll::Ready((ring, buffer)) = clop::wait_any(&mut rings, Duration::MAX)? {
        let question = buffer.data();
        let answer = match (ring, question.first_chunk::<HEAD>()) {
            (0, _) => {
                received += buffer.event().records as u64;
                continue;
            }
            (_, Some([ECHO, ..])) => question,
            (_, Some(head @ [COUNT, ..])) => &[&head[..], &received.to_be_bytes()].concat(),
            (_, Some(head @ [HOST, ..])) => &[&head[..], &host].concat(),
            _ => continue,
        };
        if answer.len() <= question.len() {
            // With the queue full, the asker asks again or counts a loss.
            let _ = transmitter.send(buffer.side_table()[0].sender(), answer);
        }
    }
    Ok(())
}

/// The `serve` on another host.
pub struct Peer {
    socket: UdpSocket,
    serial: u64,
    generator: Generator,
}

impl Peer {
    /// Checks that the peer answers before any load is sent to it, and adds its host to `report`.
    pub fn connect(address: SocketAddr, threads: usize, report: &mut Report) -> Result<Self> {
        let socket = connect(address).with_context(|| format!("cannot reach {address}"))?;
        socket.set_nonblocking(true)?;
        let generator =
            Generator { flows: threads, threads, ..Generator::new(address, 0, 1 << 32) };
        let mut peer = Self { socket, serial: 0, generator };
        report.peer = Some(serde_json::from_slice(&peer.ask_with_retries(HOST, QUESTION_SIZE)?)?);
        Ok(peer)
    }

    pub fn throughput(&mut self, plan: &Plan) -> Result<Vec<Throughput>> {
        let mtu = match self.generator.to {
            SocketAddr::V4(_) => rustix::net::sockopt::ip_mtu(&self.socket)? as usize - 28,
            SocketAddr::V6(_) => rustix::net::sockopt::ipv6_mtu(&self.socket)? as usize - 48,
        };
        let (sizes, too_large): (Vec<usize>, _) =
            plan.sizes().iter().partition(|&&size| size <= mtu);
        for size in too_large {
            plan.skip(format!("{size} bytes: the path takes {mtu} unfragmented"));
        }
        let label = |size: &usize| format!("{size} bytes");
        let rounds = plan.interleave("throughput", sizes, label, |&size| {
            self.generator.size = size;
            zero_loss(self, plan.quick)
        })?;
        let row = |(size, rounds)| Throughput::new("nanet-emu", size, rounds);
        Ok(rounds.into_iter().map(row).collect())
    }

    /// From an ordinary socket here, through the card and its application, and back.
    pub fn round_trips(&mut self, plan: &Plan) -> Result<Vec<Latency>> {
        let label = |_: &()| "round trips".into();
        let rounds = plan.interleave("latency", [()], label, |()| {
            let (mut samples, start) = (Samples::default(), Instant::now());
            while start.elapsed() < plan.scale(latency::TRIAL) {
                let sent_at = clop::now();
                samples.sent += 1;
                if self.ask(ECHO, ECHO_SIZE)?.is_some() {
                    samples.histogram.record(clop::now() - sent_at)?;
                }
            }
            Ok(samples)
        })?;
        Ok(rounds.iter().map(|((), all)| Latency::new("round-trip", "nanet-emu", all)).collect())
    }

    fn ask_with_retries(&mut self, kind: u8, size: usize) -> Result<Vec<u8>> {
        for _ in 0..15 {
            if let Some(answer) = self.ask(kind, size)? {
                return Ok(answer);
            }
        }
        bail!(
            "{} does not answer\nhelp: run `nanet-bench serve` there, on an interface that has this address",
            self.generator.to
        )
    }

    /// The answer without its head, unless none comes in time.
    fn ask(&mut self, kind: u8, size: usize) -> io::Result<Option<Vec<u8>>> {
        self.serial += 1;
        let (mut question, mut answer) = ([0; QUESTION_SIZE], [0; QUESTION_SIZE]);
        question[0] = kind;
        question[1..HEAD].copy_from_slice(&self.serial.to_be_bytes());
        match self.socket.send(&question[..size]) {
            Err(cause) if cause.kind() != io::ErrorKind::ConnectionRefused => return Err(cause),
            _ => {}
        }
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(200) {
            match self.socket.recv(&mut answer) {
                Ok(length @ HEAD..) if answer[..HEAD] == question[..HEAD] => {
                    return Ok(Some(answer[HEAD..length].into()));
                }
                _ => hint::spin_loop(),
            }
        }
        Ok(None)
    }
}

impl Subject for Peer {
    fn send(&mut self, rate: Option<u64>, duration: Duration) -> Result<Outcome> {
        Ok(Generator { rate, duration, ..self.generator.clone() }.run(&false.into())?)
    }

    fn read(&mut self) -> Result<Reading> {
        let count = self.ask_with_retries(COUNT, ECHO_SIZE)?.try_into();
        let count = count.ok().context("the peer's count is garbled")?;
        Ok(Reading { received: u64::from_be_bytes(count), ..Reading::default() })
    }
}
