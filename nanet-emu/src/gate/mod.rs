//! What may stand between a link and its stages: the recorder, a card's rates, and faults.
//!
//! ```text
//! datagram -> recorder's copy -> profile's rates -> faults -> stage
//! ```
//!
//! It is part of the engine, so it reads no clock, and does not allocate once it is made. A channel
//! that uses none of the three never comes here.

mod dice;
mod faults;
mod limits;
pub mod spool;

pub use self::faults::Injector;
pub use self::limits::Limits;
use crate::engine::{ChannelSet, NEVER};
use crate::ledger::{DatagramLoss, Ledger, Tally};
use crate::record::{Meta, Pieces, Record, Sender};
use crate::recorder::Feed;

/// What has got through on one channel. That counts as accepted, also while a fault holds it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Passed {
    pub datagrams: u64,
    pub bytes: u64,
}

/// Where the gate lets datagrams out.
pub type Exit<'a> = &'a mut dyn FnMut(Record<'_>);

pub struct Gate {
    recorder: Option<Feed>,
    limits: Option<Limits>,
    injectors: Vec<Injector>,
    passed: [Passed; ChannelSet::CAPACITY],
    dropped: Tally<DatagramLoss>,
    /// Room to join the pieces of a jumbo frame.
    joined: Vec<u8>,
}

impl Gate {
    /// `None` if it would do nothing.
    pub fn new(
        recorder: Option<Feed>,
        limits: Option<Limits>,
        injectors: Vec<Injector>,
    ) -> Option<Self> {
        (recorder.is_some() || limits.is_some() || !injectors.is_empty()).then(|| Self {
            recorder,
            limits,
            injectors,
            passed: [Passed::default(); _],
            dropped: Tally::default(),
            joined: Vec::with_capacity(u16::MAX.into()),
        })
    }

    /// As [`crate::stage::Stage::prefault`].
    pub(crate) fn prefault(&mut self) {
        self.recorder.iter_mut().for_each(Feed::prefault);
        self.injectors.iter_mut().for_each(Injector::prefault);
    }

    /// Whether a channel's datagrams have to come through it.
    pub(crate) fn guards(&self, channel: u16) -> bool {
        self.recorder.is_some() || self.limits.is_some() || self.injector(channel).is_some()
    }

    pub(crate) fn admit(&mut self, meta: Meta, to: Sender, payload: Pieces<'_>, exit: Exit<'_>) {
        if let Some(recorder) = &mut self.recorder {
            recorder.offer(&meta, to, payload);
        }
        let injector = self.injectors.iter_mut().find(|own| own.channel() == meta.channel);
        if let Some(limits) = &mut self.limits
            && let Err(loss) = limits.admit(&meta, payload.length())
        {
            injector.into_iter().for_each(Injector::skip);
            return self.dropped.add(loss, 1);
        }
        let data = payload.whole().unwrap_or_else(|| {
            self.joined.clear();
            payload.append_to(&mut self.joined);
            &self.joined
        });
        let copies = match injector {
            Some(injector) => injector.admit(Record::new(data, meta), &mut self.dropped, exit),
            None => {
                exit(Record::new(data, meta));
                1
            }
        };
        let passed = &mut self.passed[usize::from(meta.channel)];
        passed.datagrams += copies;
        passed.bytes += copies * data.len() as u64;
    }

    /// When it next has a datagram to let out.
    pub(crate) fn deadline(&self) -> u64 {
        self.injectors.iter().map(Injector::deadline).fold(NEVER, u64::min)
    }

    /// Lets out, at `now`, all of `channels` that is due by `until`, the earliest first.
    pub(crate) fn release(&mut self, channels: ChannelSet, now: u64, until: u64, exit: Exit<'_>) {
        let is_theirs = |own: &&mut Injector| channels.contains(own.channel());
        while let Some(first) =
            self.injectors.iter_mut().filter(is_theirs).min_by_key(|own| own.deadline())
            && first.deadline() <= until.min(NEVER - 1)
        {
            first.release_one(now, exit);
        }
    }

    /// Whether the recorder might have no room for the next datagram.
    pub(crate) fn is_recorder_full(&self) -> bool {
        self.recorder.as_ref().is_some_and(Feed::is_full)
    }

    pub(crate) fn passed(&self, channel: u16) -> Passed {
        self.passed[usize::from(channel)]
    }

    /// How many of those that have passed are yet to reach their stage.
    pub(crate) fn held(&self, channel: u16) -> u64 {
        self.injector(channel).map_or(0, Injector::held)
    }

    pub(crate) fn report(&self, ledger: &mut Ledger) {
        self.dropped.report(&mut ledger.datagrams.dropped);
        self.recorder.iter().for_each(|recorder| recorder.report(ledger));
        for faults in self.injectors.iter().map(Injector::report) {
            ledger.datagrams.injected += faults.duplicated;
            ledger.faults.push(faults);
        }
    }

    fn injector(&self, channel: u16) -> Option<&Injector> {
        self.injectors.iter().find(|own| own.channel() == channel)
    }
}
