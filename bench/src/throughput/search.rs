//! Finds the highest rate at which nothing is lost.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use nanet_traffic::Outcome;
use rustix::time::ClockId;

use crate::process::own_cpu_time;
use crate::report::Round;

const TRIAL: Duration = Duration::from_millis(400);

/// A receiver's running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub received: u64,
    /// Nanoseconds spent on datagrams, if it can tell those from empty polls.
    pub busy: Option<u64>,
    /// Nanoseconds of CPU, empty polls included, if it runs on this host.
    pub cpu: Option<u64>,
}

/// A receiver, and the way to send to it.
pub trait Subject {
    /// Sends at `rate`, or as fast as it can.
    fn send(&mut self, rate: Option<u64>, duration: Duration) -> Result<Outcome>;

    fn read(&mut self) -> Result<Reading>;
}

pub fn zero_loss(subject: &mut impl Subject, quick: bool) -> Result<Round> {
    let (duration, tries) = if quick { (TRIAL / 6, 3) } else { (TRIAL, 6) };
    // Warms the caches, and the frames of each ring.
    trial(subject, None, duration / 8)?;
    let full_speed = trial(subject, None, duration)?;
    if full_speed.received >= full_speed.sent {
        return Ok(Round { sender_limited: true, ..full_speed });
    }

    let mut best = Round { zero_loss_pps: 0.0, work_ns: None, cpu_ns: None, ..full_speed };
    let mut too_fast = full_speed.zero_loss_pps;
    // What got through is the best first guess. After that, halve the interval.
    let mut rate = 0.97 * full_speed.full_speed_pps;
    for _ in 0..tries {
        let round = trial(subject, Some((rate as u64).max(1)), duration)?;
        if round.received < round.sent {
            too_fast = rate;
        } else if round.zero_loss_pps > best.zero_loss_pps {
            best = Round { full_speed_pps: full_speed.full_speed_pps, ..round };
        }
        if best.zero_loss_pps > 0.95 * too_fast {
            break;
        }
        rate = f64::midpoint(best.zero_loss_pps, too_fast);
    }
    Ok(best)
}

fn trial(subject: &mut impl Subject, rate: Option<u64>, duration: Duration) -> Result<Round> {
    let before = subject.read()?;
    let cpu_before = own_cpu_time(ClockId::ProcessCPUTime);
    let outcome = subject.send(rate, duration)?;
    let sender_cpu = own_cpu_time(ClockId::ProcessCPUTime) - cpu_before;

    // Until all has arrived, or no more does.
    let mut after = subject.read()?;
    let mut quiet_readings = 0;
    while after.received - before.received < outcome.sent && quiet_readings < 4 {
        thread::sleep(Duration::from_millis(3));
        let earlier = std::mem::replace(&mut after, subject.read()?);
        quiet_readings = if after.received == earlier.received { quiet_readings + 1 } else { 0 };
    }

    let for_each = |times: Option<(u64, u64)>| {
        times.map(|(before, after)| {
            (sender_cpu + after.saturating_sub(before)) as f64 / outcome.sent.max(1) as f64
        })
    };
    let cpu_ns = for_each(before.cpu.zip(after.cpu));
    Ok(Round {
        zero_loss_pps: outcome.rate(),
        sent: outcome.sent,
        received: after.received - before.received,
        full_speed_pps: Outcome { sent: after.received - before.received, ..outcome }.rate(),
        sender_limited: false,
        // Busy time is by the wall clock, so it includes any time that the thread was put aside.
        work_ns: for_each(before.busy.zip(after.busy)).map(|work| work.min(cpu_ns.unwrap_or(work))),
        cpu_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes `capacity` datagrams a second from a sender that can do 1000.
    struct Pipe {
        capacity: u64,
        received: u64,
    }

    impl Subject for Pipe {
        fn send(&mut self, rate: Option<u64>, _: Duration) -> Result<Outcome> {
            let sent = rate.unwrap_or(1000);
            // Overload also costs it some of what it could have taken.
            self.received += if sent <= self.capacity { sent } else { self.capacity * 3 / 4 };
            Ok(Outcome { sent, elapsed: Duration::from_secs(1), refused: false })
        }

        fn read(&mut self) -> Result<Reading> {
            Ok(Reading { received: self.received, ..Reading::default() })
        }
    }

    #[test]
    fn it_comes_close_to_the_capacity_from_below_and_knows_when_the_sender_is_the_limit() {
        for (capacity, expected) in
            [(0, 0.0..=0.0), (300, 285.0..=300.0), (900, 855.0..=900.0), (5000, 1000.0..=1000.0)]
        {
            let round = zero_loss(&mut Pipe { capacity, received: 0 }, false).unwrap();
            assert!(expected.contains(&round.zero_loss_pps), "{capacity}: {round:?}");
            assert_eq!(round.sender_limited, capacity == 5000);
        }
    }
}
