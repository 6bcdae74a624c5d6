//! The card as a whole: opened with privilege, then served without.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Config, Spec, ThreadPlan};
use crate::driver::{Access, Device, Driver, Hub};
use crate::engine::{ChannelSet, Engine, Shortage};
use crate::error::{Context, Result, note};
use crate::gate::{Gate, Injector, Limits};
use crate::host::upstream::Upstream;
use crate::host::{cpu, privilege};
use crate::ledger::{self, Ledger};
use crate::link::Links;
use crate::link::health::Sensor;
use crate::link::pcap::{Capture, CaptureReader, CaptureWriter, ReadAhead};
use crate::metrics;
use crate::poll::{Live, PollThread, Replay, Source, Station};
use crate::recorder::{Recorder, Recording};
use crate::stage::{Catalog, Chain};
use crate::transmit::{CaptureEgress, Egress, Resolver, Transmit};
use crate::watcher::{Watch, Watcher};

/// A card with its links and its device open, and no thread yet. Traffic waits in the kernel.
pub struct OpenCard {
    stations: Vec<Station>,
    resolvers: Vec<Resolver>,
    readers: Vec<CaptureReader>,
    channels: Vec<ledger::Channel>,
    upstream: Option<Upstream>,
    watcher: Option<Watcher>,
    wait_clients: usize,
    recorder: Option<Recorder>,
    metrics: Option<TcpListener>,
    device: Device,
    path: PathBuf,
}

impl OpenCard {
    /// `owner` is the user whom the device is for, if not the card's own.
    pub fn open(config: &Config, catalog: &Catalog, owner: Option<u32>) -> Result<Self> {
        // All that can be refused is checked before any interface is touched.
        let plans = config.plan(&cpu::allowed()?)?;
        plans.iter().try_for_each(|plan| PollThread::check_cpu(plan.cpu))?;
        let access =
            Access { owner, group: config.group.as_deref().map(privilege::group).transpose()? };
        let engines =
            plans.iter().map(|plan| engine(config, catalog, plan)).collect::<Result<Vec<_>>>()?;
        let path = Device::path(config.device.as_deref())?;
        Device::check_vacant(&path)?;
        let metrics = config.metrics.map(metrics::listen).transpose()?;
        config
            .record
            .iter()
            .chain(&config.transmit_capture)
            .try_for_each(|file| config.check_output(file))?;
        let record = |file| Recorder::create(file, config.channels.len(), !config.is_replay());
        let mut recorder = config.record.as_deref().map(record).transpose()?;

        let mut channels: Vec<_> = (config.numbered())
            .map(|(channel, declared)| ledger::Channel {
                channel,
                spec: declared.spec.to_string(),
                link: declared.spec.link().into(),
                ..Default::default()
            })
            .collect();
        let (mut stations, mut resolvers, mut readers) = (Vec::new(), Vec::new(), Vec::new());
        let mut sensors = Vec::new();
        for (plan, mut engine) in plans.iter().zip(engines) {
            if let Some(gate) = gate(config, plan, recorder.as_mut()) {
                engine.set_gate(gate);
            }
            let (source, transmit) = if config.is_replay() {
                replay(config, &mut channels, &mut readers)?
            } else {
                let links = Links::open(config, plan.channels, &mut channels)?;
                resolvers.extend(links.resolvers);
                sensors.extend(links.sensors);
                (
                    Source::Live(Live::new(links.attachments, links.queues)),
                    Transmit::new(links.exits),
                )
            };
            stations.push(Station::new(engine, source, transmit, plan.cpu, config.poll));
        }
        let (upstream, watcher) = watch_host(config, sensors)?.unzip();
        let device = Device::publish(&path, access)?;
        Ok(Self {
            stations,
            resolvers,
            readers,
            channels,
            upstream,
            watcher,
            wait_clients: config.wait_clients,
            recorder,
            metrics,
            device,
            path,
        })
    }

    pub fn device(&self) -> &Path {
        &self.path
    }

    pub fn channels(&self) -> &[ledger::Channel] {
        &self.channels
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.local_addr().ok()
    }

    /// Drops this thread's capabilities, and then starts the card's threads, which so have none.
    pub fn serve(self) -> Result<Card> {
        privilege::drop_capabilities().cannot("drop capabilities")?;
        self.resolvers.into_iter().try_for_each(Resolver::spawn)?;
        self.readers.into_iter().try_for_each(CaptureReader::spawn)?;
        let recording = self.recorder.map(Recorder::spawn).transpose()?;
        let threads = self.stations.into_iter().map(PollThread::spawn).collect::<Result<_>>()?;
        let hub = Arc::new(Hub::new(threads, self.channels, self.upstream, self.wait_clients)?);
        let watch = self.watcher.map(|watcher| watcher.spawn(Arc::clone(&hub))).transpose()?;
        let serve = |listener| metrics::Server::spawn(listener, Arc::clone(&hub));
        let _metrics = self.metrics.map(serve).transpose()?;
        Ok(Card {
            _driver: Driver::spawn(self.device, Arc::clone(&hub))?,
            _metrics,
            watch,
            hub,
            recording,
        })
    }
}

