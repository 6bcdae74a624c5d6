//! What the checks ask of the card's ledger.

use anyhow::{Result, ensure};
use nanet_engine::counters::{Channel, Counts, Ledger, count};

pub trait LedgerExt {
    /// The first channel, which in most checks is the only one.
    fn channel(&self) -> &Channel;
    fn has_reader(&self, channel: u16) -> bool;
    /// The datagrams that were lost in the card or before it, without the host's own counters.
    fn named_losses(&self) -> u64;
    fn check_sums(&self) -> Result<()>;
}

impl LedgerExt for Ledger {
    fn channel(&self) -> &Channel {
        &self.channels[0]
    }

    fn has_reader(&self, channel: u16) -> bool {
        self.clops.iter().any(|clop| clop.channels.contains(&channel))
    }

    fn named_losses(&self) -> u64 {
        let upstream = ["nic_overrun", "oversize", "fragmented", "added_queue"];
        let upstream: u64 = upstream.iter().map(|name| count(&self.upstream, name)).sum();
        total(&self.datagrams.dropped) + total(&self.records.dropped) + upstream
    }

    fn check_sums(&self) -> Result<()> {
        let Self { datagrams: d, records: r, transmit: t, .. } = self;
        ensure!(self.balances() && d.injected == 0, "the datagrams or records do not add up");
        ensure!(d.accepted == r.emitted, "not every datagram made a record");
        ensure!(t.queued == t.sent + t.pending + total(&t.dropped), "transmit does not add up");
        Ok(())
    }
}

fn total(counts: &Counts) -> u64 {
    counts.values().sum()
}
