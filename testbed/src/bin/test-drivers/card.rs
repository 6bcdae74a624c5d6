//! The card, running in a guest.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nanet_engine::counters::Ledger;
pub use nanet_testbed::card::says_ready;
use nanet_testbed::guest::Process;
use nanet_testbed::guest::protocol::{Arrivals, Request};
use nanet_testbed::shell::Exit;
use nanet_testbed::wait;
use rustix::process::Signal;

use crate::ledger::LedgerExt;
use crate::matrix::Mode;
use crate::rig::{PORT, Rig};

const FINAL_LEDGER: &str = "/tmp/ledger.json";

pub struct Card<'a> {
    pub rig: &'a Rig,
    pub process: Process<'a>,
}

/// The command for one channel on the rig's interface, with default settings but for the mode.
pub fn command(rig: &Rig, mode: Mode) -> String {
    let demand = if mode == Mode::Auto { String::new() } else { format!(" --xdp-mode {mode}") };
    format!("nanet-emu run --channel xdp:{}:{PORT}{demand}", rig.interface())
}

impl<'a> Card<'a> {
    /// Starts a `nanet-emu run` command, and does not wait for it.
    pub fn spawn(rig: &'a Rig, command: &str) -> Result<Self> {
        let line = format!("{command} --fail-on-loss --ledger {FINAL_LEDGER}");
        Ok(Self { rig, process: rig.guest.spawn(&line)? })
    }

    /// Starts the card, and has the agent register a CLOP.
    pub fn start(rig: &'a Rig, command: &str) -> Result<Self> {
        let card = Self::spawn(rig, command)?;
        card.await_ready()?;
        card.register()?;
        Ok(card)
    }

    /// Waits until the card is ready, or has refused to start. A refusal is returned.
    pub fn await_verdict(&self) -> Result<Option<String>> {
        let progress = wait::value("the card to be ready", || {
            let progress = self.process.progress()?;
            Ok((progress.has_ended || says_ready(&progress.exit.output)).then_some(progress))
        });
        let progress = self.explain(progress)?;
        let Exit { code, output } = progress.exit;
        if progress.has_ended {
            ensure!(code == Some(1), "the card ended with status {code:?}:\n{output}");
            return Ok(Some(output));
        }
        ensure!(self.rig.has_carrier()?, "the card was ready without a carrier:\n{output}");
        Ok(None)
    }

    pub fn await_ready(&self) -> Result<()> {
        match self.await_verdict()? {
            Some(refusal) => bail!("the card did not start:\n{refusal}"),
            None => Ok(()),
        }
    }

    pub fn register(&self) -> Result<()> {
        self.rig.guest.ask(&Request::Register)
    }

    pub fn ledger(&self) -> Result<Ledger> {
        self.rig.guest.ask(&Request::Ledger)
    }

    pub fn await_ledger(&self, awaited: &str, holds: impl Fn(&Ledger) -> bool) -> Result<Ledger> {
        wait::value(awaited, || Ok(Some(self.ledger()?).filter(&holds)))
    }

    pub fn await_state(&self, state: &str) -> Result<Ledger> {
        self.await_ledger(&format!("the state `{state}`"), |ledger| {
            ledger.channel().state.to_string() == state
        })
    }

    /// The numbers of up to `count` datagrams, all of which must be intact.
    pub fn receive(&self, count: usize, timeout: Duration) -> Result<Vec<u32>> {
        let Arrivals { intact, others, .. } =
            self.rig.guest.ask(&Request::Receive(count, timeout))?;
        ensure!(others.is_empty(), "damaged records arrived, of these lengths: {others:?}");
        Ok(intact)
    }

    /// Stops the card with SIGTERM, expects this exit status, and returns the final ledger.
    pub fn stop(&self, status: i32) -> Result<Ledger> {
        let Exit { code, .. } = self.process.stop(Signal::TERM)?;
        ensure!(code == Some(status), "under --fail-on-loss the status is {code:?}, not {status}");
        let ledger: Ledger = serde_json::from_str(&self.rig.guest.read(FINAL_LEDGER)?)?;
        ledger.check_sums()?;
        ensure!(!self.rig.has_xdp_program()?, "the XDP program was left on the interface");
        Ok(ledger)
    }

    /// Runs one step of a check. If it fails, the error has its name and the card's own account.
    pub fn step<T>(&self, name: &str, step: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.explain(step(self).context(name.to_owned()))
    }

    fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            let _ = self.process.signal(Signal::CONT);
            let log = self.process.progress().map(|now| now.exit.output).unwrap_or_default();
            let ledger = self.ledger().map(|ledger| ledger.to_string()).unwrap_or_default();
            anyhow!("{error:#}\nthe card said:\n{log}{ledger}")
        })
    }
}
