//! The router's counters at one moment. A poll thread only copies them; their reader does the rest.

use crate::channels::ChannelSet;
use crate::counters::{self, Absences, Ledger};
use crate::rdma::{Account, ClopSnapshot};

pub struct Snapshot {
    pub(super) emitted: u64,
    /// Records that wait for an application to register, or to catch up.
    pub(super) pending: u64,
    pub(super) other_records: Account,
    pub(super) left_out: u64,
    pub(super) absences: Absences,
    pub(super) routes: Vec<RouteSnapshot>,
}

pub(super) struct RouteSnapshot {
    pub clop: ClopSnapshot,
    pub channels: ChannelSet,
    pub pid: u32,
    pub is_tap: bool,
}

impl Snapshot {
    /// Adds the records, and an entry for each CLOP.
    pub fn report(self, ledger: &mut Ledger) {
        let sums = &mut ledger.records;
        sums.emitted += self.emitted;
        sums.pending += self.pending;
        sums.left_out += self.left_out;
        sums.absences.absorb(self.absences);
        let mut all = self.other_records;
        for RouteSnapshot { clop, channels, pid, is_tap } in self.routes {
            let channels = channels.iter().collect();
            let entry = counters::Clop { pid, channels, tap: is_tap, ..clop.report() };
            if !is_tap {
                all.absorb(&clop.account);
                sums.pending += entry.pending;
            }
            ledger.clops.push(entry);
        }
        sums.delivered += all.delivered;
        sums.too_large_bytes = sums.too_large_bytes.max(all.too_large_bytes);
        all.dropped.report(&mut sums.dropped);
    }
}
