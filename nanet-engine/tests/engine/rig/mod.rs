//! A real engine and real shared memory, with no thread, socket or clock around them.
//!
//! nanet-emu's tests and the fuzz targets include this folder too. Each names its own
//! `crate::Catalog`, since only the card's has the `plugin` stage.

pub mod play;

use std::iter;

use clop_abi::control::Filter;
use clop_abi::doorbell::Doorbell;
use clop_abi::layout::{Geometry, Layout, PAGE};
use clop_abi::memory;
use clop_abi::reader::{Held, Reader};
use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::Ledger;
use nanet_engine::engine::Engine;
use nanet_engine::impair::{Impairments, Injector};
use nanet_engine::rdma::{Clop, PageTable, Shortage};
use nanet_engine::record::Sender;
use nanet_engine::router::Route;

use crate::Catalog;

pub const CHANNELS: u16 = 4;

pub struct Rig {
    pub engine: Engine,
    next_id: u32,
}

/// What to register.
#[derive(Clone, Debug)]
pub struct ClopSpec {
    pub geometry: Geometry,
    pub timeout: u64,
    pub filter: Filter,
    pub details: bool,
}

impl ClopSpec {
    pub fn new(buffers: usize, size: usize) -> Self {
        let geometry = Geometry { buffers, size, max_records: 1024, align: 1 };
        let filter = Filter { channels: (0..CHANNELS).collect(), ..Filter::default() };
        Self { geometry, timeout: u64::MAX, filter, details: false }
    }
}

impl Rig {
    pub fn new(shortage: Shortage) -> Self {
        Self::with_stages(shortage, &[])
    }

    /// A live card without stages, and the reader of its one CLOP.
    pub fn live(spec: &ClopSpec) -> (Self, Reader) {
        let mut rig = Self::new(Shortage::Drop);
        let (_, reader) = rig.register(spec);
        (rig, reader)
    }

    /// One chain over all channels. The last channel has its checksums verified.
    pub fn with_stages(shortage: Shortage, stages: &[&str]) -> Self {
        let channels: ChannelSet = (0..CHANNELS).collect();
        let chains = Catalog::default().chain(channels, stages).unwrap().into_iter().collect();
        let verified = iter::once(CHANNELS - 1).collect();
        Self { engine: Engine::new(channels, verified, chains, shortage), next_id: 0 }
    }

    pub fn register(&mut self, spec: &ClopSpec) -> (u32, Reader) {
        let pages = Layout::new(spec.geometry).unwrap().data_bytes() / PAGE;
        self.register_on_frames(spec, 0..pages as u32)
    }

    /// Registers with a page table that is not the usual one.
    pub fn register_on_frames(
        &mut self,
        spec: &ClopSpec,
        frames: impl Iterator<Item = u32>,
    ) -> (u32, Reader) {
        let id = self.next_id;
        self.next_id += 1;
        let layout = Layout::with_details(spec.geometry, spec.details).unwrap();
        let memfd = memory::create(layout.total_bytes(), false).unwrap();
        let (cards_end, applications_end) = Doorbell::pair().unwrap();
        let region = Clop::prepare(&memfd, layout).unwrap();
        // Every application has its ring at the same address, as forked ones may.
        let pages = PageTable::new(id, 0x7f00_0000_0000, frames).unwrap();
        let clop = Clop::new(region, pages, cards_end, spec.timeout);
        let channels = spec.filter.channels.iter().copied().collect();
        let route = Route::new(clop, spec.filter.clone(), channels, 1);
        self.engine.router.add(self.engine.now(), route);
        (id, Reader::map(&memfd, layout, applications_end).unwrap())
    }

    pub fn send(&mut self, channel: u16, data: &[u8]) {
        self.send_batch([(channel, data)]);
    }

    pub fn send_from(&mut self, sender: u16, data: &[u8]) {
        self.engine.receive(|intake| intake.payload(0, play::address(sender).into(), data.into()));
    }

    pub fn send_batch<'a>(&mut self, batch: impl IntoIterator<Item = (u16, &'a [u8])>) {
        self.engine.receive(|intake| {
            batch.into_iter().for_each(|(channel, data)| {
                intake.payload(channel, Sender::default(), data.into())
            });
        });
    }

    /// Injects `faults`, written as for `--fault`, on one channel.
    pub fn with_faults(mut self, channel: u16, faults: &str) -> Self {
        let injector = Injector::new(channel, faults.parse().unwrap());
        self.engine.impair(Impairments::new(None, vec![injector]));
        self
    }

    /// The ledger, after checking that it accounts for `received` datagrams.
    #[track_caller]
    pub fn balanced_ledger(&self, received: u64) -> Ledger {
        let mut ledger = self.ledger();
        ledger.datagrams.received = received;
        assert!(ledger.balances(), "{ledger}");
        ledger
    }

    pub fn ledger(&self) -> Ledger {
        let channels = vec![Default::default(); CHANNELS.into()];
        let mut ledger = Ledger { channels, ..Ledger::default() };
        self.engine.report(&mut ledger);
        ledger
    }
}

/// The records of a buffer.
pub fn records(buffer: &Held) -> Vec<Vec<u8>> {
    let bytes = |row: &clop_abi::layout::Row| {
        buffer.data()[row.offset as usize..][..row.length as usize].to_vec()
    };
    buffer.rows().iter().map(bytes).collect()
}

/// The records of every ready buffer, which are released.
pub fn drain(reader: &mut Reader) -> Vec<Vec<u8>> {
    iter::from_fn(|| reader.take()).flat_map(|buffer| records(&buffer)).collect()
}
