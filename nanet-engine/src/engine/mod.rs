//! Takes a batch through the card's blocks, and keeps their clock.

mod intake;
mod mirror;
mod slow_path;

use clop_abi::layout::Ending;
use fearless_simd::Level;

pub use self::intake::Intake;
pub use self::mirror::Mirror;
use crate::channels::ChannelSet;
use crate::counters::{self, DatagramLoss, Ledger, Tally};
use crate::impair::Impairments;
use crate::rdma::Shortage;
use crate::router::{self, Router};
use crate::stage::{self, Chain};
use crate::units::NEVER;

/// Where a channel's datagrams go first: the index of a chain, or one of the constants. An enum
/// would take several steps to compare, for each datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Next(u8);

impl Next {
    const ROUTER: Self = Self(u8::MAX - 1);
    const SLOW_PATH: Self = Self(u8::MAX);
}

/// What becomes of a channel's damaged datagrams.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Damaged {
    Dropped,
    /// They are delivered, and the mirror is told.
    Marked,
    Unchecked,
}

/// One channel's path and counters.
#[derive(Clone, Copy)]
// Adjacent counters would be added as one vector, which takes longer to load again.
#[repr(C)]
struct Input {
    accepted: u64,
    next: Next,
    damaged: Damaged,
    bytes: u64,
}

/// One poll thread's engine.
pub struct Engine {
    now: u64,
    /// The time until which the stages' deadlines are postponed, or zero. See [`Self::tick`].
    catching_up_until: u64,
    channels: ChannelSet,
    inputs: [Input; ChannelSet::CAPACITY],
    chains: Vec<Chain>,
    /// Scratch space for joining the pieces of a jumbo frame for a stage.
    joined: Vec<u8>,
    dropped: Tally<DatagramLoss>,
    impairments: Box<Impairments>,
    /// Whether `impairments` affect any channel. Asking them would cost the fast path a cache miss.
    is_impaired: bool,
    mirror: Option<Box<dyn Mirror>>,
    level: Level,
    pub router: Router,
}

impl Engine {
    /// An engine for `channels`. Those in none of `chains` get the `pass` stage. Those in
    /// `verified` drop a datagram with a bad checksum.
    pub fn new(
        channels: ChannelSet,
        verified: ChannelSet,
        chains: Vec<Chain>,
        shortage: Shortage,
    ) -> Self {
        let inputs = std::array::from_fn(|channel| Input {
            next: (chains.iter().position(|chain| chain.channels().contains(channel as u16)))
                .map_or(Next::ROUTER, |chain| Next(chain as u8)),
            damaged: if verified.contains(channel as u16) {
                Damaged::Dropped
            } else {
                Damaged::Unchecked
            },
            accepted: 0,
            bytes: 0,
        });
        let staged = chains.iter().fold(ChannelSet::default(), |all, chain| all | chain.channels());
        Self {
            now: 0,
            catching_up_until: 0,
            channels,
            inputs,
            chains,
            joined: Vec::with_capacity(u16::MAX.into()),
            dropped: Tally::default(),
            impairments: Box::new(Impairments::new(None, Vec::new())),
            is_impaired: false,
            mirror: None,
            level: Level::new(),
            router: Router::new(shortage, staged),
        }
    }

    pub fn channels(&self) -> ChannelSet {
        self.channels
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Takes in a batch, which `feed` supplies, at the engine's present time.
    #[inline(always)]
    pub fn receive<'data>(&mut self, feed: impl FnOnce(&mut Intake<'_, 'data>)) {
        let mut intake = Intake::new(self);
        feed(&mut intake);
        intake.submit();
    }

    /// When [`Self::advance`] next has something to do.
    #[inline]
    pub fn deadline(&self) -> u64 {
        let first = self.router.deadline().min(self.held_until());
        self.chains.iter().map(Chain::deadline).fold(first, u64::min)
    }

    /// Sets the clock, which never runs backwards, and fires every deadline up to it.
    #[inline]
    pub fn advance(&mut self, now: u64) {
        self.now = self.now.max(now);
        self.router.expire(self.now);
        if self.now >= self.catching_up_until {
            self.chains.iter_mut().for_each(|chain| _ = chain.expire(self.now, &mut self.router));
        }
        if self.is_impaired {
            self.release_delayed(self.channels, self.now);
        }
    }

    /// [`Self::advance`], for a live clock. If the poll thread has stalled, the datagrams that a
    /// stage waits for may still be in a receive queue. So the stages' deadlines are postponed
    /// until the thread has [caught up](Self::caught_up), but for no longer than the stall lasted.
    #[inline]
    pub fn tick(&mut self, now: u64) {
        const MIN_STALL_NS: u64 = 1_000_000;
        const MAX_CATCH_UP_NS: u64 = 100_000_000;
        if let stall @ MIN_STALL_NS.. = now.saturating_sub(self.now)
            && self.catching_up_until == 0
        {
            self.catching_up_until = now + stall.min(MAX_CATCH_UP_NS);
        }
        self.advance(now);
        if now >= self.catching_up_until {
            self.caught_up();
        }
    }

