//! `demo`: a generator, the card, and a consumer that verifies every byte.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::{Duration, Instant};

use clop::{ClopConfig, Device, Ring};
use hdrhistogram::Histogram;
use log::{info, warn};
use nanet_engine::units;
use nanet_sys::namespace::{Namespace, add_veth};
use nanet_sys::socket::socket_address;
use nanet_sys::thread::join;
use nanet_traffic::pattern::Verifier;
use nanet_traffic::{Generator, Outcome};

use super::{print, stop_flag};
use crate::card::{Card, OpenCard};
use crate::config::{Config, Spec};
use crate::error::{Context, Error, Result};
use crate::stage::Catalog;

/// The two ends of the veth pair, in the range that is reserved for benchmarks (RFC 2544).
const CARD: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const DETECTOR: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
const PORT: u16 = 58913;
const SIZE: usize = 1024;
const BUFFER_TIMEOUT: Duration = Duration::from_micros(350);
const XDP_RATE: u64 = 200_000;
/// Lower, since without privilege the socket's buffer may be small.
const UDP_RATE: u64 = 50_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to send
    #[arg(long, value_name = "D", default_value = "5s", value_parser = units::duration)]
    duration: Duration,
}

/// A running card, and how to reach it.
struct Setup {
    card: Card,
    /// Where the generator runs, if not here.
    detector: Option<Namespace>,
    target: SocketAddr,
    rate: u64,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let stop = stop_flag()?;
    let folder = tempfile::tempdir().cannot("make a temporary folder")?;
    let device = folder.path().join("device");
    let setup = Setup::on_xdp(&device).or_else(|refusal| {
        let cause = refusal.to_string();
        info!(
            "no AF_XDP ({}); using the udp link on loopback",
            cause.lines().next().unwrap_or_default()
        );
        info!("help: run the demo as root to see the fast path");
        Setup::on_loopback(&device)
    })?;
    let ring = Device::open(&device)?.register(ClopConfig::default().timeout(BUFFER_TIMEOUT))?;
    // With the application connected, nothing need be left on disk, however the demo ends.
    drop(folder);

    for channel in setup.card.ledger()?.channels {
        let (spec, mode, rate) = (channel.spec, channel.mode, setup.rate);
        info!(
            "generator -> {spec} ({mode}) -> CLOP -> consumer: {SIZE}-byte datagrams at {rate} pps"
        );
    }
    let (sent, consumed) = thread::scope(|scope| {
        let consumer = scope.spawn(|| consume(ring));
        let sent = setup.send(arguments.duration, &stop);
        let stopped = setup.card.stop();
        (stopped.and(sent), join(consumer))
    });
    let (sent, (verifier, latency), ledger) = (sent?, consumed?, setup.card.ledger()?);

    let [p50, p99, p999, max] =
        [0.5, 0.99, 0.999, 1.0].map(|at| latency.value_at_quantile(at) / 1000);
    print(format!(
        "sent       {} datagrams at {:.0} pps\n\
         verified   {verifier}\n\
         latency    p50 {p50} us, p99 {p99} us, p99.9 {p999} us, max {max} us \
         (from send to application, with up to {} us of gathering)\n{ledger}",
        sent.sent,
        sent.rate(),
        BUFFER_TIMEOUT.as_micros(),
    ))?;
    let is_sound = verifier.corrupt + verifier.out_of_order == 0
        && verifier.intact == ledger.records.delivered
        && ledger.balances();
    if !is_sound {
        return Err(Error::new("data was damaged, or a loss is unexplained")
            .help("please report this output"));
    }
    if let unseen @ 1.. = sent.sent.saturating_sub(ledger.datagrams.received) {
        warn!("the kernel dropped {unseen} datagrams on the sender's side of the wire");
    }
    Ok(())
}

impl Setup {
    fn on_xdp(device: &Path) -> Result<Self> {
        let (host, detector) = (Namespace::new()?, Namespace::new()?);
        add_veth([(&host, "card0", CARD), (&detector, "detector0", DETECTOR)], "")?;
        let spec = Spec::Xdp { interface: "card0".into(), queues: vec![], ports: vec![PORT] };
        let card = host.run(|| start(spec, device))??;
        Ok(Self { card, detector: Some(detector), target: (CARD, PORT).into(), rate: XDP_RATE })
    }

    fn on_loopback(device: &Path) -> Result<Self> {
        let card = start(Spec::Udp { address: (Ipv4Addr::LOCALHOST, 0).into() }, device)?;
        let target = socket_address(card.ledger()?.channels[0].spec.trim_start_matches("udp:"))?;
        Ok(Self { card, detector: None, target, rate: UDP_RATE })
    }

    /// Runs the generator, and shows the rates meanwhile.
    fn send(&self, duration: Duration, stop: &AtomicBool) -> Result<Outcome> {
        let count = (duration.as_secs_f64() * self.rate as f64) as u64;
        // A second to spare, so that a late generator still sends them all.
        let duration = duration + Duration::from_secs(1);
        let generator = Generator {
            rate: Some(self.rate),
            duration,
            ..Generator::new(self.target, SIZE, count)
        };
        thread::scope(|scope| {
            let sender = scope.spawn(|| {
                self.detector.iter().try_for_each(Namespace::enter)?;
                generator.run(stop)
            });
            let (start, mut shown, mut before) = (Instant::now(), Duration::ZERO, 0);
            while !sender.is_finished() {
                thread::sleep(Duration::from_millis(20));
                if start.elapsed().as_secs() > shown.as_secs() {
                    let (ledger, now) = (self.card.ledger()?, start.elapsed());
                    let rate =
                        (ledger.records.delivered - before) as f64 / (now - shown).as_secs_f64();
                    let (gigabits, lost) = (rate * SIZE as f64 * 8e-9, ledger.lost());
                    info!("{:4} s {rate:9.0} pps {gigabits:6.2} Gb/s {lost:6} lost", now.as_secs());
                    (shown, before) = (now, ledger.records.delivered);
                }
            }
            join(sender)
        })
    }
}

fn start(spec: Spec, device: &Path) -> Result<Card> {
    let config =
        Config { channels: vec![spec.into()], device: Some(device.into()), ..Config::default() };
    OpenCard::open(&config, &Catalog::default(), None)?.serve()
}

/// The application: verifies every record, and notes how long after sending it came.
fn consume(mut ring: Ring) -> Result<(Verifier, Histogram<u64>)> {
    let (mut verifier, mut latency) =
        (Verifier::default(), Histogram::new(3).cannot("make a histogram")?);
    while let Some(buffer) = ring.wait()? {
        let now = clop::now();
        for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
            if let Some(sent_at) = verifier.check(row.sender(), record) {
                latency.record(now.saturating_sub(sent_at)).cannot("record a latency")?;
            }
        }
    }
    Ok((verifier, latency))
}
