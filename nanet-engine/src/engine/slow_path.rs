//! The path of a channel that is impaired. It is never inlined into the fast path.
//!
//! ```text
//! datagram -> mirror's copy -> profile's rates -> faults -> stage
//! ```

use super::{Engine, Next};
use crate::channels::ChannelSet;
use crate::impair::{Impairments, Sink};
use crate::record::{Meta, Pieces, Record};
use crate::units::NEVER;

impl Engine {
    /// Applies `impairments` to the channels that they name. Call it before any traffic.
    pub fn impair(&mut self, impairments: Impairments) {
        for channel in self.channels.iter().filter(|&channel| impairments.affects(channel)) {
            self.inputs[usize::from(channel)].next = Next::SLOW_PATH;
            self.is_impaired = true;
        }
        *self.impairments = impairments;
    }

    /// The time at which the next datagram that a fault holds back is due.
    #[inline]
    pub fn held_until(&self) -> u64 {
        if self.is_impaired { self.impairments.deadline() } else { NEVER }
    }

    pub(super) fn receive_on_slow_path(&mut self, meta: Meta, payload: Pieces<'_>) {
        if let Some(mirror) = &mut self.mirror {
            mirror.offer(&meta, payload);
        }
        self.with_impairments(|impairments, sink| impairments.admit(meta, payload, sink));
    }

    /// Passes on the held datagrams of `channels` that are due by `until`.
    #[inline(never)]
    pub(super) fn release_delayed(&mut self, channels: ChannelSet, until: u64) {
        let now = self.now;
        self.with_impairments(|impairments, sink| impairments.release(channels, now, until, sink));
    }

    /// Runs `work` with a sink that leads to each record's stages, or to the router.
    fn with_impairments(&mut self, work: impl FnOnce(&mut Impairments, Sink<'_>)) {
        let Self { impairments, now, chains, router, .. } = self;
        work(impairments, &mut |record: Record<'_>| {
            let channel = record.meta.channel;
            match chains.iter_mut().find(|chain| chain.channels().contains(channel)) {
                Some(chain) => chain.process(*now, &[record], router),
                None => router.route(*now, &[record], 0),
            }
        });
    }
}
