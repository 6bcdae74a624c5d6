//! The losses that nobody asked for: the log names each kind once, and they decide the exit status.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use log::warn;
use nanet_engine::counters::RecordLoss::{Abandoned, Unmatched, Unread};
use nanet_engine::counters::{
    self, Advice, DUPLICATE, DatagramLoss, Ledger, Loss as _, OVERRUN_ADVICE, Part, RecordLoss,
    RecordingLoss, SendLoss, Unreadable, stage_advice, upstream_advice,
};

use crate::error::Error;

/// What faults and profiles drop.
const ON_PURPOSE: [DatagramLoss; 4] = {
    use DatagramLoss::{DelayFull, FaultDrop, LinkRate, RouterRate};
    [FaultDrop, DelayFull, LinkRate, RouterRate]
};
/// A stage's counters of what it passed on cut short, or out of order.
const DAMAGE: [&str; 3] = ["trimmed", "cut_events", "strays"];

/// How long a command may take to end, after its application has left.
const LONGEST_EXIT: Duration = Duration::from_secs(1);

/// One kind of loss.
struct Loss {
    count: u64,
    /// Its reason and place, such as `late in merge`.
    kind: String,
    advice: Option<String>,
}

pub struct Losses {
    /// Whether every record is meant for an application.
    expects_readers: bool,
    logged: HashSet<String>,
    /// When records were first seen to be lost because their application had left.
    stranded_since: Option<Instant>,
}

impl Losses {
    pub fn new(expects_readers: bool) -> Self {
        Self { expects_readers, logged: HashSet::new(), stranded_since: None }
    }

    /// Whether the card has gone on without an application that has left.
    pub fn has_gone_on(&self) -> bool {
        self.stranded_since.is_some_and(|since| since.elapsed() >= LONGEST_EXIT)
    }

    pub fn log_new(&mut self, ledger: &Ledger) {
        if ledger.records.absences.first_stranded.is_some() {
            self.stranded_since.get_or_insert_with(Instant::now);
        }
        for Loss { count, kind, advice } in self.so_far(ledger, false) {
            if self.logged.insert(kind.clone()) {
                let help = advice.map(|advice| format!("\nhelp: {advice}")).unwrap_or_default();
                warn!("data is being lost: {count} {kind} so far{help}");
            }
        }
    }

    /// What a run has lost, in one line. A command that ends by itself has had all that it wants.
    pub fn verdict(&self, ledger: &Ledger, has_command_ended: bool) -> Option<Error> {
        let is_rest_unwanted = has_command_ended && ledger.records.absences.are_at_the_end();
        let losses = self.so_far(ledger, is_rest_unwanted).into_iter();
        let mut lost: Vec<_> = losses.map(|loss| format!("{} {}", loss.count, loss.kind)).collect();
        // Leaving some data out is a choice. Leaving all of it out is a mistake.
        for stage in &ledger.stages {
            let count = counters::count(&stage.counters, "filtered");
            if count > 0 && stage.emitted == 0 {
                lost.push(format!("all {count} filtered in {}", stage.name));
            }
        }
        for channel in ledger.channels.iter().filter(|own| own.foreign > 0 && own.received == 0) {
            lost.push(format!("all {} foreign on channel {}", channel.foreign, channel.channel));
        }
        let unreadable =
            ledger.upstream.iter().filter(|(name, _)| Unreadable::advice(name).is_some());
        if let (count @ 1.., 0) =
            (unreadable.map(|(_, count)| count).sum::<u64>(), ledger.datagrams.received)
        {
            lost.push(format!("{count} unreadable packets, in a capture that gave nothing"));
        }
        lost.extend((!ledger.balances()).then(|| "some that the ledger cannot account for".into()));
        (!lost.is_empty()).then(|| Error::new(format!("data was lost: {}", lost.join(", "))))
    }

    fn so_far(&self, ledger: &Ledger, is_rest_unwanted: bool) -> Vec<Loss> {
        let damage = ledger.stages.iter().flat_map(|own| {
            DAMAGE.map(|name| (Part::Stage(&own.name), name, counters::count(&own.counters, name)))
        });
        let losses = ledger.drops().chain(damage).map(|(part, name, count)| {
            let (place, advice): (String, Advice) = match part {
                Part::Upstream => ("upstream".into(), upstream_advice),
                Part::Datagrams => ("in the links".into(), DatagramLoss::advice),
                Part::Stage(stage) => (format!("in {stage}"), stage_advice),
                Part::Records => ("records".into(), RecordLoss::advice),
                Part::Transmit => ("in transmit".into(), SendLoss::advice),
                Part::Recording => ("in the recording".into(), RecordingLoss::advice),
            };
            let mut advice = advice(name).map(String::from);
            if part == Part::Records && name == <&str>::from(RecordLoss::TooLarge) {
                let longest = ledger.records.too_large_bytes;
                advice = advice.map(|own| format!("{own}; the longest had {longest} bytes"));
            }
            let count = count.saturating_sub(self.excused(ledger, part, name, is_rest_unwanted));
            Loss { count, kind: format!("{name} {place}"), advice }
        });
        let overruns = Loss {
            count: ledger.channels.iter().map(|channel| channel.overruns).sum(),
            kind: "overruns of the NIC's queues".into(),
            advice: Some(OVERRUN_ADVICE.into()),
        };
        losses.chain([overruns]).filter(|loss| loss.count > 0).collect()
    }

