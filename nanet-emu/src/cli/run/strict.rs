//! The checks that are asked for: `--fail-on-gaps` and `--fail-on-loss`.

use nanet_engine::counters::{Ledger, OVERRUN_ADVICE};

use crate::error::{Error, Result};

/// The verdict of `--fail-on-gaps` on a final ledger.
pub fn check_no_gaps(ledger: &Ledger) -> Result<()> {
    let gaps = ledger.stages.iter().flat_map(|stage| {
        let seen = stage.gaps().into_iter().filter(|&(_, count)| count > 0);
        seen.map(|(kind, count)| format!("{count} {kind} in {}", stage.name))
    });
    let outages = (ledger.channels.iter().filter(|channel| channel.outages > 0))
        .map(|channel| format!("{} outage(s) of channel {}", channel.outages, channel.channel));
    match gaps.chain(outages).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => Ok(()),
        found => Err(Error::new(format!("the data has gaps: {found}")).help(
            "the ledger above shows whose; if it has no drops, look at the senders and the wire",
        )),
    }
}

/// The verdict of `--fail-on-loss` on a final ledger.
pub fn check_nothing_lost(ledger: &Ledger) -> Result<()> {
    if ledger.lost() > 0 {
        Err(Error::new(format!("{} datagrams or records were dropped", ledger.lost()))
            .help("the ledger above gives the reasons"))
    } else if ledger.channels.iter().any(|channel| channel.overruns > 0) {
        Err(Error::new("there was an overrun of unknown size").help(OVERRUN_ADVICE))
    } else if !ledger.balances() {
        Err(Error::new("the ledger does not add up, so data may be lost uncounted")
            .help("`nanet-emu doctor IFACE` may know why; please report the ledger above"))
    } else if ledger.channels.iter().any(|channel| channel.unfinished) {
        Err(Error::new("a capture was not replayed to its end")
            .help("an application must wait until the stream ends"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nanet_engine::counters::{self, Channel};

    use super::*;

    #[test]
    fn every_kind_of_gap_fails_the_run_and_other_counters_do_not() {
        let verdict = |counter: &str, is_a_sources: bool| {
            let mut stage = counters::Stage { name: "merge".into(), ..Default::default() };
            let of_source = stage.sources.entry("board 1".into()).or_default();
            counters::add(if is_a_sources { of_source } else { &mut stage.counters }, counter, 3);
            check_no_gaps(&Ledger { stages: vec![stage], ..Ledger::default() })
        };
        for is_a_sources in [false, true] {
            for gap in ["missing", "missing_parts", "missing_slots", "incomplete"] {
                let error = verdict(gap, is_a_sources).unwrap_err().to_string();
                assert!(error.contains(&format!(": 3 {gap} in merge\n")), "{error}");
            }
            for other in ["restarts", "strays", "filtered", "absent", "lag_ns"] {
                assert_eq!(verdict(other, is_a_sources), Ok(()));
            }
        }
    }

    #[test]
    fn a_loss_before_the_hook_or_a_sum_that_is_off_fails_the_run() {
        let verdict = |spoil: fn(&mut Ledger)| {
            let mut ledger = Ledger { channels: vec![Channel::default()], ..Ledger::default() };
            spoil(&mut ledger);
            check_nothing_lost(&ledger).map_or_else(|error| error.to_string(), |()| "passed".into())
        };
        assert_eq!(
            verdict(|ledger| counters::add(&mut ledger.upstream, "nic_errors", 3)),
            "passed"
        );
        assert!(
            verdict(|ledger| counters::add(&mut ledger.upstream, "nic_overrun", 3))
                .starts_with("3 ")
        );
        assert!(
            verdict(|ledger| counters::add(&mut ledger.upstream, "oversize", 4)).starts_with("4 ")
        );
        assert!(verdict(|ledger| ledger.channels[0].overruns = 1).contains("unknown size"));
        assert!(verdict(|ledger| ledger.datagrams.received = 1).contains("does not add up"));
    }
}
