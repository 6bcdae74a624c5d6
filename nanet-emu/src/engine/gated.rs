//! The engine's side of the gate. All of it stays out of line, off the path of other channels.

use super::{ChannelSet, Engine, NEVER, Next};
use crate::gate::{Exit, Gate};
use crate::record::{Meta, Pieces, Record, Sender};

impl Engine {
    /// Sends the channels that it guards through `gate`. Do this before any traffic.
    pub fn set_gate(&mut self, gate: Gate) {
        for channel in self.channels.iter().filter(|&channel| gate.guards(channel)) {
            self.inputs[usize::from(channel)].next = Next::Gate;
        }
        self.gate = Some(Box::new(gate));
    }

    /// When the next datagram that a fault holds back is due.
    #[inline]
    pub fn held_until(&self) -> u64 {
        self.gate.as_ref().map_or(NEVER, |gate| gate.deadline())
    }

    /// Whether a replay should let the recorder catch up.
    #[inline]
    pub fn is_recorder_full(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_recorder_full())
    }

    pub(super) fn admit(&mut self, meta: Meta, to: Sender, payload: Pieces<'_>) {
        self.with_gate(|gate, exit| gate.admit(meta, to, payload, exit));
    }

    /// Lets out the held datagrams of `channels` that are due by `until`.
    #[inline(never)]
    pub(super) fn release_held(&mut self, channels: ChannelSet, until: u64) {
        let now = self.now;
        self.with_gate(|gate, exit| gate.release(channels, now, until, exit));
    }

    fn with_gate(&mut self, work: impl FnOnce(&mut Gate, Exit<'_>)) {
        let Self { gate: Some(gate), now, chains, router, .. } = self else { return };
        work(gate, &mut |record: Record<'_>| match chains
            .iter_mut()
            .find(|chain| chain.channels().contains(record.meta.channel))
        {
            Some(chain) => chain.process(*now, &[record], router),
            None => router.route_all(*now, &[record]),
        });
    }
}
