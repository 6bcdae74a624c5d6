use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use log::warn;
use nanet_capture::{Capture, Excerpt, Moment, Pauses};
use nanet_engine::units;
use nanet_sys::output;
use nanet_sys::socket::socket_address;
use nanet_traffic::Advance;
use nanet_traffic::playback::{Pace, Playback};
use nanet_traffic::reel::Reel;
use nanet_traffic::sockets::{OrdinarySockets, RawSockets, Sockets};

use super::{LOST, generate, print, print_error, stop_flag};
use crate::config::file_and_interface;
use crate::error::{Error, Result};

/// Less than this behind its pace is ordinary scheduling.
const NOTICEABLY_LATE: Duration = Duration::from_millis(50);
/// The most that is kept in memory for `--loop`.
const LOOP_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// A pcap or pcapng file, plain or compressed; with @N, only that interface of it
    #[arg(value_name = "FILE[@N]")]
    file: PathBuf,
    /// Where to send. Without a port, each datagram keeps its own
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = destination)]
    #[arg(required_unless_present = "interface")]
    to: Option<SocketAddr>,
    /// Send from each datagram's own address and port. Needs CAP_NET_RAW
    #[arg(long)]
    keep_addresses: bool,
    /// With --keep-addresses, send on this interface, whatever the routes say. Without --to, each
    /// datagram then goes to its own address
    #[arg(long, value_name = "IFACE", requires = "keep_addresses")]
    interface: Option<String>,
    /// Send only what the capture has for this port; repeat for several [default: all its UDP]
    #[arg(long, value_name = "PORT")]
    port: Vec<u16>,
    /// Go this many times as fast as the capture
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = speed)]
    speed: f64,
    /// Send this many datagrams a second, whatever the capture's times
    #[arg(long, value_name = "PPS", value_parser = generate::rate, conflicts_with = "speed")]
    rate: Option<u64>,
    /// Start this long after the first packet, or at a time in UTC such as 2026-12-26T19:48:07Z
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// End before this time, which is written in the same way
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Shorten every longer pause to this
    #[arg(long, value_name = "D", value_parser = units::duration)]
    max_gap: Option<Duration>,
    /// Send it this many times in all
    #[arg(long = "loop", value_name = "N", value_parser = units::count)]
    passes: Option<u64>,
    /// With --loop: keep this counter or time running, such as u32be@0. Repeat for several
    #[arg(long, value_name = "FIELD[,every=BYTES][,by=source|all]", requires = "passes")]
    advance: Vec<Advance>,
    /// Exit with status 0, not 3, after leaving out datagrams that cannot be sent
    #[arg(long)]
    allow_loss: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { file, to, keep_addresses, interface, port, speed, rate, allow_loss, .. } =
        arguments;
    let (file, only) = file_and_interface(file, "".as_ref());
    let _protected = output::protect(file);
    let excerpt = Excerpt::new(arguments.from, arguments.until, [file])?;
    let mut capture = Capture::part_to_send(file, port, excerpt)?.only(only);
    let mut sockets = match keep_addresses {
        true => Sockets::Raw(RawSockets::open(interface.as_deref())?),
        false => Sockets::Ordinary(OrdinarySockets::prepare()),
    };
    let pauses = Pauses::new(arguments.max_gap);
    let reel = arguments.passes.map(|_| load(&mut capture, pauses, &arguments.advance));
    let (reel, stop) = (reel.transpose()?, stop_flag()?);
    let pace = rate.map_or(Pace::Scaled(*speed), Pace::Rate);
    let playback = Playback::new(*to, pace, &mut sockets, &stop);
    let outcome = match reel.zip(arguments.passes) {
        Some((reel, passes)) => playback.repeat(&reel, passes)?,
        None => playback.stream(capture, pauses)?,
    };

    let (sent, seconds) = (outcome.sent, outcome.elapsed.as_secs_f64());
    let reached = sent as f64 / seconds.max(1e-9);
    print(format!(
        "sent {sent} datagrams, {} bytes, in {seconds:.3} s: {reached:.0} pps",
        outcome.bytes
    ))?;
    if outcome.late > NOTICEABLY_LATE {
        warn!(
            "it ended {:.3} s behind the pace asked\nhelp: ask for less",
            outcome.late.as_secs_f64()
        );
    }
    if outcome.left_out > 0 {
        let loss = Error::new(format!(
            "{} datagrams were left out: cut, malformed, too large, or with an address or port that cannot be used",
            outcome.left_out
        ))
        .help("the ledger of `nanet-emu run --channel pcap:FILE` names what is damaged");
        if !allow_loss {
            print_error(&loss);
            return Ok(LOST.into());
        }
        warn!("{loss}");
    }
    Ok(ExitCode::SUCCESS)
}

fn load(capture: &mut Capture, pauses: Pauses, advances: &[Advance]) -> Result<Reel> {
    let reel = Reel::load(capture, pauses, LOOP_BYTES)?;
    if capture.peek()?.is_some() {
        let most = units::show_size(LOOP_BYTES);
        return Err(Error::new(format!("--loop keeps the capture in memory, and at most {most}"))
            .help("pick a part with --from, --until or --port"));
    }
    reel.looped(advances)
}

/// Port 0 stands for none.
fn destination(text: &str) -> Result<SocketAddr> {
    match text.parse::<IpAddr>() {
        Ok(address) => Ok((address, 0).into()),
        Err(_) if text.ends_with(']') || !text.contains(':') => {
            socket_address(&format!("{text}:0"))
        }
        Err(_) => socket_address(text),
    }
}

fn speed(text: &str) -> Result<f64> {
    let speed = text.parse().ok().filter(|speed| (1e-9..=1e9).contains(speed));
    speed.ok_or_else(|| {
        Error::new(format!("`{text}` is not a speed from 1e-9 to 1e9: write 2, or 0.5 for half"))
    })
}
