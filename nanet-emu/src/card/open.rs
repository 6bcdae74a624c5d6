//! The first step of a start: every check that can fail, and all that disturbs no interface.

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use log::{debug, warn};
use nanet_capture::Recorder;
use nanet_engine::counters;
use nanet_engine::engine::Engine;
use nanet_engine::router::Early;
use nanet_sys::ethtool::Ethtool;
use nanet_sys::netlink::Netlink;
use nanet_sys::output::{Access, Policy};
use nanet_sys::{cpu, memory, numa, privilege};

use super::engine;
use super::ready::ReadyCard;
use super::running::Card;
use crate::config::Config;
use crate::control::Device;
use crate::error::{Context, Error, Result};
use crate::link::pcap::{self, ReadAhead};
use crate::link::{LiveLinks, Parts};
use crate::monitor::{Upstream, Watcher, metrics};
use crate::poll::{self, Live, PollThread, Replay, Source, Transmit};
use crate::stage::Catalog;

/// The most that is kept for a command that has yet to register.
const MOST_EARLY_BYTES: usize = 256 << 20;

pub struct OpenCard {
    config: Config,
    device: PathBuf,
    access: Access,
    /// Each poll thread's engine and CPU.
    engines: Vec<(Engine, usize)>,
    links: Links,
    /// Each channel's entry in the ledger, without its counts.
    channels: Vec<counters::Channel>,
    host: Option<(Upstream, Watcher)>,
    recorder: Option<Recorder>,
    metrics: Option<TcpListener>,
}

enum Links {
    Live(LiveLinks),
    Replay(Vec<ReadAhead>, Parts),
}

impl OpenCard {
    /// `owner` is the user whom the device is for, if not the card's own.
    pub fn open(config: &Config, catalog: &Catalog, owner: Option<u32>) -> Result<Self> {
        debug!("{config:?}");
        let plans = config.plan(catalog, &cpus_by_merit(config)?)?;
        plans.iter().try_for_each(|plan| poll::check_cpu(plan.cpu))?;
        let group = config.group.as_deref().map(privilege::group).transpose()?;
        let access = Access { owner, group };
        let engines =
            plans.iter().map(|plan| Ok((engine::build(config, catalog, plan)?, plan.cpu)));
        let mut engines = engines.collect::<Result<Vec<_>>>()?;
        if config.fail_on_gaps && !engines.iter().any(|(engine, _)| engine.sees_gaps()) {
            return Err(Error::new("--fail-on-gaps cannot fail, since no stage can see a gap")
                .help("add one that reads a counter, such as `--stage reorder:key=u32be@0`"));
        }
        let device = Device::path(config.device.as_deref())?;
        Device::check(&device, access)?;
        let metrics = config.metrics.map(metrics::listen).transpose()?;

        let mut outputs = config.record.iter().chain(&config.transmit_capture);
        outputs.try_for_each(|file| pcap::check_output(config, file))?;
        let rotation = config.rotation()?;
        let policy = Policy { overwrite: config.overwrite, access: Some(access) };
        let is_live = !config.is_replay();
        let record = |file| Recorder::claim(file, policy, rotation, config.channels.len(), is_live);
        let mut recorder = config.record.as_deref().map(record).transpose()?;
        if let Some(recorder) = &mut recorder {
            engines.iter_mut().for_each(|(engine, _)| engine.mirror_to(Box::new(recorder.feed())));
        }

        let mut channels: Vec<_> = (config.numbered())
            .map(|(channel, declared)| counters::Channel {
                channel,
                spec: declared.spec.to_string(),
                link: declared.spec.link(),
                ..Default::default()
            })
            .collect();
        let (links, host) = if config.is_replay() {
            let (captures, parts) = pcap::open(config, policy, &mut channels)?;
            (Links::Replay(captures, parts), None)
        } else {
            (Links::Live(LiveLinks::open(config, &plans, &mut channels)?), watch_host(config)?)
        };
        let config = config.clone();
        Ok(Self { config, device, access, engines, links, channels, host, recorder, metrics })
    }

    /// Has a live card keep what arrives before its command has registered.
    pub fn expect_command(&mut self) {
        let memory = memory::spare().min(MOST_EARLY_BYTES) / self.engines.len();
        for (engine, _) in self.engines.iter_mut().filter(|_| !self.config.is_replay()) {
            match Early::new(memory) {
                Some(early) => engine.router.keep_early(early),
                None => warn!("no memory to keep what arrives early\nhelp: raise `ulimit -v`"),
            }
        }
    }

    /// Attaches to the interfaces, which resets many NICs, and waits for their carriers unless told
    /// to `stop`. Then the device appears.
    pub fn attach(self, stop: &AtomicBool) -> Result<ReadyCard> {
        let Self { config, mut channels, host, recorder, metrics, .. } = self;
        let (mut captures, mut parts) = match self.links {
            Links::Replay(captures, parts) => (Some(captures), parts),
            Links::Live(links) => (None, links.start(&config, &mut channels, stop)?),
        };
        let threads = self.engines.into_iter().map(|(engine, cpu)| {
            let Parts { queues, egresses, .. } = parts.take(engine.channels());
            let source = match captures.take() {
                Some(captures) => Source::Replay(Replay::new(captures, config.max_gap)),
                None => Source::Live(Live::new(queues)?),
            };
            Ok(PollThread::new(engine, source, Transmit::new(egresses), cpu, config.poll))
        });
        let threads = threads.collect::<Result<_>>()?;
        let device = Device::publish(&self.device, self.access)?;
        let (unchained, wait_clients) = (config.unchained(), config.wait_clients.unwrap_or(1));
        Ok(ReadyCard {
            parts,
            threads,
            device,
            channels,
            unchained,
            host,
            recorder,
            metrics,
            wait_clients,
        })
    }

    /// [`Self::attach`], and then [`ReadyCard::serve`].
    pub fn serve(self) -> Result<Card> {
        self.attach(&AtomicBool::new(false))?.serve()
    }
}

/// The CPUs that this process may use, with those of the first NIC's NUMA node last.
fn cpus_by_merit(config: &Config) -> Result<Vec<usize>> {
    let node = config.channels.iter().find_map(|channel| {
        let (name, netlink) = (channel.spec.interface()?, Netlink::open().ok()?);
        numa::node_of_device(&Ethtool::new(&netlink, name).driver().ok()?.1)
    });
    let (mut cpus, near) = (cpu::allowed()?, node.map(numa::cpus_of).unwrap_or_default());
    cpus.sort_by_key(|cpu| near.contains(cpu));
    Ok(cpus)
}

/// `None` where a sandbox forbids netlink, since a udp channel works without it.
fn watch_host(config: &Config) -> Result<Option<(Upstream, Watcher)>> {
    let open = || io::Result::Ok((Upstream::watch(&config.interfaces())?, Watcher::open()?));
    match open() {
        Err(cause) if !matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            warn!("cannot watch the host, so a link that fails will only fall silent: {cause}");
            Ok(None)
        }
        opened => opened.map(Some).cannot("watch the host"),
    }
}
