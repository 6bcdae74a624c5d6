//! Assembles a test's card from the parts of a real one.

use std::path::Path;

use nanet_engine::counters;
use nanet_engine::rdma::Shortage;
use nanet_sys::output::Access;

use crate::card::ready::ReadyCard;
use crate::card::{engine, running};
use crate::config::Config;
use crate::control::Device;
use crate::error::Result;
use crate::link::Parts;
use crate::link::memory::Outbox;
use crate::poll::{PollThread, Script, Source, Transmit};
use crate::stage::Catalog;

pub fn start(
    config: &Config,
    catalog: &Catalog,
    shortage: Shortage,
    egress: Outbox,
    device: &Path,
) -> Result<running::Card> {
    // A replay always has one thread. A script's is not pinned, so its CPU means nothing.
    let plan = config.plan(catalog, &[0])?.remove(0);
    let mut engine = engine::build_with(config, catalog, &plan, shortage)?;
    // A live card waits a little for a slow application. Here all is done when a call returns.
    engine.router.set_patient(shortage == Shortage::Wait);
    let transmit = Transmit::new(vec![(plan.channels, Box::new(egress))]);
    let source = Source::Script(Script::default());
    let entry = |channel| counters::Channel {
        channel,
        spec: "test".into(),
        // Applications tell by this name that the card's clock is not the host's.
        link: counters::Link::Pcap,
        mode: "test".into(),
        queues: 1,
        ..Default::default()
    };
    let device = Device::publish(device, Access::default());
    let ready = ReadyCard {
        parts: Parts::default(),
        threads: vec![PollThread::new(engine, source, transmit, plan.cpu, config.poll)],
        device: device.map_err(|error| error.help("set TMPDIR to a short path, such as /tmp"))?,
        channels: plan.channels.iter().map(entry).collect(),
        unchained: config.unchained(),
        host: None,
        recorder: None,
        metrics: None,
        wait_clients: config.wait_clients.unwrap_or(1),
    };
    // Serving drops the capabilities of the thread that does it, and the test keeps its own.
    nanet_sys::thread::on_own_thread(|| ready.serve())
}
