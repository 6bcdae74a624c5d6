//! The datagrams of the trials: a capture's, or those that `gen` makes.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clop_abi::send_queue::MAX_PAYLOAD;
use na62::sim::{self, Beam, Packet, Readout};
use nanet_capture::{Capture, Excerpt, Moment, Pauses};
use nanet_emu::config::{Config, file_and_interface};
use nanet_engine::units;
use nanet_traffic::reel::{Envelope, Reel};
use nanet_traffic::{Advance, jungfrau, pattern, saved};

/// The most that is read of a capture.
const CAPTURE_BYTES: usize = 256 << 20;
/// A simulated beam cannot be looped, so it has this many events for each second of a trial.
const BEAM_EVENTS: f64 = 1e6;
const MOST_BEAM_EVENTS: u32 = 4_000_000;
/// How many different frames the simulated detector has.
const FRAMES: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Traffic")]
pub struct Source {
    /// A pcap or pcapng file; with @N, only that interface of it [default: what --format makes]
    #[arg(long, value_name = "FILE[@N]", conflicts_with_all = ["format", "size", "flows"])]
    pub capture: Option<PathBuf>,
    /// Take only what it has for this port; repeat for several [default: the configuration's, or all]
    #[arg(long, value_name = "PORT", requires = "capture")]
    port: Vec<u16>,
    /// Start this long after its first packet, or at this time in UTC
    #[arg(long, value_name = "TIME", requires = "capture")]
    from: Option<Moment>,
    /// End before this time
    #[arg(long, value_name = "TIME", requires = "capture")]
    until: Option<Moment>,
    /// Shorten its longer pauses to this, before it is sped up or slowed down
    #[arg(long, value_name = "D", value_parser = units::duration, requires = "capture")]
    max_gap: Option<Duration>,
    /// Play it at most this many times in a trial [default: as often as the rate takes]
    #[arg(long = "loop", value_name = "N", value_parser = units::count, requires = "capture")]
    passes: Option<u64>,
    /// Keep this counter or time running from pass to pass, such as u32be@0. Repeat for several
    #[arg(long, value_name = "FIELD[,every=BYTES][,by=source|all]", requires = "capture")]
    advance: Vec<Advance>,
    /// What `nanet-emu gen` makes in this format
    #[arg(long, default_value = "pattern")]
    format: Format,
    /// Payload bytes of the pattern
    #[arg(long, value_name = "BYTES", default_value = "1024", value_parser = units::size)]
    size: usize,
    /// Senders of the pattern, each with a sequence of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    flows: u16,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Pattern,
    Na62Rich,
    Na62Mep,
    Jungfrau,
}

pub struct Traffic {
    reel: Reel,
    /// Whether each payload is made anew, since all of its bytes follow from its number.
    is_pattern: bool,
    /// The card's channel, by source.
    channels: Vec<u16>,
    /// The most datagrams in a trial.
    pub most: u64,
    /// What the report should say about it.
    pub notes: Vec<String>,
}

