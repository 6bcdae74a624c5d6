//! What an ordering stage tells the operator: a row for each source, and warnings with their remedies.

use clop_abi::merged::NO_CHANNEL;
use rustc_hash::FxHashMap;

use super::memory::MOST;
use super::state::{Core, Order};
use super::{By, Group, Keyed, Origin, Rules, Source};
use crate::counters::Hold;
use crate::stage::{Report, Sender};
use crate::units::{show_duration, show_exact_duration};

/// A pattern is named once it has held for most of this many keys.
const ENOUGH_KEYS: u64 = 8;

/// The numbers that a poll thread copies. The ledger's reader makes the names and sentences.
struct Figures {
    group: Group,
    rules: Rules,
    by: By,
    has_streams: bool,
    states_sources: bool,
    memory: usize,
    shortest_wait: Option<u64>,
    keys: u64,
    restarts: u64,
    rows: Vec<Row>,
}

/// One source. The fields are those of [`Source`], of its lag and of its order's timing.
struct Row {
    origin: Origin,
    sender: Sender,
    received: u64,
    displaced: u64,
    absent: u64,
    missing: Option<u64>,
    gaps: u64,
    collides: bool,
    here: u64,
    on_arrival: u64,
    lead: u64,
    present: u64,
    skewed: u64,
}

pub fn write<K: Keyed>(core: &Core<K>, orders: &[Order], memory: usize, report: &mut Report<'_>) {
    let row = |(index, source): (usize, &Source)| {
        let (timing, lag) =
            (&orders[if core.rules.is_each { index } else { 0 }].timing, &source.lag);
        Row {
            origin: source.origin,
            sender: source.latest.1,
            received: source.received,
            displaced: source.displaced,
            absent: match K::GROUP {
                Group::Frame => {
                    (timing.keys - lag.first_key.unwrap_or(0)).saturating_sub(lag.present)
                }
                _ => source.absent,
            },
            missing: match K::GROUP {
                Group::Single => Some(timing.missing),
                _ => core.keyed.missing_from(source),
            },
            gaps: timing.gaps,
            collides: source.collides,
            here: lag.here,
            on_arrival: lag.on_arrival,
            lead: lag.lead,
            present: lag.present,
            skewed: lag.skewed,
        }
    };
    let figures = Figures {
        group: K::GROUP,
        rules: core.rules,
        by: core.sources.by,
        has_streams: core.sources.stream.is_some(),
        states_sources: core.sources.stated.is_some(),
        memory,
        shortest_wait: core.shortest_wait,
        keys: orders.iter().map(|order| order.timing.keys).sum(),
        restarts: orders.iter().map(|order| order.timing.restarts).sum(),
        rows: core.sources.all.iter().enumerate().map(row).collect(),
    };
    core.keyed.report(report);
    report.defer(move |report| describe(&figures, report));
}

