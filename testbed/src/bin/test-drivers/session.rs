//! The checks of one guest, in order.

use std::time::Instant;

use anyhow::Result;

use crate::checks::captures::{self, Capture};
use crate::checks::{doctor, jumbo, modes, options, upsets};
use crate::kernel_log;
use crate::matrix::Mode;
use crate::rig::Rig;
use crate::table::Outcome;

struct Session<'a> {
    rig: &'a Rig,
    /// Only checks whose names contain this are run.
    filter: &'a str,
    failures: Vec<String>,
}

pub fn run(rig: &Rig, wanted: &[Mode], filter: &str, captures: &[Capture]) -> Result<Outcome> {
    let row = rig.row;
    let release = rig.guest.read("/proc/sys/kernel/osrelease")?;
    // What the kernel said while it booted is not the card's doing.
    kernel_log::take_warnings(&rig.guest)?;
    let mut session = Session { rig, filter, failures: Vec::new() };
    let mut outcome = Outcome::new(row, &release);

    for &mode in wanted {
        if mode == Mode::Auto {
            outcome.default_mode = session.check(mode, "defaults", || modes::defaults(rig));
            outcome.jumbo_mode = session.check(mode, "jumbo", || jumbo::check(rig, mode));
        } else if mode < row.best_mode() {
            session.check(mode, "refusal", || modes::refused(rig, mode));
        } else {
            let clean = session.check(mode, "clean run", || modes::clean_run(rig, mode));
            outcome.granted.extend(clean.map(|()| mode));
            session.check(mode, "upsets", || upsets::all(rig, mode));
            session.check(mode, "jumbo", || jumbo::check(rig, mode));
        }
    }
    if wanted.contains(&Mode::Auto) {
        if row.tests_options() {
            session.check(Mode::Auto, "queues", || options::queues(rig));
            session.check(Mode::Auto, "unclaimed queue", || options::unclaimed_queue(rig));
            session.check(Mode::Auto, "promiscuous", || options::promiscuous(rig));
            session.check(Mode::Auto, "busy polling", || options::busy_polling(rig));
            session.check(Mode::Auto, "frame memory", || options::frame_memory(rig));
        }
        if row.tests_timestamps() {
            session.check(Mode::Auto, "timestamps", || options::timestamps(rig));
        }
        if row.lacks_metadata() {
            session.check(Mode::Auto, "no queue times", || options::no_queue_times(rig));
        }
        if row.tests_captures() && !captures.is_empty() {
            session.check(Mode::Auto, "captures", || captures::check(rig, captures));
        }
        session.check(Mode::Auto, "doctor's advice", || doctor::advice(rig));
    }
    outcome.failures = session.failures;
    Ok(outcome)
}

impl Session<'_> {
    /// Runs a check and reports on it. It also fails if the kernel has warned meanwhile.
    fn check<T>(&mut self, mode: Mode, name: &str, check: impl FnOnce() -> Result<T>) -> Option<T> {
        if !name.contains(self.filter) {
            return None;
        }
        let (rig, start) = (self.rig, Instant::now());
        let outcome = rig.reset().and_then(|()| check());
        let log = if rig.guest.is_lost() { Ok(()) } else { kernel_log::check(&rig.guest) };
        let errors: Vec<_> = outcome.as_ref().err().into_iter().chain(log.as_ref().err()).collect();

        let verdict = if errors.is_empty() { "ok" } else { "FAIL" };
        let (row, seconds) = (rig.row, start.elapsed().as_secs());
        eprintln!(
            "{verdict:4}  {:12} {:4}  {mode:9}  {name:15} {seconds:3} s",
            row.setup, row.kernel
        );
        for error in &errors {
            format!("{error:#}").lines().for_each(|line| eprintln!("      {line}"));
        }
        if !errors.is_empty() {
            self.failures.push(format!("{name} ({mode})"));
        }
        outcome.ok()
    }
}
