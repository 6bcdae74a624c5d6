//! Starting on an interface that has a jumbo MTU.

use anyhow::{Result, ensure};
use nanet_testbed::shell;

use super::traffic::{self, SMALLEST};
use super::{doctor, modes};
use crate::card::{self, Card};
use crate::kernel_log;
use crate::ledger::LedgerExt;
use crate::matrix::Mode;
use crate::rig::{GUEST, JUMBO_MTU, Rig, full_payload};

const JUMBO: usize = full_payload(JUMBO_MTU);

/// Jumbo datagrams arrive, unless a native mode was demanded and the driver refuses it. Returns
/// the way that they took, for the table.
pub fn check(rig: &Rig, mode: Mode) -> Result<String> {
    rig.set_mtu(JUMBO_MTU)?;
    if !rig.row.has_jumbo_frames() {
        // That this is not the card's fault is shown each time, with no card running.
        let pings = shell::attempt(&format!("ping -c 3 -i 0.2 -W 1 -s {JUMBO} {GUEST}"))?;
        ensure!(pings.code == Some(1), "jumbo frames arrive, so test them:\n{}", pings.output);
        return Ok("the emulated NIC passes none".into());
    }
    let prediction = (mode == Mode::Auto).then(|| doctor::mode_line(rig));
    let card = Card::spawn(rig, &card::command(rig, mode))?;
    if let Some(refusal) = card.await_verdict()? {
        let may_refuse = matches!(mode, Mode::ZeroCopy | Mode::Copy);
        ensure!(may_refuse, "the card did not start:\n{refusal}");
        // That is how igb and virtio_net give their reasons.
        let warnings = kernel_log::take_warnings(&rig.guest)?;
        let reasons = ["too small for the frame size", "XDP requires MTU less than"];
        let is_reason = |line: &String| reasons.iter().any(|reason| line.contains(reason));
        ensure!(warnings.iter().all(is_reason), "the kernel warned: {warnings:?}");
        return modes::check_refusal(rig, &refusal).map(|()| "refused".into());
    }
    card.register()?;
    card.step("jumbo frames", |card| traffic::deliver(card, JUMBO, 3))?;
    let is_by_kernel = card.ledger()?.channel().by_kernel > 0;
    card.step("18 bytes", |card| traffic::deliver(card, SMALLEST, 1))?;
    let granted = card.step("mode", |card| match mode {
        Mode::Auto => modes::truthful_mode(card, mode),
        _ => modes::reported_mode(card, mode),
    })?;
    card.step("pings", |card| traffic::beside_pings(card, JUMBO_MTU))?;
    if !is_by_kernel {
        card.step("transmit", |card| traffic::transmit(card, JUMBO, 1))?;
    }
    card.step("stop", |card| card.stop(0))?;
    if let Some(prediction) = prediction {
        doctor::check_prediction(rig, &prediction?, &granted)?;
    }
    Ok(if is_by_kernel { format!("{granted}, by the side socket") } else { granted })
}
