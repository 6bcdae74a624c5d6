//! What a NIC drops before the XDP hook, and how much of that is the card's doing.
//!
//! A NIC has no counter for the card alone. So its drops are the card's if they came while the
//! card gave it cause: an overrun, or an MTU beyond what the mode passes.

use std::ops::Range;
use std::time::{Duration, Instant};

use log::warn;
use nanet_ebpf::Maps;
use nanet_engine::counters::NIC_DROP_ADVICE;
use nanet_sys::ethtool::Ethtool;
use nanet_sys::netlink::{Interface, Netlink, ReceiveCounters};

/// Some drivers read the NIC's counters only every second or two.
const COUNTER_LAG: Duration = Duration::from_secs(3);
/// Drivers' own names for a packet that found no buffer, where `ip -s link` leaves it out.
const NO_BUFFER_NAMES: [&str; 2] = ["rx_no_dma_resources", "rx_out_of_buffer"];

pub struct NicDrops {
    netlink: Netlink,
    index: u32,
    /// The place of one of [`NO_BUFFER_NAMES`] in `ethtool -S`.
    statistic: Option<usize>,
    latest: Option<Sample>,
    pub account: Account,
}

#[derive(Default)]
pub struct Account {
    max_mtu: Option<u32>,
    /// Until when the NIC may still be counting the latest overrun.
    overrun_until: Option<Instant>,
    pub overrun: u64,
    pub oversize: u64,
    /// What the card gave no cause for: those that the NIC counts as missed, and the others.
    missed: u64,
    pub dropped: u64,
}

/// Drivers differ in where they count a drop, and some count it twice.
#[derive(Clone)]
struct Sample {
    time: Instant,
    mtu: u32,
    rx: ReceiveCounters,
    no_buffer: u64,
    /// What the program and the sockets have dropped, which some drivers count again.
    by_card: u64,
    /// Frames of other protocols than IP, just before and after. The kernel adds those that it has
    /// no use for, such as a switch's LLDP, to the driver's `rx_dropped`.
    not_ip: Range<u64>,
}

impl NicDrops {
    pub fn new(netlink: Netlink, interface: &Interface, max_mtu: Option<u32>) -> Self {
        let names = Ethtool::new(&netlink, &interface.name).statistic_names().unwrap_or_default();
        Self {
            statistic: names.iter().position(|name| NO_BUFFER_NAMES.contains(&&**name)),
            netlink,
            index: interface.index,
            latest: None,
            account: Account { max_mtu, ..Account::default() },
        }
    }

    /// Reads the NIC's counters, and accounts for their growth since the previous reading.
    pub fn update(&mut self, maps: &Maps, by_card: u64, has_overrun: bool) {
        let Some((name, now)) = self.sample(maps, by_card) else { return };
        let Some(before) = self.latest.replace(now.clone()) else { return };
        let had_none = self.account.missed + self.account.dropped == 0;
        self.account.add(&before, &now, has_overrun);
        if let (true, count @ 1..) = (had_none, self.account.missed + self.account.dropped) {
            warn!(
                "{name} has dropped {count} frame(s) before XDP, which may have been the \
                 detector's\nhelp: {NIC_DROP_ADVICE}"
            );
        }
    }

    fn sample(&mut self, maps: &Maps, by_card: u64) -> Option<(String, Sample)> {
        let not_ip = maps.not_ip().ok()?;
        let Interface { name, mtu, rx, .. } = self.netlink.interface_at(self.index).ok()?;
        let no_buffer = match self.statistic {
            Some(place) => *Ethtool::new(&self.netlink, &name).statistics().ok()?.get(place)?,
            None => 0,
        };
        let not_ip = not_ip..maps.not_ip().ok()?;
        Some((name, Sample { time: Instant::now(), mtu, rx, no_buffer, by_card, not_ip }))
    }
}

impl Account {
    fn add(&mut self, before: &Sample, now: &Sample, has_overrun: bool) {
        if has_overrun {
            self.overrun_until = Some(now.time + COUNTER_LAG);
        }
        let growth = |counter: fn(&Sample) -> u64| counter(now).saturating_sub(counter(before));
        let (missed, by_card) = (growth(|own| own.rx.missed), growth(|own| own.by_card));
        let lost = growth(|own| own.rx.dropped)
            .saturating_sub(now.not_ip.end - before.not_ip.start)
            .max(growth(|own| own.rx.fifo_errors))
            .max(growth(|own| own.rx.over_errors))
            .max(growth(|own| own.no_buffer))
            .max(missed);
        let with_long_ones = lost.max(growth(|own| own.rx.length_errors)).saturating_sub(by_card);
        if self.overrun_until.is_some_and(|until| before.time < until) {
            self.overrun += with_long_ones;
        } else if self.max_mtu.is_some_and(|max| now.mtu.max(before.mtu) > max) {
            self.oversize += with_long_ones;
        } else {
            self.missed += missed;
            // The card's own drops were read a moment before the NIC's, so they do not subtract.
            self.dropped += if by_card == 0 { lost - missed } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a change in the counters adds to `overrun`, `missed` and `dropped`.
    fn account(has_overrun: bool, change: fn(&mut Sample)) -> [u64; 3] {
        let (time, rx) = (Instant::now(), ReceiveCounters::default());
        let before = Sample { time, mtu: 1500, rx, no_buffer: 0, by_card: 0, not_ip: 0..0 };
        let (mut now, mut account) = (before.clone(), Account::default());
        change(&mut now);
        account.add(&before, &now, has_overrun);
        [account.overrun, account.missed, account.dropped]
    }

    #[test]
    fn a_ring_drop_is_kept_wherever_the_driver_counts_it() {
        // ice and ena, igc, and ixgbe.
        let places: [fn(&mut Sample); 3] =
            [|own| own.rx.dropped = 5, |own| own.rx.fifo_errors = 5, |own| own.no_buffer = 5];
        for place in places {
            assert_eq!([account(false, place), account(true, place)], [[0, 0, 5], [5, 0, 0]]);
        }
    }

    #[test]
    fn what_has_another_counter_or_is_no_loss_is_left_out() {
        assert_eq!(account(false, |own| (own.rx.missed, own.rx.fifo_errors) = (2, 7)), [0, 2, 5]);
        assert_eq!(account(false, |own| (own.rx.dropped, own.by_card) = (6, 5)), [0; 3]);
        assert_eq!(account(false, |own| (own.rx.dropped, own.not_ip) = (6, 3..4)), [0, 0, 2]);
    }
}
