//! Starting in each mode, and a run in which nothing goes wrong.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nanet_engine::counters::Channel;
use nanet_testbed::wait;

use super::doctor;
use super::traffic::{self, FULL, SMALLEST};
use crate::card::{self, Card};
use crate::ledger::LedgerExt;
use crate::matrix::Mode;
use crate::rig::{Rig, STANDARD_MTU};
use crate::sender::FLOWS;

/// The frames for each queue in a clean run. It sends more than that, so frames are used again.
const FEW_FRAMES: usize = 1024;
/// How long a card without a carrier is watched, once its program is attached.
const NO_CARRIER_FOR: Duration = Duration::from_millis(1500);

/// With default settings: the mode is the best and the one that `doctor` predicts, the card is not
/// ready before it has a carrier, and from then on it receives. Returns the mode.
pub fn defaults(rig: &Rig) -> Result<String> {
    let prediction = doctor::mode_line(rig);
    rig.set_cable(false)?;
    wait::until("the carrier to go", || Ok(!rig.has_carrier()?))?;
    let command = format!("{} --carrier-timeout 10m", card::command(rig, Mode::Auto));
    let card = Card::spawn(rig, &command)?;
    card.step("no carrier", |card| {
        wait::until("the XDP program", || {
            ensure!(!card.process.progress()?.has_ended, "the card did not start");
            rig.has_xdp_program()
        })?;
        // There is no event to wait for here. On a slow host this proves less, but cannot fail.
        thread::sleep(NO_CARRIER_FOR);
        ensure!(!card::says_ready(&card.process.progress()?.exit.output), "it says `ready`");
        Ok(())
    })?;
    rig.set_cable(true)?;
    card.await_ready()?;
    card.register()?;
    card.step("first datagrams", traffic::probe)?;
    let mode = card.step("mode", |card| reported_mode(card, Mode::Auto))?;
    card.step("stop", |card| card.stop(0))?;
    doctor::check_prediction(rig, &prediction?, &mode)?;
    Ok(mode)
}

/// A mode that the driver lacks is refused with a reason, and the interface still works.
pub fn refused(rig: &Rig, mode: Mode) -> Result<()> {
    let card = Card::spawn(rig, &card::command(rig, mode))?;
    let refusal = card.step("refusal", |card| card.await_verdict()?.context("the card started"))?;
    check_refusal(rig, &refusal)
}

pub fn check_refusal(rig: &Rig, refusal: &str) -> Result<()> {
    let has_line = |start| refusal.lines().any(|line| line.starts_with(start));
    ensure!(has_line("error: ") && has_line("help: "), "no reason, or no remedy:\n{refusal}");
    ensure!(!rig.has_xdp_program()?, "the refused card left its XDP program on the interface");
    rig.await_link()
}

/// Every kind of traffic gets through, the ledger has exactly that, and the card exits with 0.
pub fn clean_run(rig: &Rig, mode: Mode) -> Result<()> {
    const ROUNDS: usize = 2 * FEW_FRAMES / FLOWS;
    let card = Card::start(rig, &format!("{} --frames {FEW_FRAMES}", card::command(rig, mode)))?;
    card.step("18 bytes", |card| traffic::deliver(card, SMALLEST, ROUNDS))?;
    card.step("full frames", |card| traffic::deliver(card, FULL, ROUNDS / 2))?;
    card.step("mode", |card| reported_mode(card, mode))?;
    card.step("pings", |card| traffic::beside_pings(card, STANDARD_MTU))?;
    card.step("fragments", |card| traffic::deliver(card, 2 * FULL, 1))?;
    card.step("the host's fragments", traffic::beside_the_hosts_fragments)?;
    card.step("transmit", |card| {
        traffic::transmit(card, SMALLEST, 1)?;
        traffic::transmit(card, FULL, 6)
    })?;
    card.step("stop", |card| {
        let ledger = card.stop(0)?;
        let sent = (FLOWS * (ROUNDS + ROUNDS / 2 + 4 + 1) + traffic::ORDERS.len()) as u64;
        ensure!(ledger.datagrams.received == sent, "{sent} were sent\n{ledger}");
        ensure!(ledger.records.delivered == sent, "{sent} were taken\n{ledger}");
        ensure!(ledger.named_losses() + ledger.channel().overruns == 0, "{ledger}");
        let by_kernel = ledger.channel().by_kernel;
        let late = traffic::ORDERS.iter().filter(|order| order[0] != 0).count() as u64;
        ensure!(
            by_kernel == late,
            "{late} had a late first fragment, but by_kernel is {by_kernel}"
        );
        Ok(())
    })
}

/// The mode in the ledger, which must be the expected one.
pub fn reported_mode(card: &Card, mode: Mode) -> Result<String> {
    let (reported, expected) = (truthful_mode(card, mode)?, card.rig.row.ledger_name(mode));
    ensure!(reported == expected, "the mode is {reported}, not {expected}");
    Ok(reported)
}

/// The mode in the ledger, which must agree with its queues and with the kernel. Unless it was
/// demanded or is the fastest, its reason must be in the ledger and have been shown.
pub fn truthful_mode(card: &Card, asked: Mode) -> Result<String> {
    let ledger = card.ledger()?;
    let Channel { mode, mode_reason, queues, queue_modes, .. } = ledger.channel();
    ensure!(queue_modes.len() == *queues, "not every queue has a mode");
    let queues_in = |name: &str| queue_modes.iter().filter(|queue| queue.mode == name).count();
    let agrees = match (queues_in("native-zero-copy"), queues_in("native-copy")) {
        (fast @ 1.., slow @ 1..) => mode == "native-mixed" && fast + slow == *queues,
        _ => queues_in(mode) == *queues,
    };
    ensure!(agrees, "the channel's mode is not that of its queues");

    let link = card.rig.guest.run(&format!("ip link show {}", card.rig.interface()))?;
    ensure!(link.contains("xdpgeneric") == (mode == "generic-copy"), "the kernel has {link}");

    if asked == Mode::Auto && mode != "native-zero-copy" {
        let reason = mode_reason.as_deref().context("no reason is given for a slower mode")?;
        let output = card.process.progress()?.exit.output;
        ensure!(!reason.is_empty() && output.contains(reason), "the reason was not shown");
    }
    Ok(mode.clone())
}
