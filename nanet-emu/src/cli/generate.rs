use std::cell::Cell;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use clop_abi::send_queue::MAX_PAYLOAD;
use log::warn;
use na62::sim::{self, Beam, Readout};
use nanet_engine::units;
use nanet_sys::output::is_dash;
use nanet_sys::socket::socket_address;
use nanet_traffic::{Generator, Outcome, jungfrau, saved, send_boards};

use super::{OverwriteArgument, print, print_aside, stop_flag};
use crate::error::{Error, Result};

/// Events a second, when none are asked for.
const BEAM_RATE: u64 = 100_000;
/// One event on every tick.
const MAX_BEAM_RATE: u64 = 40_000_000;
/// The frames of a detector when none are asked for, and how many go in a second.
const FRAMES: u64 = 100;
const FRAME_RATE: u64 = 10;
/// What the later boards have yet to send is kept in memory: packets without events too.
const MAX_SKEW: Duration = Duration::from_secs(10);
const MAX_SKEWED_EVENTS: f64 = 1e6;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to send; with --out, the address in the file [default there: 198.18.0.1:58913]
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address, required_unless_present = "out")]
    to: Option<SocketAddr>,
    /// Send nothing, and write a pcapng file instead, which is the same on every run.
    /// `-` is stdout; .gz, .zst and .xz compress
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    old_files: OverwriteArgument,
    /// What to send. For the NA62 formats, --rate and --count are in events; for jungfrau, in
    /// frames [default there: 100, at 10 a second]
    #[arg(long, default_value = "pattern")]
    format: Format,
    /// Payload bytes; `recv --verify` needs at least 16. For NA62, the most in a packet
    /// [default: 1024; for NA62, what fits an MTU of 1500]
    #[arg(long, value_name = "BYTES", value_parser = units::size)]
    size: Option<usize>,
    /// Datagrams a second, such as 200k [default: as fast as it can; for NA62 or --out, 100k]
    #[arg(long, value_name = "PPS", value_parser = rate)]
    rate: Option<u64>,
    /// Stop after this many [default: 1M, unless there is a duration]
    #[arg(long, value_name = "N", value_parser = units::count)]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "D", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Source ports, each with a sequence of its own [default: one for each thread]
    #[arg(long, value_name = "N")]
    flows: Option<usize>,
    /// With --out: all flows send at the same instant, as boards do on a trigger
    #[arg(long, requires = "out")]
    together: bool,
    /// Sending threads
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// Send datagrams one by one, without UDP_SEGMENT, as generic XDP and tcpdump need
    #[arg(long)]
    no_segment: bool,
    /// For NA62: the same seed gives the same events [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// For NA62: start a new burst after this many events [default: those of 5 s]
    #[arg(long, value_name = "N", value_parser = units::count)]
    burst_events: Option<u64>,
    /// For NA62: each board sends this much later than the one before
    #[arg(long, value_name = "D", value_parser = units::duration)]
    skew: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Numbered datagrams, whose every byte `recv --verify` can check
    Pattern,
    /// Four simulated RICH boards' MGP packets, for `--stage na62-rich`
    Na62Rich,
    /// The same events as MEP packets, for `--stage na62-mep`
    Na62Mep,
    /// A simulated X-ray detector's frames of 2 MiB, for recipes/jungfrau.toml
    Jungfrau,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let outcome = match arguments.format {
        Format::Pattern => arguments.send_pattern()?,
        Format::Na62Rich => arguments.send_beam(sim::Format::Mgp)?,
        Format::Na62Mep => arguments.send_beam(sim::Format::Mep)?,
        Format::Jungfrau => arguments.send_frames()?,
    };
    if outcome.refused {
        warn!("{} answered that nothing listens there\nhelp: start the card first", arguments.to());
    }
    Ok(())
}

impl Arguments {
    fn to(&self) -> SocketAddr {
        self.to.unwrap_or(saved::CARD)
    }

    fn count(&self) -> u64 {
        self.count.unwrap_or(if self.duration.is_some() { u64::MAX } else { 1_000_000 })
    }

    fn send_pattern(&self) -> Result<Outcome> {
        if self.seed.or(self.burst_events).is_some() || self.skew.is_some() {
            let error = Error::new("--seed, --burst-events and --skew describe a simulated beam");
            return Err(error.help("add --format na62-rich or na62-mep"));
        }
        let Self { rate, threads, .. } = *self;
        let size = self.size.unwrap_or(1024);
        let generator = Generator {
            to: self.to(),
            size,
            rate,
            count: self.count(),
            duration: self.duration.unwrap_or(Duration::MAX),
            flows: self.flows.unwrap_or(threads),
            threads,
            segment: !self.no_segment,
        };
        if let Some(file) = &self.out {
            let planned = saved::planned(&generator, self.together)?;
            let count =
                saved::save(file, self.old_files.policy(), self.to(), planned, &*stop_flag()?)?;
            return report_saved(file, format!("wrote {count} datagrams of {size} bytes"));
        }
        let outcome = generator.run(&*stop_flag()?)?;

        let (sent, seconds, reached) =
            (outcome.sent, outcome.elapsed.as_secs_f64(), outcome.rate());
        let gigabits = reached * size as f64 * 8e-9;
        print(format!(
            "sent {sent} datagrams of {size} bytes in {seconds:.3} s: {reached:.0} pps, {gigabits:.3} Gb/s"
        ))?;
        if let Some(asked) = rate.filter(|&asked| is_late(&outcome, sent as f64 / asked as f64)) {
            warn!(
                "reached {reached:.0} pps, less than the {asked} asked\nhelp: try more --threads"
            );
        }
        Ok(outcome)
    }