/// A running card. To applications, dropping it without [`Card::stop`] is a death.
pub struct Card {
    _driver: Driver,
    _metrics: Option<metrics::Server>,
    watch: Option<Watch>,
    hub: Arc<Hub>,
    recording: Option<Recording>,
}

impl Card {
    pub fn ledger(&self) -> Result<Ledger> {
        self.hub.ledger()
    }

    /// Whether every stream has ended by itself, or a poll thread has died.
    pub fn is_over(&self) -> bool {
        let threads = &self.hub.threads;
        threads.iter().all(PollThread::is_over) || threads.iter().any(PollThread::has_died)
    }

    /// Whether an application that has started is still connected.
    pub fn is_in_use(&self) -> bool {
        self.hub.has_started_clients()
    }

    /// Takes in what has arrived, flushes, and ends every stream. The device goes on answering.
    /// The error is that of a link which had failed.
    pub fn stop(&self) -> Result<()> {
        // First, or it would take the detaching of the program for somebody else's.
        self.watch.iter().for_each(Watch::finish);
        let outcomes: Vec<_> =
            self.hub.threads.iter().map(|thread| thread.call(Station::stop)).collect();
        self.recording.iter().for_each(Recording::finish);
        outcomes.into_iter().try_for_each(Result::flatten)
    }
}

fn watch_host(
    config: &Config,
    sensors: Vec<(ChannelSet, Box<dyn Sensor>)>,
) -> Result<Option<(Upstream, Watcher)>> {
    if config.is_replay() {
        return Ok(None);
    }
    let open = || io::Result::Ok((Upstream::watch(&config.interfaces())?, Watcher::open(sensors)?));
    match open() {
        // A sandbox may forbid netlink, and a udp channel works without it.
        Err(cause) if !matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            note!(
                "warning: cannot watch the host, so a link that fails will only fall silent: {cause}"
            );
            Ok(None)
        }
        opened => opened.map(Some).cannot("watch the host"),
    }
}

fn engine(config: &Config, catalog: &Catalog, plan: &ThreadPlan) -> Result<Engine> {
    let chains = plan.chains.iter().map(|(channels, stages)| catalog.chain(*channels, stages));
    let mut chains: Vec<Chain> = chains.filter_map(Result::transpose).collect::<Result<_>>()?;
    if !config.is_replay() {
        chains.iter_mut().for_each(Chain::prefault);
    }
    let verified = config.numbered().filter(|(_, channel)| channel.verify_checksums);
    let shortage = shortage(config);
    Ok(Engine::new(plan.channels, verified.map(|(number, _)| number).collect(), chains, shortage))
}

fn shortage(config: &Config) -> Shortage {
    if config.is_replay() { Shortage::Wait } else { Shortage::Drop }
}

fn gate(config: &Config, plan: &ThreadPlan, recorder: Option<&mut Recorder>) -> Option<Gate> {
    let (own, all) = (plan.channels.iter().count(), config.channels.len());
    let limits = config.profile.map(|profile| Limits::new(profile, own, all, shortage(config)));
    let injector = |channel| Some(Injector::new(channel, config.fault(channel)?));
    let injectors = plan.channels.iter().filter_map(injector).collect();
    let mut gate = Gate::new(recorder.map(Recorder::feed), limits, injectors)?;
    if !config.is_replay() {
        gate.prefault();
    }
    Some(gate)
}

fn replay(
    config: &Config,
    entries: &mut [ledger::Channel],
    readers: &mut Vec<CaptureReader>,
) -> Result<(Source, Transmit)> {
    let mut captures = Vec::new();
    for ((number, channel), entry) in config.numbered().zip(entries) {
        if let Spec::Pcap { file, only, ports } = &channel.spec {
            captures.push(Capture::open(number, file, ports)?.only(*only));
            (entry.mode, entry.queues) = ("replay".into(), 1);
        }
    }
    let mut exits: Vec<(_, Box<dyn Egress>)> = Vec::new();
    if let Some(path) = &config.transmit_capture {
        let sources = captures.iter_mut().map(Capture::destination).collect::<Result<_>>()?;
        let egress = CaptureEgress::new(CaptureWriter::create(path)?, sources);
        exits.push((config.numbered().map(|(number, _)| number).collect(), Box::new(egress)));
    }
    let (captures, their_readers): (_, Vec<_>) = captures.into_iter().map(ReadAhead::new).unzip();
    readers.extend(their_readers);
    Ok((Source::Replay(Replay::new(captures)), Transmit::new(exits)))
}
