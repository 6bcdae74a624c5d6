//! The long-lived card, and its wires.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use clop::{ClopConfig, Device, Ring};
use nanet_engine::counters::{Channel, Ledger};
use nanet_testbed::network::Wire;
use tempfile::TempDir;

use super::figures::Figures;
use super::recording::{KEPT_BYTES, PART_BYTES};
use super::{files, frames, recording};
use crate::harness::{Bench, Card, eventually, folder};
use crate::heap::Heap;
use crate::network::{Answers, FrameCount, LinkChange, RawWire, Stream};

/// Not the harness's port, which the short-lived cards use on the first wire.
pub const PORT: u16 = 6006;
pub const METRICS: &str = "127.0.0.1:9464";
const FRAMES: usize = 1024;

/// The card's channels, by number.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Good,
    BadWire,
    BadHost,
    Deleted,
    Faulty,
    /// On loopback, for the bad clients and the churn.
    BadClients,
    /// On loopback, for the good client that the bad ones wait for.
    GoodClient,
    /// On loopback, for the stages that make frames.
    Frames,
    /// On loopback, for `nanet-write`.
    Arrays,
    Hits,
}

/// Queues and MTU of the xdp channels' wires.
const WIRES: [(u32, u32); 5] = [(2, 9000), (1, 9000), (4, 1500), (2, 1500), (1, 1500)];

pub struct Setup {
    pub card: Card,
    pub bench: Bench,
    pub figures: Figures,
    pub heap: Heap,
    pub recordings: TempDir,
    wires: [Wire; 5],
    /// Opened once, since at times a bad client holds every client slot that this process may have.
    device: Device,
}

impl Setup {
    pub fn new(seed: u64) -> Option<Self> {
        let mut bench = Bench::new(2, 1500)?;
        let wires = WIRES.map(|(queues, mtu)| bench.lab.wire(queues, mtu).unwrap());
        LinkChange::prepare(&bench.lab, &wires[Role::BadHost as usize]);
        bench.lab.card.tool("ip link set lo up").unwrap();

        let poll = ["block", "adaptive"][(seed % 2) as usize];
        println!("seed {seed}, and so --poll {poll}");
        let [good, bad_wire, bad_host, deleted, faulty] =
            wires.each_ref().map(|wire| format!("spec = 'xdp:{}:{PORT}'", wire.card.interface));
        let lax = "promiscuous = true, accept_bad_checksums = true";
        let (udp, number) = ("spec = 'udp:127.0.0.1:0'", Role::Faulty as u16);
        let (framed, stages, name) = (Role::Frames as u16, frames::STAGES, recording::NAME);
        let (arrays, hits) = (Role::Arrays as u16, Role::Hits as u16);
        let (to_arrays, to_hits) = (files::ARRAYS, files::HITS);
        // The disturbed channels share a poll thread with the good one, so that any harm shows.
        // A fault can keep a copy back for 100 ms, and only within `hold` is it known for one.
        let configuration = format!(
            "channel = [{{{good}}}, {{{bad_wire}, {lax}}}, {{{bad_host}}}, {{{deleted}}}, \
                 {{{faulty}, thread = 1}}, {{{udp}}}, {{{udp}}}, {{{udp}, thread = 1}}, \
                 {{{udp}, thread = 1}}, {{{udp}, thread = 1}}]
             chain = [{{channels = [{number}], stages = ['reorder:bits=64,window=16,hold=2s,memory=256k']}}, \
                 {{channels = [{arrays}], stages = {to_arrays:?}}}, \
                 {{channels = [{hits}], stages = ['{to_hits}']}}, \
                 {{channels = [{framed}], stages = {stages:?}}}]
             faults = ['channel={number},drop=2%,duplicate=2%,reorder=5%,seed={seed}']
             frames = {FRAMES}
             poll = '{poll}'
             record = '{name}'
             record_size = {PART_BYTES}
             record_keep = {KEPT_BYTES}
             metrics = '{METRICS}'"
        );
        let recordings = folder();
        let file = recordings.path().join("card.toml");
        fs::write(&file, configuration).unwrap();
        let start = || Heap::of_new_card(&format!("--config {}", file.display()));
        let ((card, heap), figures) = (bench.lab.card.run(start).unwrap(), Figures::default());
        Some(Self { device: card.open(), card, bench, wires, figures, heap, recordings })
    }

    pub fn wire(&self, role: Role) -> &Wire {
        &self.wires[role as usize]
    }

    pub fn address(&self, role: Role) -> SocketAddr {
        (self.wire(role).card.ipv4, PORT).into()
    }

    pub fn stream(&self, role: Role) -> Stream {
        Stream::open(&self.card, role as u16, &self.bench.lab.detector, self.address(role))
    }

    pub fn answers(&self, role: Role) -> Answers {
        let to = (self.wire(role).detector.ipv4, 0).into();
        Answers::open(&self.card, role as u16, &self.bench.lab.detector, to)
    }

    pub fn raw_wire(&self, role: Role) -> RawWire {
        RawWire::open(&self.bench.lab, self.wire(role))
    }

    pub fn socket_to(&self, role: Role) -> UdpSocket {
        self.bench.lab.card.run(|| self.card.socket_to(role as usize)).unwrap()
    }

    /// A CLOP with a buffer for each datagram that can be under way.
    pub fn ring(&self, role: Role, tap: bool) -> Ring {
        let config = ClopConfig::new(512, 16 << 10).timeout(Duration::from_micros(200));
        self.card.register(config.channel(role as u16).tap(tap))
    }

    pub fn frame_count(&self, role: Role) -> FrameCount {
        let queues = self.channel(role).queues;
        let frame_size = if WIRES[role as usize].1 > 1500 { 4096 } else { 2048 };
        FrameCount { port: PORT, queues, frames: FRAMES, frame_size }
    }

    pub fn ledger(&self) -> Ledger {
        nanet_testbed::card::ledger(&self.device).unwrap()
    }

    pub fn channel(&self, role: Role) -> Channel {
        self.ledger().channels.swap_remove(role as usize)
    }

    pub fn await_channel(&self, role: Role, what: &str, holds: impl Fn(&Channel) -> bool) {
        eventually(&format!("{role:?} {what}"), || holds(&self.channel(role)).then_some(()));
    }
}
