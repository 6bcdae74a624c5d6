//! Runs a trial: live over loopback, or as a replay whose queue is then worked out.
//!
//! Each has a new card and a new run of the application. A tenth of its datagrams go first and do
//! not count, since a stage holds its first records for long, and a program's first calls are slow.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nanet_capture::CaptureWriter;
use nanet_emu::config::{Config, Spec};
use nanet_engine::counters::{self, DatagramLoss, Ledger, RecordLoss};
use nanet_engine::protocol::build::Checksum;
use nanet_engine::record::Sender;
use nanet_output::Policy;
use nanet_traffic::playback::{Pace, Playback};
use nanet_traffic::reel::Envelope;
use nanet_traffic::sockets::{OrdinarySockets, Sockets};

use super::model;
use super::session::{Application, Session};
use super::timeline::{Passage, Timeline};
use super::traffic::{Datagram, Stretch, Traffic};
use super::trial::{Outcome, Times, Trial};

/// A replay is written to a file first. It has at most this for each second of `--trial`.
const REPLAY_BYTES: f64 = (256 << 20) as f64;
const REPLAY_DATAGRAMS: f64 = 500e3;
/// After a replay's warm-up, in nanoseconds: longer than a stage waits by default.
const REPLAY_PAUSE: u64 = 5_000_000_000;
/// A sender that takes this much longer than planned has not reached its rate.
const SENDER_SLACK: f64 = 1.03;
/// How many of a trial's buffers are kept for the trace.
const TRACED: usize = 10_000;

pub struct Rig<'a> {
    pub application: Application<'a>,
    pub traffic: &'a Traffic,
    /// The user's. Only what it says about processing is used.
    pub config: Config,
    pub is_model: bool,
    pub budget: Duration,
    pub length: Duration,
}

/// What a run has left behind.
struct Run {
    journal: Vec<u8>,
    /// After the warm-up, if it can be had then, and at the end.
    ledgers: [Ledger; 2],
    /// When the part that counts began, on the card's clock.
    start: u64,
    is_sender_late: bool,
}

