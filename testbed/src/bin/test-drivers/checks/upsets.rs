//! What an administrator, or a loose cable, does to a running card.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nanet_engine::counters::{Ledger, State};
use nanet_testbed::wait;
use rustix::process::Signal;

use super::traffic::{self, FULL};
use super::{modes, overrun};
use crate::card::{self, Card};
use crate::ledger::LedgerExt;
use crate::matrix::{Kernel, Mode};
use crate::rig::{JUMBO_MTU, Rig, STANDARD_MTU, full_payload};

/// Between them these exceed a frame of 2 KiB, and then one of 4 KiB.
const LARGER_MTUS: [usize; 2] = [2500, JUMBO_MTU];

/// Link flaps and MTU changes, then SIGKILL, and a card after that, which is overrun.
///
/// Starting is slow in a guest, so these share their cards. The first follows the clean run's, and
/// so is the restart after SIGTERM.
pub fn all(rig: &Rig, mode: Mode) -> Result<()> {
    let card = Card::start(rig, &card::command(rig, mode)).context("restart after SIGTERM")?;
    card.step("restart after SIGTERM", |card| works_in(card, mode))?;
    card.step("cable pulled", |card| flap(card, Rig::set_cable))?;
    card.step("interface set down", |card| flap(card, Rig::set_up))?;
    for mtu in LARGER_MTUS.into_iter().filter(|&mtu| mtu < JUMBO_MTU || rig.row.has_jumbo_frames())
    {
        card.step(&format!("MTU raised to {mtu}"), |card| raise_mtu(card, mtu))?;
    }
    card.step("MTU restored", |card| {
        rig.set_mtu(STANDARD_MTU)?;
        card.await_state("up")?;
        traffic::probe(card)
    })?;
    card.process.stop(Signal::KILL)?;

    let command = format!("{} --frames {}", card::command(rig, mode), overrun::FRAMES);
    let card = Card::start(rig, &command).context("restart after SIGKILL")?;
    card.step("restart after SIGKILL", |card| works_in(card, mode))?;
    card.step("overrun", overrun::check)
}

fn works_in(card: &Card, mode: Mode) -> Result<()> {
    traffic::probe(card)?;
    modes::reported_mode(card, mode).map(drop)
}

/// Takes the link away and gives it back. The card must count one outage, and work again.
fn flap(card: &Card, set: fn(&Rig, bool) -> Result<()>) -> Result<()> {
    let before = card.ledger()?.channel().outages;
    set(card.rig, false)?;
    card.await_state("down")?;
    set(card.rig, true)?;
    card.rig.await_link()?;
    let outages = card.await_state("up")?.channel().outages;
    ensure!(outages > before, "the outage was not counted");
    traffic::probe(card)?;
    traffic::transmit(card, FULL, 1)
}

/// Larger frames must arrive, or be counted with advice. The driver may also refuse the MTU.
fn raise_mtu(card: &Card, mtu: usize) -> Result<()> {
    if card.rig.try_mtu(mtu)?.is_err() {
        card.rig.await_link()?;
        return traffic::probe(card);
    }
    let losses = Ledger::named_losses;
    let before = losses(&card.ledger()?);
    let sent = card.rig.sender.send_round(full_payload(mtu))?;
    let (mut arrived, mut counted) = (Vec::new(), 0);
    wait::until("each large datagram to arrive or be counted", || {
        arrived.extend(card.receive(sent.len() - arrived.len(), Duration::from_millis(200))?);
        counted = losses(&card.ledger()?).saturating_sub(before) as usize;
        Ok(arrived.len() + counted >= sent.len())
    })
    .with_context(|| format!("of {}, {} arrived, {counted} counted", sent.len(), arrived.len()))?;
    ensure!(arrived.iter().all(|number| sent.contains(number)), "others arrived: {arrived:?}");
    if arrived.len() < sent.len() {
        card.await_state("degraded")?;
    }
    // Some NICs reset for a new MTU, and the card may be the last to hear that the link is back.
    let ledger = card.await_ledger("the link", |ledger| ledger.channel().state != State::Down)?;
    if let Some(advice) = ledger.channel().problem.as_deref() {
        check_advice(card, advice)?;
    }
    traffic::probe(card)
}

/// The advice must be about the MTU, and must not ask for a kernel that the guest already has.
/// That its remedies work is shown by restoring the MTU, and by the start at a jumbo MTU.
fn check_advice(card: &Card, advice: &str) -> Result<()> {
    let is_old = card.rig.row.kernel == Kernel::V6_1;
    ensure!(advice.contains("MTU") && (is_old || !advice.contains("Linux 6.6")), "wrong advice");
    Ok(())
}
