//! What a run measures and how often. It runs the rounds, and shows how far they are.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use clop::binding::lock;
use indicatif::{ProgressBar, ProgressStyle};

#[derive(clap::Args)]
pub struct Plan {
    /// Run only the cases whose names hold this, such as "at 64 bytes"; repeat for several
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Fewer cases and shorter trials, to end within a minute
    #[arg(long)]
    pub quick: bool,
    /// How many interleaved rounds to take medians of
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub rounds: u32,
    /// A Python that can import NumPy, spead2, Numba and SciPy
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
    #[arg(skip)]
    pub skipped: Mutex<Vec<String>>,
}

impl Plan {
    /// A trial's length: `full`, or a sixth of it.
    pub fn scale(&self, full: Duration) -> Duration {
        if self.quick { full / 6 } else { full }
    }

    pub fn sizes(&self) -> &'static [usize] {
        if self.quick { &[64, 1472] } else { &[18, 64, 256, 1024, 1472, 8972] }
    }

    pub fn wants(&self, label: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| label.contains(part))
    }

    /// Notes what could not be measured, and why.
    pub fn skip(&self, what: String) {
        let mut skipped = lock(&self.skipped);
        if !skipped.contains(&what) {
            skipped.push(what);
        }
    }

    /// What a peer's start gave. If it failed, the peer is left out with its last words.
    pub fn or_skip<T>(&self, peer: &str, remedy: &str, started: Result<T>) -> Option<T> {
        let cause = |error| format!("{error:#}").lines().last().unwrap_or_default().to_owned();
        started.map_err(|error| self.skip(format!("{peer}: {}; {remedy}", cause(error)))).ok()
    }

    /// Measures every case once in each round, so that a noisy minute hits them all alike.
    /// Every other round runs backwards. Returns each case with its rounds.
    pub fn interleave<Case, T>(
        &self,
        suite: &'static str,
        cases: impl IntoIterator<Item = Case>,
        label: impl Fn(&Case) -> String,
        mut measure: impl FnMut(&Case) -> Result<T>,
    ) -> Result<Vec<(Case, Vec<T>)>> {
        let cases = cases.into_iter().filter(|case| self.wants(&label(case)));
        let mut results: Vec<_> = cases.map(|case| (case, Vec::new())).collect();
        let count = results.len();
        // It has no thread of its own, and draws only between trials.
        let style = ProgressStyle::with_template("{prefix:10} {bar:30} {eta} left: {msg}")?;
        let bar = ProgressBar::new(u64::from(self.rounds) * count as u64);
        let bar = bar.with_style(style).with_prefix(suite);
        for round in 1..=self.rounds {
            if bar.is_hidden() && count > 0 {
                let _ = writeln!(io::stderr(), "{suite}: round {round} of {}", self.rounds);
            }
            for step in 0..count {
                let (case, rounds) =
                    &mut results[if round % 2 == 1 { step } else { count - 1 - step }];
                bar.set_message(label(case));
                rounds.push(measure(case).with_context(|| label(case))?);
                bar.inc(1);
            }
        }
        bar.finish_and_clear();
        Ok(results)
    }
}
