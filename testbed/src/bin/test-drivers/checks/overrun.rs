//! A card that falls behind: the loss has a name, and fails `--fail-on-loss`.

use std::time::Duration;

use anyhow::{Result, ensure};
use nanet_engine::counters::count;
use nanet_testbed::guest::Nic;
use nanet_testbed::wait;
use rustix::process::Signal;

use super::traffic::{self, SMALLEST};
use crate::card::Card;
use crate::ledger::LedgerExt;

/// The frames for each queue of the card to be overrun.
pub const FRAMES: usize = 512;
/// More than those frames, a NIC's ring and the tap device's queue hold together. A virtual NIC
/// that has no buffer leaves datagrams in that queue, and loses none until it is full.
const FLOOD: usize = 3072;
const BURST: usize = 64;
/// The guest may also drop an ARP packet or two meanwhile.
const STRAY_FRAMES: u64 = 4;

pub fn check(card: &Card) -> Result<()> {
    let (rig, before) = (card.rig, card.ledger()?.records.delivered);
    card.process.signal(Signal::STOP)?;
    for _ in 0..FLOOD / BURST {
        (0..BURST).try_for_each(|_| rig.sender.send(0, SMALLEST).map(drop))?;
        // A round trip to the guest, which gives its driver time to run.
        rig.has_carrier()?;
    }
    card.process.signal(Signal::CONT)?;

    // A flow keeps its order, so the flood is over once the datagram sent last has arrived.
    let (mut sent, mut arrived, mut timeout) = (FLOOD as u64, 0, Duration::from_millis(250));
    wait::until("traffic to flow again", || {
        let last = rig.sender.send(0, SMALLEST)?;
        let numbers = card.receive(FLOOD, timeout)?;
        ensure!(numbers.is_sorted_by(|a, b| a < b), "frames were overwritten: {numbers:?}");
        (sent, arrived, timeout) = (sent + 1, arrived + numbers.len() as u64, timeout * 3 / 2);
        Ok(numbers.contains(&last))
    })?;
    let missing = sent - arrived;
    ensure!(missing > 0, "the flood did not overrun the card");
    traffic::probe(card)?;

    let ledger = card.stop(1)?;
    let summary = format!("{missing} of {sent} went missing\n{ledger}");
    let dropped = &ledger.datagrams.dropped;
    let is_counted = count(dropped, "no_frame") + count(dropped, "ring_full") > 0;
    ensure!(is_counted || ledger.channel().overruns > 0, "the overrun has no name: {summary}");
    // igb holds nothing back, so its every loss must be counted.
    let is_exact = rig.row.setup.nic() == Nic::Igb;
    ensure!(!is_exact || ledger.named_losses() >= missing, "too few are counted: {summary}");
    ensure!(ledger.named_losses() <= missing + STRAY_FRAMES, "too many are counted: {summary}");
    ensure!(ledger.records.delivered > before + arrived, "too few are delivered: {summary}");
    Ok(())
}
