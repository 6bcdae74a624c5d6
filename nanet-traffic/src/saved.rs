//! Writes generated traffic to a capture. Nothing here reads a clock, so the file repeats exactly.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use nanet_capture::CaptureWriter;
use nanet_engine::units::nanoseconds;
use nanet_sys::error::{Context, Result};
use nanet_sys::output::Policy;

use super::{Generator, pattern};

/// Made-up addresses come from the ranges set aside for benchmarks. The port is NA62's.
pub const CARD: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 58913);
const FIRST_SOURCE_PORT: u16 = 50_000;
/// Datagrams a second, when none are asked for.
const RATE: u64 = 100_000;

/// A datagram's time in nanoseconds, its flow, and its payload.
pub type Planned = (u64, u16, Vec<u8>);

/// The made-up sender of a flow.
pub fn sender(to: SocketAddr, flow: u16) -> SocketAddr {
    let detector: IpAddr = match to {
        SocketAddr::V4(_) => Ipv4Addr::new(198, 18, 0, 2).into(),
        SocketAddr::V6(_) => Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 2).into(),
    };
    (detector, FIRST_SOURCE_PORT + flow).into()
}

/// Writes until the datagrams end or `stop` is set, and says how many there were.
pub fn save(
    path: &Path,
    policy: Policy,
    to: SocketAddr,
    datagrams: impl Iterator<Item = Planned>,
    stop: &AtomicBool,
) -> Result<u64> {
    let (mut file, mut count) = (CaptureWriter::create(path, policy)?, 0);
    let mut wanted = datagrams.take_while(|_| !stop.load(Ordering::Relaxed));
    let written = wanted.try_for_each(|(time, flow, payload)| {
        count += 1;
        file.write(time, sender(to, flow), to, &payload)
    });
    (written.and_then(|()| file.finish()).cannot(format!("write {}", path.display()))).map_err(
        |error| match error.raw_os_error() {
            Some(libc::EPIPE) => error.help("its reader has left early; lower --count"),
            _ => error.help("make room, or lower --count"),
        },
    )?;
    Ok(count)
}

/// What `generator` would send, evenly spaced from time 0, with its flows in turn. With
/// `together`, each round of the flows has the time of its first.
pub fn planned(generator: &Generator, together: bool) -> Result<impl Iterator<Item = Planned>> {
    generator.check()?;
    let (size, flows) = (generator.size, generator.flows as u64);
    let (rate, end) = (u128::from(generator.rate.unwrap_or(RATE)), nanoseconds(generator.duration));
    Ok((0..generator.count).map_while(move |index| {
        let slot = if together { index - index % flows } else { index };
        let time = (u128::from(slot) * 1_000_000_000).checked_div(rate)?.try_into().ok()?;
        let mut payload = vec![0; size];
        pattern::write(&mut payload, index / flows, time);
        (time < end).then_some((time, (index % flows) as u16, payload))
    }))
}
