//! The log's levels and times, and what stays outside it.

use std::time::{Duration, SystemTime};

use crate::harness::{Place, RECV};
use crate::packets::{Format, plain};

/// The stderr of a run that has something to say at every level, as lines with and without a time.
struct Log {
    timed: Vec<String>,
    plain: Vec<String>,
}

impl Log {
    /// Replays a capture that ends in mid-packet. That draws a warning after `ready`, and an error
    /// from `--fail-on-loss`. Since the card has a command, its ledger goes to stderr too.
    fn of(flags: &str) -> Self {
        let capture = Format::PLAIN.save(&vec![plain(&[0; 100]); 2]);
        let place = Place::with("in", &capture[..capture.len() - 1]);
        let options = format!("{flags} --channel pcap:in --fail-on-loss");

        // The log's times are cut to milliseconds.
        let start = SystemTime::now() - Duration::from_millis(1);
        let exit = place.run_script(&options, &format!("exec {RECV} >/dev/null 2>&1"));
        exit.failed_with("error: 1 datagrams or records were dropped");
        let mut log = Self { timed: Vec::new(), plain: Vec::new() };
        for line in exit.stderr.lines() {
            let (first, rest) = line.split_once(' ').unwrap_or_default();
            match humantime::parse_rfc3339(first) {
                Ok(time) => {
                    assert!((start..=SystemTime::now()).contains(&time), "{line}");
                    log.timed.push(rest.into());
                }
                Err(_) => log.plain.push(line.into()),
            }
        }
        log
    }

    /// Whether a line that starts with `start` has a time. `None` if there is no such line.
    fn is_timed(&self, start: &str) -> Option<bool> {
        let has = |lines: &[String]| lines.iter().any(|line| line.starts_with(start));
        (has(&self.timed) || has(&self.plain)).then(|| !has(&self.plain))
    }
}

#[test]
fn the_flags_set_the_level_and_lines_after_ready_have_a_time() {
    let (timed, plain, absent) = (Some(true), Some(false), None);
    let starts = ["debug: ", "channel 0: pcap:", "ready on ", "warning: in ends", "error: "];
    for (flags, expected) in [
        ("", [absent, plain, plain, timed, plain]),
        ("-v", [timed, timed, timed, timed, plain]),
        ("-q", [absent, absent, absent, timed, plain]),
        ("-qq", [absent, absent, absent, absent, plain]),
    ] {
        let log = Log::of(flags);
        let lines = format!("`{flags}`: {:#?} {:#?}", log.timed, log.plain);
        assert_eq!(starts.map(|start| log.is_timed(start)), expected, "{lines}");
        let has_ledger = log.plain.iter().any(|line| line.contains("1 emitted = 1 delivered"));
        assert!(has_ledger, "{lines}");
    }
}
