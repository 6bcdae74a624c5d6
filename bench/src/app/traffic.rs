//! The datagrams of the trials: a capture's, or those that `gen` makes.

use std::cmp::Reverse;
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
const FEWEST_DATAGRAMS: u64 = 20;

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

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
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
    most: u64,
    /// What a baseline must have had too.
    pub description: String,
    /// What the report should say about it.
    pub notes: Vec<String>,
}

/// Some datagrams in a row, and the seconds that they are spread over.
pub struct Stretch {
    pub indices: Range<u64>,
    pub seconds: f64,
}

impl Stretch {
    pub fn count(&self) -> u64 {
        self.indices.end - self.indices.start
    }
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
        let simulated = format!("the format {:?}", self.format);
        let (reel, passes, description) = match (&self.capture, self.format) {
            (Some(name), _) => {
                let (file, only) = file_and_interface(name, "".as_ref());
                let takes_all = !self.port.is_empty() || ports.iter().any(Vec::is_empty);
                let wanted = if takes_all { self.port.clone() } else { ports.concat() };
                let excerpt = Excerpt::new(self.from, self.until, [file])?;
                let mut capture = Capture::part_to_send(file, &wanted, excerpt)?.only(only);
                let reel = Reel::load(&mut capture, Pauses::new(self.max_gap), CAPTURE_BYTES)?;
                let (count, left_out) = (reel.count(), reel.left_out);
                let ports = format!(" for the ports {wanted:?}");
                ensure!(
                    count > 0,
                    "{} has no datagram{}\nhelp: check --port, --from and --until; `nanet-emu inspect` lists its flows",
                    name.display(),
                    if wanted.is_empty() { "" } else { &ports }
                );
                if capture.peek()?.is_some() {
                    notes.push(format!("Only the capture's first {count} datagrams are used."));
                }
                if left_out > 0 {
                    notes
                        .push(format!("{left_out} damaged datagrams of the capture are left out."));
                }
                let length = units::show_exact_duration(reel.time(count - 1) - reel.time(0));
                let bytes = reel.bytes();
                let text = format!("a capture of {count} datagrams and {bytes} bytes in {length}");
                (reel, self.passes.unwrap_or(u64::MAX), text)
            }
            (None, Format::Pattern) => {
                ensure!(
                    self.size <= MAX_PAYLOAD,
                    "a datagram holds {MAX_PAYLOAD} bytes\nhelp: lower --size"
                );
                let round = (0..self.flows).map(|flow| (flow.into(), flow, vec![0; self.size]));
                (generated(round), u64::MAX, format!("--size {} --flows {}", self.size, self.flows))
            }
            (None, Format::Jungfrau) => {
                // The frame's number, and its time.
                advances = vec!["u64le@0".parse()?, "u64le@24".parse()?];
                (generated(jungfrau::frames(1).take(FRAMES).flatten()), u64::MAX, simulated)
            }
            (None, format) => {
                let format =
                    if format == Format::Na62Rich { sim::Format::Mgp } else { sim::Format::Mep };
                let count =
                    ((BEAM_EVENTS * trial.as_secs_f64()) as u32).clamp(1000, MOST_BEAM_EVENTS);
                let events = Beam::new(1).burst_events(count).events().take(count as usize);
                let planned = |Packet { at, board, bytes, .. }| (at, board.into(), bytes);
                (generated(Readout::new(format).packets(events).map(planned)), 1, simulated)
            }
        };
        let most = reel.count().saturating_mul(passes);
        ensure!(most > 1, "one datagram has no rate\nhelp: raise --loop");
        let channel = |&(_, to): &(_, SocketAddr)| {
            let takes = |own: &Vec<u16>| own.is_empty() || own.contains(&to.port());
            let channel = if ports.len() > 1 { ports.iter().position(takes) } else { Some(0) };
            channel.map(|channel| channel as u16).with_context(|| {
                let port = to.port();
                format!("no channel takes port {port}\nhelp: give a --capture that has their ports")
            })
        };
        let channels = reel.sources().iter().map(channel).collect::<Result<_>>()?;
        let is_pattern = self.capture.is_none() && self.format == Format::Pattern;
        let reel = reel.looped(&advances)?;
        let advances = self.advance.iter().map(|advance| format!(" --advance {}", advance.text));
        let description = description + &String::from_iter(advances);
        Ok(Traffic { reel, is_pattern, channels, most, description, notes })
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

    /// A trial's warm-up, and its `seconds` of traffic, of at most `most` datagrams.
    ///
    /// `rate` is the mean of a whole pass, with its pauses, so the pace within a burst does not depend
    /// on the trial's length. A trial that is shorter than a pass takes the busiest part.
    pub fn stretches(&self, rate: f64, seconds: f64, most: u64) -> [Stretch; 2] {
        let (reel, pass) = (&self.reel, self.reel.count());
        let count = ((seconds * rate) as u64).min(most).max(FEWEST_DATAGRAMS).min(self.most);
        let warm_up = count.div_ceil(10);
        let mut indices = warm_up..self.most.min(warm_up + count);
        if indices.end < pass {
            indices = self.busiest(warm_up..pass, (count as f64 * self.mean_gap()) as u64);
            indices.end = indices.end.min(indices.start.saturating_add(most.max(count)));
        }
        let gaps = (reel.time(indices.end - 1) - reel.time(indices.start)) as f64 / self.mean_gap();
        let before = indices.start - warm_up..indices.start;
        let before = Stretch { indices: before, seconds: warm_up as f64 / rate };
        [before, Stretch { indices, seconds: (gaps + 1.0) / rate }]
    }

    /// In the capture's nanoseconds.
    fn mean_gap(&self) -> f64 {
        (self.reel.time(self.reel.count()) - self.reel.time(0)) as f64 / self.reel.count() as f64
    }

    /// The most datagrams among `all` that come within `length`. Steady traffic starts at its start.
    fn busiest(&self, all: Range<u64>, length: u64) -> Range<u64> {
        let mut end = all.start;
        let mut windows = all.clone().map(|start| {
            let last_time = self.reel.time(start).saturating_add(length.saturating_sub(1));
            while end < all.end && self.reel.time(end) <= last_time {
                end += 1;
            }
            start..end
        });
        let count = |window: &Range<u64>| window.end - window.start;
        let first = windows.next().unwrap_or_default();
        let most = windows.min_by_key(|window| Reverse(count(window)));
        most.filter(|most| 10 * count(most) > 11 * count(&first)).unwrap_or(first)
    }

    /// Gives `send` these datagrams, until it returns false. Their times start at 0, and are all
    /// scaled alike, so bursts stay bursts.
    pub fn play(
        &self,
        Stretch { indices, seconds }: &Stretch,
        mut send: impl FnMut(Datagram<'_>) -> Result<bool>,
    ) -> Result<()> {
        let [first, last] = [indices.start, indices.end - 1].map(|at| self.reel.time(at));
        let scale = seconds * 1e9 / ((last - first) as f64 + self.mean_gap());
        let mut payload = Vec::new();
        for index in indices.clone() {
            let (mut envelope, source) = self.reel.get(index, &mut payload);
            envelope.time = ((envelope.time - first) as f64 * scale) as u64;
            if self.is_pattern {
                pattern::write(&mut payload, index / self.reel.count(), envelope.time);
            }
            let (channel, payload) = (self.channels[source], &payload[..]);
            if !send(Datagram { envelope, source, channel, payload })? {
                break;
            }
        }
        Ok(())
    }
}