/// One datagram of a trial.
pub struct Datagram<'a> {
    pub envelope: Envelope,
    pub source: usize,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl Source {
    pub fn open(&self, config: &Config, trial: Duration) -> Result<Traffic> {
        let ports = Vec::from_iter(config.channels.iter().map(|channel| channel.spec.ports()));
        let (mut notes, mut advances) = (Vec::new(), self.advance.clone());
        let (reel, passes) = match (&self.capture, self.format) {
            (Some(name), _) => {
                let (file, only) = file_and_interface(name, "".as_ref());
                let takes_all = !self.port.is_empty() || ports.iter().any(Vec::is_empty);
                let wanted = if takes_all { self.port.clone() } else { ports.concat() };
                let excerpt = Excerpt::new(self.from, self.until, [file])?;
                let mut capture = Capture::part_to_send(file, &wanted, excerpt)?.only(only);
                let reel = Reel::load(&mut capture, Pauses::new(self.max_gap), CAPTURE_BYTES)?;
                ensure!(
                    reel.count() > 0,
                    "{} has no datagram{}\nhelp: check --port, --from and --until; `nanet-emu inspect` lists its flows",
                    name.display(),
                    if wanted.is_empty() {
                        String::new()
                    } else {
                        format!(" for the ports {wanted:?}")
                    }
                );
                if capture.peek()?.is_some() {
                    notes.push(format!(
                        "Only the capture's first {} datagrams are used.",
                        reel.count()
                    ));
                }
                if reel.left_out > 0 {
                    notes.push(format!(
                        "{} damaged datagrams of the capture are left out.",
                        reel.left_out
                    ));
                }
                (reel, self.passes.unwrap_or(u64::MAX))
            }
            (None, Format::Pattern) => {
                ensure!(
                    self.size <= MAX_PAYLOAD,
                    "a datagram holds {MAX_PAYLOAD} bytes\nhelp: lower --size"
                );
                let round = (0..self.flows).map(|flow| (flow.into(), flow, vec![0; self.size]));
                (generated(round), u64::MAX)
            }
            (None, Format::Jungfrau) => {
                // The frame's number, and its time.
                advances = vec!["u64le@0".parse()?, "u64le@24".parse()?];
                (generated(jungfrau::frames(1).take(FRAMES).flatten()), u64::MAX)
            }
            (None, format) => {
                let format =
                    if format == Format::Na62Rich { sim::Format::Mgp } else { sim::Format::Mep };
                let count =
                    ((BEAM_EVENTS * trial.as_secs_f64()) as u32).clamp(1000, MOST_BEAM_EVENTS);
                let events = Beam::new(1).burst_events(count).events().take(count as usize);
                let planned = |Packet { at, board, bytes, .. }| (at, board.into(), bytes);
                (generated(Readout::new(format).packets(events).map(planned)), 1)
            }
        };
        let most = reel.count().saturating_mul(passes);
        ensure!(most > 1, "one datagram has no rate\nhelp: raise --loop");
        let channel = |&(_, to): &(_, SocketAddr)| {
            let takes = |own: &Vec<u16>| own.is_empty() || own.contains(&to.port());
            let channel = if ports.len() > 1 { ports.iter().position(takes) } else { Some(0) };
            channel.map(|channel| channel as u16).with_context(|| {
                format!(
                    "no channel takes port {}\nhelp: give a --capture that has their ports",
                    to.port()
                )
            })
        };
        let channels = reel.sources().iter().map(channel).collect::<Result<_>>()?;
        let is_pattern = self.capture.is_none() && self.format == Format::Pattern;
        Ok(Traffic { reel: reel.looped(&advances)?, is_pattern, channels, most, notes })
    }
}

fn generated(datagrams: impl Iterator<Item = saved::Planned>) -> Reel {
    let mut reel = Reel::default();
    for (time, flow, payload) in datagrams {
        let from = saved::sender(saved::CARD, flow).into();
        reel.push(Envelope { time, from, to: saved::CARD }, &payload);
    }
    reel
}

impl Traffic {
    /// The mean size of a payload.
    pub fn size(&self) -> u64 {
        self.reel.bytes() / self.reel.count()
    }

    /// Gives `send` these datagrams, until it returns false. Their times start at 0, and are scaled
    /// to a mean of `rate` a second, so bursts stay bursts.
    pub fn play(
        &self,
        indices: Range<u64>,
        rate: f64,
        mut send: impl FnMut(Datagram<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut payload = Vec::new();
        let [first, end] =
            [indices.start, indices.end].map(|at| self.reel.get(at, &mut payload).0.time);
        let length = (indices.end - indices.start) as f64 * 1e9 / rate;
        for index in indices {
            let (mut envelope, source) = self.reel.get(index, &mut payload);
            envelope.time =
                ((envelope.time - first) as f64 / (end - first).max(1) as f64 * length) as u64;
            if self.is_pattern {
                pattern::write(&mut payload, index / self.reel.count(), envelope.time);
            }
            if !send(Datagram {
                envelope,
                source,
                channel: self.channels[source],
                payload: &payload,
            })? {
                break;
            }
        }
        Ok(())
    }
}