    /// How many of a counter's drops are no loss.
    fn excused(&self, ledger: &Ledger, part: Part<'_>, name: &str, is_rest_unwanted: bool) -> u64 {
        let is = |loss: RecordLoss| name == <&str>::from(loss);
        let is_rest = is_rest_unwanted && !ledger.records.absences.has_unread_channel;
        match part {
            Part::Datagrams if ON_PURPOSE.map(<&str>::from).contains(&name) => u64::MAX,
            Part::Stage(_) if name == DUPLICATE => u64::MAX,
            Part::Records if is(Unmatched) && (is_rest || !self.expects_readers) => u64::MAX,
            Part::Records if is(Unmatched) => ledger.records.left_out,
            Part::Records if is_rest_unwanted && (is(Unread) || is(Abandoned)) => u64::MAX,
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use nanet_engine::counters::{Channel, Counts, Recording, Stage, add};

    use super::*;

    fn verdict(has_command_ended: bool, spoil: impl Fn(&mut Ledger)) -> String {
        let mut ledger = Ledger {
            channels: vec![Channel::default()],
            stages: vec![Stage { name: "merge".into(), ..Stage::default() }],
            recording: Some(Recording::default()),
            ..Ledger::default()
        };
        spoil(&mut ledger);
        ledger.datagrams.received += ledger.datagrams.dropped.values().sum::<u64>();
        ledger.records.emitted += ledger.records.dropped.values().sum::<u64>();
        let error = Losses::new(true).verdict(&ledger, has_command_ended);
        error.map_or(String::new(), |error| error.to_string().replace("data was lost: ", ""))
    }

    #[test]
    fn each_part_of_the_card_can_lose_data_and_some_of_its_counters_are_no_loss() {
        type Counters = fn(&mut Ledger) -> &mut Counts;
        let parts: [(Counters, &str, &[&str], &[&str]); 7] = [
            (|own| &mut own.upstream, "upstream", &["nic_overrun", "oversize"], &["nic_errors"]),
            (
                |own| &mut own.datagrams.dropped,
                "in the links",
                &["ring_full", "socket_full", "bad_checksum", "incomplete"],
                &["fault_drop", "delay_full", "link_rate", "router_rate"],
            ),
            (|own| &mut own.stages[0].dropped, "in merge", &["late", "mine"], &["duplicate"]),
            (|own| &mut own.stages[0].counters, "in merge", &DAMAGE, &["missing", "restarts"]),
            (|own| &mut own.records.dropped, "records", &["no_buffer", "unread", "unmatched"], &[]),
            (|own| &mut own.transmit.dropped, "in transmit", &["no_route"], &[]),
            (
                |own| &mut own.recording.as_mut().unwrap().dropped,
                "in the recording",
                &["overrun"],
                &[],
            ),
        ];
        for (part, place, losses, others) in parts {
            let of = |name| verdict(false, |ledger| add(part(ledger), name, 3));
            losses.iter().for_each(|name| assert_eq!(of(name), format!("3 {name} {place}")));
            others.iter().for_each(|name| assert_eq!(of(name), ""));
        }
        assert!(verdict(false, |ledger| ledger.channels[0].overruns = 1).contains("1 overruns"));
        assert!(verdict(false, |ledger| ledger.datagrams.received = 1).contains("cannot account"));
    }

    #[test]
    fn what_is_left_out_is_a_loss_only_if_it_is_everything() {
        for (kept, is_lost) in [(1, false), (0, true)] {
            let filtered = verdict(false, |ledger| {
                add(&mut ledger.stages[0].counters, "filtered", 3);
                ledger.stages[0].emitted = kept;
            });
            let foreign = verdict(false, |ledger| {
                (ledger.channels[0].foreign, ledger.channels[0].received) = (3, kept);
            });
            let unreadable = verdict(false, |ledger| {
                add(&mut ledger.upstream, "unknown_tunnel", 3);
                (ledger.datagrams.received, ledger.datagrams.accepted) = (kept, kept);
            });
            assert_eq!(unreadable.starts_with("3 unreadable"), is_lost);
            assert_eq!([filtered, foreign].map(|line| line.starts_with("all 3 ")), [is_lost; 2]);
        }
    }

    #[test]
    fn a_command_that_ends_by_itself_is_excused_only_what_it_left_at_the_end() {
        let left = |spoil: fn(&mut Ledger)| {
            verdict(true, |ledger| {
                add(&mut ledger.records.dropped, "unread", 1);
                add(&mut ledger.records.dropped, "unmatched", 2);
                ledger.records.absences.first_stranded = Some(10);
                spoil(ledger);
            })
        };
        assert_eq!(left(|own| own.records.absences.last_taken = 10), "");
        assert_eq!(
            left(|own| own.records.absences.has_unread_channel = true),
            "2 unmatched records"
        );
        assert_eq!(
            left(|own| add(&mut own.records.dropped, "no_buffer", 4)),
            "4 no_buffer records"
        );
        assert_eq!(
            left(|own| own.records.absences.last_taken = 11),
            "2 unmatched records, 1 unread records"
        );
    }
}