impl Rig<'_> {
    pub fn trial(&self, rate: f64) -> Result<Trial> {
        let most = REPLAY_DATAGRAMS.min(REPLAY_BYTES / self.traffic.size().max(1) as f64);
        let seconds = self.length.as_secs_f64();
        let most = if self.is_model { (seconds * most) as u64 } else { u64::MAX };
        let [warm_up, counted] = self.traffic.stretches(rate, seconds, most);
        let folder = tempfile::tempdir()?;
        let run = if self.is_model { Self::replay } else { Self::live };
        self.judge(&run(self, folder.path(), &warm_up, &counted)?, rate, &counted)
    }

    fn card(&self, folder: &Path, channels: impl Iterator<Item = Spec>) -> Config {
        let Config { stages, chains, faults, profile, wait_clients, .. } = self.config.clone();
        let (device, channels) = (Some(folder.join("device")), channels.map(Into::into).collect());
        let own = Config { device, channels, ..Config::default() };
        Config { stages, chains, faults, profile, wait_clients, ..own }
    }

    fn channels(&self) -> usize {
        self.config.channels.len().max(1)
    }

    fn replay(&self, folder: &Path, warm_up: &Stretch, counted: &Stretch) -> Result<Run> {
        let path = folder.join("trial.pcapng");
        let mut file = CaptureWriter::claim(&path, Policy::new(true), self.channels(), None)?;
        let start = (warm_up.seconds * 1e9) as u64 + REPLAY_PAUSE;
        for (stretch, start) in [(warm_up, 0), (counted, start)] {
            self.traffic.play(stretch, |Datagram { envelope, channel, payload, .. }| {
                let Envelope { time, from, to } = envelope;
                let (channel, time) = (channel.into(), start + time);
                file.write_on(channel, time, from.into(), to, payload, Checksum::Absent)?;
                Ok(!self.application.stop.load(Ordering::Relaxed))
            })?;
        }
        file.finish()?;
        let spec = |only| Spec::Pcap { file: path.clone(), only: Some(only as u32), ports: vec![] };
        let config = self.card(folder, (0..self.channels()).map(spec));
        let (ledger, journal) = Session::start(&self.application, &config)?.finish(false)?;
        Ok(Run { journal, ledgers: [Ledger::default(), ledger], start, is_sender_late: false })
    }

    fn live(&self, folder: &Path, warm_up: &Stretch, counted: &Stretch) -> Result<Run> {
        let free = (0..self.channels()).map(|_| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)));
        let free = free.collect::<Result<Vec<_>, _>>()?.into_iter().map(|own| own.local_addr());
        let addresses = free.collect::<Result<Vec<SocketAddr>, _>>()?;
        let config = self.card(folder, addresses.iter().map(|&address| Spec::Udp { address }));
        let mut session = Session::start(&self.application, &config)?;

        let mut sockets = Sockets::Ordinary(OrdinarySockets::prepare());
        // Returns how many it has sent, before it gave up for being late.
        let mut send = |stretch: &Stretch, slack: f64| {
            let mut playback =
                Playback::new(None, Pace::Scaled(1.0), &mut sockets, self.application.stop);
            let (start, allowed) = (Instant::now(), slack * stretch.seconds + 0.002);
            self.traffic.play(stretch, |own| {
                // A socket for each source, as a channel's several ports have become one.
                let from = Sender::from_parts((own.source as u128).to_be_bytes(), 0);
                let envelope =
                    Envelope { from, to: addresses[usize::from(own.channel)], ..own.envelope };
                Ok(start.elapsed().as_secs_f64() < allowed
                    && playback.send(envelope, own.payload)?)
            })?;
            anyhow::Ok(playback.finish().sent)
        };
        // The warm-up has the time of the whole trial. If even that is too short, no gap follows it.
        let warmed = send(warm_up, 10.0)?;
        let before = session.settle(warmed)?;
        let start = clop::now();
        let (first, count) = (warm_up.indices.start + warmed, counted.count());
        let counted = Stretch { indices: first..first + count, ..*counted };
        let is_sender_late = send(&counted, SENDER_SLACK)? < count;
        let (after, journal) = session.finish(true)?;
        Ok(Run { journal, ledgers: [before, after], start, is_sender_late })
    }

    fn judge(&self, run: &Run, rate: f64, counted: &Stretch) -> Result<Trial> {
        // The load is that of the long run, in which these datagrams have their share of the pauses.
        let seconds = counted.count() as f64 / rate;
        let [before, ledger] = &run.ledgers;
        let entries = clop::journal::entries(&run.journal);
        let has_stages = ledger.stages.iter().any(|stage| stage.name != "pass");
        let mut timeline = Timeline::new(entries, has_stages, self.is_model);
        let records = |ledger: &Ledger, loss: RecordLoss| {
            counters::count(&ledger.records.dropped, loss.into())
        };
        ensure!(
            !timeline.passages.is_empty() && records(ledger, RecordLoss::TooLarge) == 0,
            "the traffic does not reach the application\n{ledger}help: check the stages, and the size and match of its CLOP"
        );
        let counts = |own: &Passage| own.arrived >= run.start;
        if timeline.passages.iter().any(counts) {
            timeline.passages.retain(counts);
        }
        let (work, busiest) = timeline.work();
        let offered: u64 = timeline.passages.iter().map(|own| own.records).sum();
        let overflow = match self.is_model {
            true => model::queue(&mut timeline),
            false => records(ledger, RecordLoss::NoBuffer) - records(before, RecordLoss::NoBuffer),
        };
        let dropped = |loss| ledger.dropped(loss) - before.dropped(loss);
        let by_profile = dropped(DatagramLoss::LinkRate) + dropped(DatagramLoss::RouterRate);
        let by_card = dropped(DatagramLoss::SocketFull);

        // What closes after the last datagram has waited for data that never came.
        let (workers, mut passages) = (timeline.workers(), timeline.passages);
        let end = run.start + (counted.seconds * 1e9) as u64;
        let closed = passages.partition_point(|own| own.closed <= end);
        passages.truncate(if closed > 0 { closed } else { usize::MAX });
        let latency = Times::of(passages.iter().map(Passage::latency)).unwrap_or_default();
        let load = busiest as f64 / 1e9 / seconds;
        let faults = [
            (load >= 1.0 && overflow == 0, Outcome::Behind),
            (overflow > 0, Outcome::Lost),
            (by_profile > 0, Outcome::Profile),
            (run.is_sender_late, Outcome::Sender),
            (by_card > 0, Outcome::Card),
            (latency.p99_us > self.budget.as_secs_f64() * 1e6, Outcome::Late),
        ];
        let answers = passages.iter().filter_map(|own| own.answered?.checked_sub(own.arrived));
        Ok(Trial {
            rate,
            records_per_second: offered as f64 / seconds,
            outcome: faults.iter().find(|fault| fault.0).map_or(Outcome::InTime, |fault| fault.1),
            lost: overflow + by_profile + by_card,
            workers,
            load,
            cores: work as f64 / 1e9 / seconds,
            latency,
            answer: Times::of(answers),
            steps: Times::by_step(&passages),
            in_stages: troubles(ledger),
            passages: passages[..passages.len().min(TRACED)].into(),
        })
    }
}

/// The stages' drops, strays and restarts.
fn troubles(ledger: &Ledger) -> counters::Counts {
    let mut all = counters::Counts::default();
    for stage in &ledger.stages {
        let others =
            stage.counters.iter().filter(|(name, _)| matches!(&***name, "strays" | "restarts"));
        for (name, &count) in stage.dropped.iter().chain(others).filter(|&(_, &count)| count > 0) {
            counters::add(&mut all, name, count);
        }
    }
    all
}
