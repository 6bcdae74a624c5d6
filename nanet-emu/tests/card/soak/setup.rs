//! The long-lived card, and its wires.

use std::net::UdpSocket;

use clop::{Device, Ring};
use nanet_engine::counters::{Channel, Ledger};

use super::figures::Figures;
use super::recording::{KEPT_BYTES, PART_BYTES};
use super::{files, frames, recording};
use crate::harness::{Bench, Card, Place, eventually};
use crate::heap::Heap;
use crate::network::{Answers, FrameCount, LinkChange, Stream, ring_for_bursts};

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

/// Queues and MTU of the wire of the short-lived cards, and then of each xdp channel's.
const WIRES: [(u32, u32); 6] = [(2, 1500), (2, 9000), (1, 9000), (4, 1500), (2, 1500), (1, 1500)];

pub struct Setup {
    pub card: Card,
    /// The short-lived cards' wire.
    pub shared: Bench,
    pub figures: Figures,
    pub heap: Heap,
    benches: [Bench; 5],
    /// Opened once, since at times a bad client holds every client slot that this process may have.
    device: Device,
}

impl Setup {
    pub fn new(seed: u64) -> Option<Self> {
        let [shared, benches @ ..] = Bench::several(WIRES)?;
        LinkChange::prepare(&benches[Role::BadHost as usize]);
        shared.near("ip link set lo up");

        let poll = ["block", "adaptive"][(seed % 2) as usize];
        println!("seed {seed}, and so --poll {poll}");
        let [good, bad_wire, bad_host, deleted, faulty] = benches
            .each_ref()
            .map(|own| format!("spec = 'xdp:{}:{PORT}'", own.wire.card.interface));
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
        let place = Place::with("card.toml", configuration);
        let (card, heap) = shared.on_card(|| Heap::of_new_card(place, "--config card.toml"));
        Some(Self { device: card.open(), card, shared, benches, figures: Figures::default(), heap })
    }

    pub fn bench(&self, role: Role) -> &Bench {
        &self.benches[role as usize]
    }

    pub fn stream(&self, role: Role) -> Stream {
        Stream::open(&self.card, role as u16, self.bench(role), PORT)
    }

    pub fn answers(&self, role: Role) -> Answers {
        Answers::open(&self.card, role as u16, self.bench(role))
    }

    pub fn socket_to(&self, role: Role) -> UdpSocket {
        self.shared.on_card(|| self.card.socket_to(role as usize))
    }

    pub fn ring(&self, role: Role, tap: bool) -> Ring {
        self.card.register(ring_for_bursts(role as u16).tap(tap))
    }

    pub fn frame_count(&self, role: Role) -> FrameCount {
        let queues = self.channel(role).queues;
        let frame_size = if WIRES[1 + role as usize].1 > 1500 { 4096 } else { 2048 };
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