    /// Tells the engine that every receive queue was found empty.
    #[inline]
    pub fn caught_up(&mut self) {
        self.catching_up_until = 0;
    }

    /// Runs a replay's clock up to `time`, firing each deadline at its exact time.
    /// Returns false if it stopped early for want of a free buffer: call it again after a release.
    pub fn replay_to(&mut self, time: u64) -> bool {
        while self.resume() {
            // What a stage has begun to release comes first, so that the order of events does not
            // depend on where it had to wait.
            if !self.chains.iter_mut().all(|chain| chain.expire(self.now, &mut self.router)) {
                continue;
            }
            if !self.resume() {
                break;
            }
            let deadline = self.deadline();
            if deadline == NEVER || deadline > time.max(self.now) {
                self.now = self.now.max(time);
                return true;
            }
            self.now = self.now.max(deadline);
            self.router.expire(self.now);
            if self.is_impaired && self.chains.iter().all(|chain| chain.deadline() > self.now) {
                self.release_delayed(self.channels, self.now);
            }
        }
        false
    }

    /// Delivers a replay's backlog. Returns true once it is empty.
    pub fn resume(&mut self) -> bool {
        self.router.resume(self.now)
    }

    /// Delivers every record that a fault, a stage or the router holds, as far as the applications
    /// have room. False if it must be called again.
    pub fn flush_stages(&mut self) -> bool {
        self.resume() && {
            self.release_delayed(self.channels, NEVER);
            self.chains.iter_mut().all(|chain| chain.flush(self.now, &mut self.router))
                && self.resume()
                && !self.router.is_catching_up()
        }
    }

    /// Ends the stream of each CLOP that reads one of `failed`, all channels that have failed.
    /// A chain that serves other channels too goes on, and so keeps what it holds.
    pub fn fail(&mut self, failed: ChannelSet) {
        self.release_delayed(failed, NEVER);
        let idle = self.chains.iter_mut().filter(|chain| chain.channels().is_within(failed));
        let was_patient = self.router.set_patient(false);
        idle.for_each(|chain| _ = chain.flush(self.now, &mut self.router));
        self.router.set_patient(was_patient);
        self.router.fail(self.now, failed);
    }

    /// Flushes everything without waiting for room, and ends the stream.
    pub fn end(&mut self, ending: Ending) {
        self.router.give_up(self.now);
        self.flush_stages();
        self.router.end(self.now, ending);
    }

    /// Adds the engine's counters to `ledger`. The links add `received` themselves.
    pub fn report(&self, ledger: &mut Ledger) {
        self.snapshot(ledger).report(ledger);
    }

    /// The quick part of [`Self::report`]. What grows with the CLOPs and the sources is only copied.
    pub fn snapshot(&self, ledger: &mut Ledger) -> Snapshot {
        let mut pass = counters::Stage { name: "pass".into(), ..Default::default() };
        for channel in self.channels.iter() {
            let Input { next, mut accepted, mut bytes, .. } = self.inputs[usize::from(channel)];
            let mut held = 0;
            if next == Next::SLOW_PATH {
                let passed = self.impairments.passed(channel);
                (accepted, bytes, held) =
                    (passed.datagrams, passed.bytes, self.impairments.held(channel));
            }
            let entry = &mut ledger.channels[usize::from(channel)];
            (entry.accepted, entry.bytes) = (accepted, bytes);
            ledger.datagrams.accepted += accepted;
            if !self.chains.iter().any(|chain| chain.channels().contains(channel)) {
                pass.channels.push(channel);
                pass.received += accepted - held;
                pass.emitted += accepted - held;
            }
        }
        self.dropped.report(&mut ledger.datagrams.dropped);
        self.impairments.report(ledger);
        self.mirror.iter().for_each(|mirror| mirror.report(ledger));
        ledger.stages.extend((!pass.channels.is_empty()).then_some(pass));
        let stages = self.chains.iter().flat_map(Chain::snapshot).collect();
        Snapshot { router: self.router.snapshot(), stages }
    }

    /// Whether any stage can tell that data is missing.
    pub fn sees_gaps(&self) -> bool {
        self.chains.iter().any(Chain::sees_gaps)
    }
}

/// What [`Engine::snapshot`] has left for another thread to add to the ledger.
pub struct Snapshot {
    router: router::Snapshot,
    stages: Vec<stage::Snapshot>,
}

impl Snapshot {
    pub fn report(self, ledger: &mut Ledger) {
        ledger.stages.extend(self.stages.into_iter().map(stage::Snapshot::report));
        self.router.report(ledger);
    }
}