fn describe(figures: &Figures, report: &mut Report<'_>) {
    let Figures { rows: ref all, group, rules, memory, keys, restarts, .. } = *figures;
    if rules.names_jump {
        report.warn(
            "`jump`",
            "option",
            "has no effect: a wild key goes out as a stray",
            "remove it",
        );
    }

    // A source's lag counts from the one that is furthest ahead.
    let lead = all.iter().map(|row| row.lead).max().unwrap_or(0);
    let behind = |row: &Row| if rules.is_each { 0 } else { lead - row.lead };
    let longest = all.iter().map(|row| row.here + behind(row)).max().unwrap_or(0);
    // Sources drift against each other. A lone one needs only a margin.
    let needed =
        longest.saturating_add(if all.len() > 1 && !rules.is_each { longest } else { longest / 8 });
    if group != Group::Single {
        report.0.hold = Some(Hold { given_ns: rules.patience, needed_ns: needed });
    }
    // The memory that ran out lasted for the shortest wait.
    let more_memory = figures.shortest_wait.map(|lasted| {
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

    if group == Group::Frame && keys >= ENOUGH_KEYS && restarts >= keys / 4 * 3 {
        let help = "unless each acquisition is one frame, check `key` and `slot`: they may repeat within a frame";
        report.warn("the layout", "layout", "shows a restart in nearly every frame", help);
    }

    for (row, name) in all.iter().zip(names(figures)) {
        report.source(&name, "received", row.received);
        report.source(&name, "displaced", row.displaced);
        row.missing.into_iter().for_each(|missing| report.source(&name, "missing", missing));
        if group == Group::Single {
            report.source(&name, "gaps", row.gaps);
        } else {
            let own = if row.received > 0 { row.on_arrival + behind(row) } else { 0 };
            report.source(&name, "lag_ns", own);
            if group != Group::Open {
                report.source(&name, "absent", row.absent);
            }
        }

        let name = match figures.by {
            By::Channel | By::None | By::Board(_) => format!("{name} at {}", row.sender),
            _ => name,
        };
        let mut warn = |kind, message: &str, help: &str| report.warn(&name, kind, message, help);
        if row.collides {
            let help = "give each its own values of `slot`, or each=source";
            warn("collision", "sends slots that belong to another source", help);
        } else if let (1.., Some(help)) = (row.displaced, &more_memory) {
            warn("memory", "has records that are late or go out alone, for want of `memory`", help);
        } else if row.displaced > 0 && group == Group::Single {
            let help = "if they are `late`, raise `window` or `hold`; if `strays`, check `key`";
            warn("out_of_step", "sends datagrams that have no place in its sequence", help);
        } else if row.displaced > 0 && row.here.max(row.lead) > rules.grace / 2 {
            let side = match (all.len() == 1 || rules.is_each, row.here > row.lead) {
                (true, _) => "after its first record with the same or a higher key",
                (_, true) => "after the others",
                (_, false) => "before the others",
            };
            let (by, wait) =
                (show_duration(row.here.max(row.lead)), show_exact_duration(rules.patience));
            let wait = if rules.is_fixed {
                format!("a hold of {wait}")
            } else {
                "the default wait".into()
            };
            let message = format!(
                "sends its keys up to {by} {side}, which {wait} does not cover: its records are late, or go out alone"
            );
            warn("hold", &message, &format!("give hold={}", show_duration(needed)));
        } else if row.displaced > 0 {
            let help = "check its counter or clock, and `key`; `filter` can leave it out";
            warn("out_of_step", "sends keys that are out of step with the others", help);
        } else if row.present >= ENOUGH_KEYS && row.skewed > row.present / 2 {
            let by = show_duration(row.on_arrival);
            let message = format!(
                "sends each frame up to {by} after the others, which is half their period or more"
            );
            warn("skew", &message, "check that its frame numbers are not off by one");
        } else if group == Group::Event
            && row.received == 1
            && row.absent >= 100
            && !figures.states_sources
        {
            let help = "if it is no source, give the number of sources with sources=N";
            warn("absent", "has sent one record, and every event since has waited for it", help);
        }
    }
}

/// Each source's name. It has the destination and the channel only where they tell senders apart.
fn names(figures: &Figures) -> impl Iterator<Item = String> {
    let mut variety = FxHashMap::<_, (Origin, bool, bool)>::default();
    for Row { origin, .. } in &figures.rows {
        let (other, channels, destinations) =
            variety.entry((origin.sender, origin.stream)).or_insert((*origin, false, false));
        *channels |= other.channel != origin.channel;
        *destinations |= other.destination != origin.destination;
    }
    figures.rows.iter().map(move |row| {
        let Origin { channel, sender, destination, stream } = row.origin;
        let (_, has_channels, has_destinations) = variety[&(sender, stream)];
        let on_channel =
            if has_channels { format!(" on channel {channel}") } else { String::new() };
        let name = match figures.by {
            _ if channel == NO_CHANNEL => return "unheard".into(),
            By::Board(name) => return name(stream as u16),
            _ if row.received == 0 => return format!("channel {channel}"),
            By::None => "all senders".into(),
            By::Channel => format!("channel {channel}"),
            By::FiveTuple => format!("{sender} to {destination}{on_channel}"),
            By::Default if has_destinations && !has_channels => {
                format!("{sender} to {destination}")
            }
            By::Default | By::Flow | By::Sender => format!("{sender}{on_channel}"),
        };
        if figures.has_streams { format!("{name} stream {}", stream as i64) } else { name }
    })
}
