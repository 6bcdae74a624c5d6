//! What an ordering stage tells the operator: a row for each source, and warnings with their remedies.

use clop_abi::merged::NO_CHANNEL;
use rustc_hash::FxHashMap;

use super::memory::MOST;
use super::state::{Core, Order};
use super::timing::Lag;
use super::{By, Group, Keyed, Origin, Source, Sources};
use crate::counters::{self, Hold};
use crate::stage::Report;
use crate::units::{show_duration, show_exact_duration};

/// A pattern is named once it has held for most of this many keys.
const ENOUGH_KEYS: u64 = 8;

pub fn write<K: Keyed>(core: &Core<K>, orders: &[Order], memory: usize, report: &mut Report<'_>) {
    let (all, rules) = (&core.sources.all, &core.rules);
    if rules.names_jump {
        report.warn(
            "`jump`",
            "option",
            "has no effect: a wild key goes out as a stray",
            "remove it",
        );
    }
    counters::add(&mut report.0.dropped, "wild", 0);
    core.keyed.report(report);

    // A source's lag counts from the one that is furthest ahead.
    let lead = all.iter().map(|source| source.lag.lead).max().unwrap_or(0);
    let behind = |lag: &Lag| if rules.is_each { 0 } else { lead - lag.lead };
    let longest = all.iter().map(|source| source.lag.here + behind(&source.lag)).max().unwrap_or(0);
    // Sources drift against each other. A lone one needs only a margin.
    let needed =
        longest.saturating_add(if all.len() > 1 && !rules.is_each { longest } else { longest / 8 });
    if K::GROUP != Group::Single {
        report.0.hold = Some(Hold { given_ns: rules.patience, needed_ns: needed });
    }
    // The memory that ran out lasted for the shortest wait.
    let more_memory = core.shortest_wait.map(|lasted| {
        let wait = needed.saturating_add(rules.grace.saturating_mul(2)).min(rules.patience);
        let bytes = 2 * memory as u128 * u128::from(wait.max(lasted)) / u128::from(lasted.max(1));
        format!("give memory={}MiB", bytes.clamp(1, MOST as u128).div_ceil(1 << 20))
    });
    if let Some(help) = &more_memory {
        report.warn(
            "`memory`",
            "memory",
            "ran out, so records went before their wait was over",
            help,
        );
    }

    let (keys, restarts) = orders.iter().fold((0, 0), |(keys, restarts), order| {
        (keys + order.timing.keys, restarts + order.timing.restarts)
    });
    if K::GROUP == Group::Frame && keys >= ENOUGH_KEYS && restarts >= keys / 4 * 3 {
        let help = "unless each acquisition is one frame, check `key` and `slot`: they may repeat within a frame";
        report.warn("the layout", "layout", "shows a restart in nearly every frame", help);
    }

    for ((index, source), name) in all.iter().enumerate().zip(names(&core.sources)) {
        let (timing, lag) = (&orders[if rules.is_each { index } else { 0 }].timing, &source.lag);
        let absent = match K::GROUP {
            Group::Frame => (timing.keys - lag.first_key.unwrap_or(0)).saturating_sub(lag.present),
            _ => source.absent,
        };
        report.source(&name, "received", source.received);
        report.source(&name, "displaced", source.displaced);
        if K::GROUP == Group::Single {
            report.source(&name, "missing", timing.missing);
            report.source(&name, "gaps", timing.gaps);
        } else {
            let own = if source.received > 0 { lag.on_arrival + behind(lag) } else { 0 };
            report.source(&name, "lag_ns", own);
            if K::GROUP != Group::Open {
                report.source(&name, "absent", absent);
            }
            core.keyed.report_source(source, &name, report);
        }

        let name = match core.sources.by {
            By::Channel | By::None | By::Board(_) => format!("{name} at {}", source.latest.1),
            _ => name,
        };
        let mut warn = |kind, message: &str, help: &str| report.warn(&name, kind, message, help);
        if source.collides {
            let help = "give each its own values of `slot`, or each=source";
            warn("collision", "sends slots that belong to another source", help);
        } else if let (1.., Some(help)) = (source.displaced, &more_memory) {
            warn("memory", "has records that are late or go out alone, for want of `memory`", help);
        } else if source.displaced > 0 && K::GROUP == Group::Single {
            let help = "if they are `late`, raise `window` or `hold`; if `strays`, check `key`";
            warn("out_of_step", "sends datagrams that have no place in its sequence", help);
        } else if source.displaced > 0 && lag.here.max(lag.lead) > rules.grace / 2 {
            let side = match (all.len() == 1 || rules.is_each, lag.here > lag.lead) {
                (true, _) => "after its first record with the same or a higher key",
                (_, true) => "after the others",
                (_, false) => "before the others",
            };
            let (by, wait) =
                (show_duration(lag.here.max(lag.lead)), show_exact_duration(rules.patience));
            let wait = if rules.is_fixed {
                format!("a hold of {wait}")
            } else {
                "the default wait".into()
            };
            let message = format!(
                "sends its keys up to {by} {side}, which {wait} does not cover: its records are late, or go out alone"
            );
            warn("hold", &message, &format!("give hold={}", show_duration(needed)));
        } else if source.displaced > 0 {
            let help = "check its counter or clock, and `key`; `filter` can leave it out";
            warn("out_of_step", "sends keys that are out of step with the others", help);
        } else if lag.present >= ENOUGH_KEYS && lag.skewed > lag.present / 2 {
            let by = show_duration(lag.on_arrival);
            let message = format!(
                "sends each frame up to {by} after the others, which is half their period or more"
            );
            warn("skew", &message, "check that its frame numbers are not off by one");
        } else if K::GROUP == Group::Event
            && source.received == 1
            && absent >= 100
            && core.sources.stated.is_none()
        {
            let help = "if it is no source, give the number of sources with sources=N";
            warn("absent", "has sent one record, and every event since has waited for it", help);
        }
    }
}

/// Each source's name. It has the destination and the channel only where they tell senders apart.
fn names(sources: &Sources) -> impl Iterator<Item = String> {
    let mut variety = FxHashMap::<_, (Origin, bool, bool)>::default();
    for Source { origin, .. } in &sources.all {
        let (other, channels, destinations) =
            variety.entry((origin.sender, origin.stream)).or_insert((*origin, false, false));
        *channels |= other.channel != origin.channel;
        *destinations |= other.destination != origin.destination;
    }
    sources.all.iter().map(move |source| {
        let Origin { channel, sender, destination, stream } = source.origin;
        let (_, has_channels, has_destinations) = variety[&(sender, stream)];
        let on_channel =
            if has_channels { format!(" on channel {channel}") } else { String::new() };
        let name = match sources.by {
            _ if channel == NO_CHANNEL => return "unheard".into(),
            By::Board(name) => return name(stream as u16),
            _ if source.received == 0 => return format!("channel {channel}"),
            By::None => "all senders".into(),
            By::Channel => format!("channel {channel}"),
            By::FiveTuple => format!("{sender} to {destination}{on_channel}"),
            By::Default if has_destinations && !has_channels => {
                format!("{sender} to {destination}")
            }
            By::Default | By::Flow | By::Sender => format!("{sender}{on_channel}"),
        };
        if sources.stream.is_some() { format!("{name} stream {}", stream as i64) } else { name }
    })
}