    fn check_beam(&self, rate: u64) -> Result<()> {
        let skew = self.skew.unwrap_or_default();
        let skewed_events = (skew.as_secs_f64() * rate as f64).min(self.count() as f64);
        let (cause, remedy) = if self.flows.is_some() || self.threads != 1 || rate > MAX_BEAM_RATE {
            (
                "a simulated beam has four flows, one thread, and at most 40M events a second",
                "leave --flows and --threads out, or lower --rate",
            )
        } else if self.together {
            ("simulated boards keep their own times", "leave --together out, or --format")
        } else if skew > MAX_SKEW || skewed_events > MAX_SKEWED_EVENTS {
            (
                "a board can lag the one before it by at most 10 s, and 1M events",
                "lower --skew or --rate",
            )
        } else if self.burst_events.is_some_and(|events| events > u32::MAX.into()) {
            ("a burst has at most 4294967295 events", "lower --burst-events")
        } else if self.size.is_some_and(|size| size > MAX_PAYLOAD) {
            ("a datagram holds at most 65507 bytes", "lower --size")
        } else {
            return Ok(());
        };
        Err(Error::new(cause).help(remedy))
    }

    fn send_beam(&self, format: sim::Format) -> Result<Outcome> {
        let asked = self.rate.unwrap_or(BEAM_RATE);
        self.check_beam(asked)?;
        let burst = self.burst_events.unwrap_or(5 * asked) as u32;
        let beam = Beam::new(self.seed.unwrap_or(1)).rate(asked as f64).burst_events(burst);
        let readout = Readout::new(format)
            .skew([0, 1, 2, 3].map(|board| self.skew.unwrap_or_default() * board));
        let readout = self.size.into_iter().fold(readout, Readout::max_payload);

        let end = self.duration.map_or(u64::MAX, units::nanoseconds);
        let events = Cell::new(0);
        let wanted = beam.events().take(self.count().try_into().unwrap_or(usize::MAX));
        let wanted =
            wanted.take_while(|event| event.at < end).inspect(|_| events.update(|count| count + 1));
        let packets = readout.packets(wanted);
        let packets = packets.map(|packet| (packet.at, packet.board.into(), packet.bytes));
        self.send_planned(packets, &events, "events", asked)
    }

    fn send_frames(&self) -> Result<Outcome> {
        let Self { size, flows, threads, together, seed, burst_events, skew, .. } = *self;
        let is_described = size.or(flows).is_some() || seed.or(burst_events).is_some();
        if is_described || skew.is_some() || threads != 1 || together {
            return Err(Error::new("the simulated detector has a fixed size, and two flows")
                .help("keep to --rate, --count and --duration"));
        }
        let rate = self.rate.unwrap_or(FRAME_RATE);
        let in_time = self.duration.map(|time| (time.as_secs_f64() * rate as f64) as u64);
        let count = self.count.into_iter().chain(in_time).min().unwrap_or(FRAMES);
        let frames = Cell::new(0);
        let wanted = (1..=count).zip(jungfrau::frames(rate)).flat_map(|(number, packets)| {
            frames.set(number);
            packets
        });
        self.send_planned(wanted, &frames, "frames", rate)
    }

    /// Sends or saves simulated boards' packets, which count their `units` in `made` as they go.
    fn send_planned(
        &self,
        packets: impl Iterator<Item = saved::Planned>,
        made: &Cell<u64>,
        units: &str,
        asked: u64,
    ) -> Result<Outcome> {
        if let Some(file) = &self.out {
            let count =
                saved::save(file, self.old_files.policy(), self.to(), packets, &*stop_flag()?)?;
            let made = made.get();
            return report_saved(file, format!("wrote {made} {units} in {count} datagrams"));
        }
        let mut last_due = 0;
        let packets = packets.inspect(|&(at, ..)| last_due = at);
        let outcome = send_boards(self.to(), packets, &*stop_flag()?)?;

        let (made, sent, seconds) = (made.get(), outcome.sent, outcome.elapsed.as_secs_f64());
        let reached = format!("{:.0} {units} a second", made as f64 / seconds.max(1e-9));
        print(format!("sent {made} {units} in {sent} datagrams in {seconds:.3} s: {reached}"))?;
        if is_late(&outcome, last_due as f64 / 1e9) {
            warn!("reached {reached}, less than the {asked} asked");
        }
        Ok(outcome)
    }
}

fn report_saved(file: &Path, summary: String) -> Result<Outcome> {
    match is_dash(file) {
        true => print_aside(summary),
        false => print(summary)?,
    }
    Ok(Outcome::default())
}

/// Whether it took longer than the seconds planned. The allowance is for very short runs, in which
/// one late wake-up is a large share.
fn is_late(outcome: &Outcome, planned: f64) -> bool {
    outcome.elapsed.as_secs_f64() > 1.01 * planned + 0.002
}

pub(super) fn rate(text: &str) -> Result<u64> {
    match units::count(text)? {
        0 => Err(Error::new("a rate of 0 would send nothing; leave it out for full speed")),
        rate => Ok(rate),
    }
}
