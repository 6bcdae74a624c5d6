//! Reads the ledger, the metrics and the threads' privilege, as an operator's tools would.

use nanet_engine::counters::{Records, State};

use super::figures::READINGS;
use super::setup::{METRICS, Role, Setup};
use crate::capabilities::assert_no_capabilities;
use crate::harness::scrape;

pub struct Monitor<'a> {
    setup: &'a Setup,
    /// The good channel's count at the last scrape.
    scraped: u64,
}

impl<'a> Monitor<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self { setup, scraped: 0 }
    }

    pub fn round(&mut self) {
        let (scraped, ledger) = (self.scrape(), self.setup.ledger());
        let good = &ledger.channels[Role::Good as usize];
        assert!((self.scraped..=good.received).contains(&scraped), "{scraped} against {ledger}");
        self.scraped = scraped;
        assert_eq!((good.state, good.outages), (State::Up, 0), "{ledger}");
        let Records { emitted, delivered, pending, dropped, .. } = &ledger.records;
        assert_eq!(*emitted, delivered + pending + dropped.values().sum::<u64>(), "{ledger}");
        assert_no_capabilities(&self.setup.card.process.threads());
        self.setup.figures.add(READINGS, 1);
    }

    fn scrape(&self) -> u64 {
        let page = metrics_page(self.setup);
        let name = format!("nanet_channel_accepted_total{{channel=\"{}\"}} ", Role::Good as u16);
        let count = page.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok());
        count.unwrap_or_else(|| panic!("no {name}in: {page}"))
    }
}

pub fn metrics_page(setup: &Setup) -> String {
    setup.shared.on_card(|| scrape(METRICS.parse().unwrap()))
}
