//! Chooses the rates to try.
//!
//! Keeping up gets harder with the rate, so its limit is found first. Being in time need not: slow
//! traffic may take too long to fill a buffer. So the highest rate is sought downwards from there.

use anyhow::Result;

use super::trial::{Outcome, Trial};

const FIRST_RATE: f64 = 200.0;
pub const RATES: std::ops::RangeInclusive<f64> = 1.0..=1e9;
/// How close the rates on both sides of a limit come to each other.
const RESOLUTION: f64 = 1.03;
/// Beyond this load, a failure is no accident.
const HOPELESS: f64 = 1.2;

pub struct Search<F> {
    /// Runs a trial, unless the time is up.
    run: F,
    /// By rising rate.
    pub trials: Vec<Trial>,
    pub is_out_of_time: bool,
}

/// The place of the highest rate whose outcome `holds`.
pub fn highest(trials: &[Trial], holds: fn(Outcome) -> bool) -> Option<usize> {
    trials.iter().rposition(|trial| holds(trial.outcome))
}

pub fn is_in_time(outcome: Outcome) -> bool {
    outcome == Outcome::InTime
}

impl<F: FnMut(f64) -> Result<Option<Trial>>> Search<F> {
    pub fn new(run: F) -> Self {
        Self { run, trials: Vec::new(), is_out_of_time: false }
    }

    pub fn find_limits(&mut self) -> Result<()> {
        while let Some(rate) = self.next_outwards().filter(|rate| RATES.contains(rate))
            && self.offer(rate)?
        {}
        self.narrow(Outcome::keeps_up, 1.2)?;
        if let Some(limit) = highest(&self.trials, Outcome::keeps_up).map(|at| self.trials[at].rate)
        {
            for share in [0.75, 0.5, 0.25] {
                self.offer((share * limit).max(*RATES.start()))?;
            }
        }
        self.narrow(is_in_time, RESOLUTION)?;
        self.narrow(Outcome::keeps_up, RESOLUTION)
    }

    /// How much the load varies among three trials at the highest rate, as a share of the least.
    pub fn noise(&mut self) -> Result<Option<f64>> {
        let Some(best) = highest(&self.trials, is_in_time) else { return Ok(None) };
        let Trial { rate, load, .. } = self.trials[best];
        let Some((second, third)) = (self.run)(rate)?.zip((self.run)(rate)?) else {
            return Ok(None);
        };
        let loads = [load, second.load, third.load].into_iter();
        Ok(Some(loads.clone().fold(0.0, f64::max) / loads.fold(f64::MAX, f64::min).max(1e-9) - 1.0))
    }

    /// Tries a rate. One stall of the host can spoil a trial, so a failure gets a second chance.
    /// Returns false if the time is up.
    pub fn offer(&mut self, rate: f64) -> Result<bool> {
        let Some(mut trial) = (self.run)(rate)? else {
            self.is_out_of_time = true;
            return Ok(false);
        };
        let rank = |trial: &Trial| (is_in_time(trial.outcome), trial.outcome.keeps_up());
        if !matches!(trial.outcome, Outcome::InTime | Outcome::Profile) && trial.load < HOPELESS {
            trial = (self.run)(rate)?.filter(|again| rank(again) > rank(&trial)).unwrap_or(trial);
        }
        self.trials.insert(self.trials.partition_point(|own| own.rate < rate), trial);
        Ok(true)
    }

    /// The next rate to try, until one keeps up and a higher one does not.
    fn next_outwards(&self) -> Option<f64> {
        match &self.trials[..] {
            [] => Some(FIRST_RATE),
            [.., last] if last.outcome.keeps_up() => {
                Some(last.rate * (1.2 / last.load).clamp(2.0, 10.0))
            }
            [first, ..] => {
                highest(&self.trials, Outcome::keeps_up).is_none().then_some(first.rate / 4.0)
            }
        }
    }

    /// Bisects between the highest rate whose outcome `holds`, and the next that was tried.
    fn narrow(&mut self, holds: fn(Outcome) -> bool, ratio: f64) -> Result<()> {
        while let Some([low, high, ..]) = highest(&self.trials, holds).map(|at| &self.trials[at..])
            && high.rate > ratio * low.rate
            && self.offer((low.rate * high.rate).sqrt())?
        {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// The highest rates that are in time and that keep up, and how many trials it took.
    fn search(in_time: Range<f64>, capacity: f64, allowed: u32) -> ([f64; 2], u32) {
        let mut count = 0;
        let mut search = Search::new(|rate| {
            count += 1;
            let outcome = match in_time.contains(&rate) {
                // The host stalls in every fifth trial.
                true if count % 5 != 0 => Outcome::InTime,
                _ if rate < capacity => Outcome::Late,
                _ => Outcome::Behind,
            };
            let trial = Trial { rate, outcome, load: rate / capacity, ..Trial::default() };
            Ok((count <= allowed).then_some(trial))
        });
        search.find_limits().unwrap();
        let rate = |holds| highest(&search.trials, holds).map_or(0.0, |at| search.trials[at].rate);
        ([rate(is_in_time), rate(Outcome::keeps_up)], count)
    }

    #[test]
    fn both_limits_are_found_from_below() {
        for (in_time, capacity) in
            [(0.0..9e3, 1e4), (3e5..7e5, 1e6), (0.0..20.0, 30.0), (0.0..0.0, 5e3)]
        {
            let (found, count) = search(in_time.clone(), capacity, 100);
            for (found, limit) in found.into_iter().zip([in_time.end, capacity]) {
                assert!(found <= limit && limit <= RESOLUTION * found, "{found} for {limit}");
            }
            assert!(count < 36, "{count}");
        }
    }

    #[test]
    fn it_ends_without_a_limit_or_without_time() {
        assert!(search(0.0..f64::MAX, f64::MAX, 100).0[0] > 1e8);
        assert_eq!(search(0.0..0.0, 0.1, 100).0, [0.0; 2]);
        assert_eq!(search(0.0..1e6, 1e6, 2).0, [2000.0; 2]);
    }
}
