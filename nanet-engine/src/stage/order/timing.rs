//! What is kept to measure the sources' lags.

use std::collections::VecDeque;

use super::Position;

/// The log has an entry for each eighth of a grace, and so reaches back 128 of them.
const LOG_ENTRIES: usize = 1024;

/// One source's timing against the records that went out in order, in nanoseconds.
#[derive(Default)]
pub struct Lag {
    /// The most that its records came after others with the same or a higher key: to this stage,
    /// and to the card.
    pub here: u64,
    pub on_arrival: u64,
    /// The same for its parked records. It counts once they turn out to be no new run.
    pub pending: Option<u64>,
    /// Whether it has fallen and stayed parked, so that its low keys show no lag.
    pub has_restarted: bool,
    /// Its lag, once that has made strays of its records while the others went on.
    pub trails_by: Option<u64>,
    /// The most that its strays came before the others reached their keys.
    pub lead: u64,
    /// The count of keys that had gone out when it was met, and after its latest.
    pub first_key: Option<u64>,
    pub last_key: u64,
    /// The frames that it had a part in, and those for which it came half a period late.
    pub present: u64,
    pub skewed: u64,
}

impl Lag {
    pub fn confirm(&mut self) {
        let lag = self.pending.take().filter(|_| !self.has_restarted).unwrap_or(0);
        (self.here, self.on_arrival) = (self.here.max(lag), self.on_arrival.max(lag));
    }
}

/// What has gone out of one order.
#[derive(Default)]
pub struct Timing {
    pub keys: u64,
    pub restarts: u64,
    pub missing: u64,
    pub gaps: u64,
    /// When the last key's first part came, and that of the last key whose wait ran out.
    pub first: u64,
    pub overdue: u64,
    /// The latest time at which any part came, and its source.
    pub newest: (u64, usize),
    pub newest_arrival: u64,
    /// A stray's position, time and source, until the order reaches it.
    pub probe: Option<(Position, u64, usize)>,
}

/// When the keys that have gone out first came: the first position of each entry, and its earliest
/// arrival.
pub struct Log(VecDeque<(Position, u64)>);

impl Default for Log {
    fn default() -> Self {
        Self(VecDeque::with_capacity(LOG_ENTRIES))
    }
}

impl Log {
    #[inline(always)]
    pub fn add(&mut self, position: Position, since: u64, grace: u64) {
        match self.0.back_mut() {
            Some((_, earliest)) if since.saturating_sub(*earliest) <= grace / 8 => {
                *earliest = since.min(*earliest)
            }
            _ => {
                if self.0.len() == LOG_ENTRIES {
                    self.0.pop_front();
                }
                self.0.push_back((position, since));
            }
        }
    }

    /// When the order's sources came to a position, if that is within the log.
    pub fn reached(&self, position: Position) -> Option<u64> {
        let after = self.0.partition_point(|&(first, _)| first <= position);
        Some(self.0[after.checked_sub(1)?].1)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
