//! What watching a card costs its latency.
//!
//! The machine's noise moves a p99 by more than the scrapes do. So one card is watched and left
//! alone by turns, each for one interval between scrapes.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use clop::ClopConfig;
use nanet_sys::thread::join;

use super::arrangements::{Sender, inline};
use super::probes::CardProbe;
use crate::report::Samples;
use crate::testbed::Testbed;

pub const ARRANGEMENTS: [&str; 2] = ["100-clops", "100-clops-watched"];
pub const POLL: &str = "spin";
const INTERVAL: Duration = Duration::from_millis(100);

/// The samples of each of [`ARRANGEMENTS`], over `duration` each. The scrapes run on the sender's
/// core, which leaves the poll thread its own.
pub fn measure(
    testbed: &Testbed,
    config: ClopConfig,
    duration: Duration,
) -> Result<(Samples, Samples)> {
    let sender = Sender::new(testbed, INTERVAL)?;
    let card = testbed.card(testbed.cpus.sender, &["--poll", POLL])?;
    let mut probe = CardProbe(card.device.register(config)?);
    let others = (1..100).map(|_| card.device.register(ClopConfig::new(8, 4096)));
    let _others = others.collect::<Result<Vec<_>, _>>()?;
    let scrape = || {
        // Once the sender is under way.
        thread::sleep(INTERVAL / 10);
        card.ledger().map(drop)
    };

    let (mut alone, mut watched) = (Vec::new(), Vec::new());
    for _ in 0..duration.as_nanos().div_ceil(INTERVAL.as_nanos()) {
        alone.push(inline(&sender, &mut probe)?);
        watched.push(thread::scope(|scope| {
            let watcher = scope.spawn(|| testbed.as_sender(scrape));
            let samples = inline(&sender, &mut probe);
            join(watcher).and(samples)
        })?);
    }
    Ok((Samples::together(&alone), Samples::together(&watched)))
}
