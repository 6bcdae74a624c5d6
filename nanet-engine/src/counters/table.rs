//! Prints the ledger as text.

use std::fmt::{self, Display, Formatter};

use super::tally::total;
use super::{
    Advice, Channel, Counts, DatagramLoss, Hold, Ledger, Loss, OVERRUN_ADVICE, RecordLoss,
    RecordingLoss, SendLoss, Stage, Warning, stage_advice, upstream_advice,
};
use crate::units::{show_duration, show_exact_duration, show_size};

const INDENT: &str = "             ";
/// The most sources that are listed for a stage.
const MAX_SOURCES: usize = 64;

impl Display for Ledger {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.channels.iter().try_for_each(|entry| channel(out, entry))?;

        let super::Datagrams { received, injected, accepted, dropped } = &self.datagrams;
        write!(out, "datagrams  {received} received + {injected} injected = ")?;
        writeln!(out, "{accepted} accepted + {} dropped", total(dropped))?;
        reasons(out, dropped, DatagramLoss::advice)?;
        for faults in &self.faults {
            write!(out, "faults     channel {}, seed {}: ", faults.channel, faults.seed)?;
            faults
                .by_kind()
                .iter()
                .try_for_each(|(kind, count)| write!(out, "{count} {kind}, "))?;
            writeln!(out, "{} held", faults.held)?;
        }

        self.stages.iter().try_for_each(|entry| stage(out, entry))?;

        let super::Records { emitted, delivered, pending, dropped, .. } = &self.records;
        write!(out, "records    {emitted} emitted = {delivered} delivered + ")?;
        writeln!(out, "{pending} pending + {} dropped", total(dropped))?;
        reasons(out, dropped, RecordLoss::advice)?;
        if let bytes @ 1.. = self.records.too_large_bytes {
            writeln!(out, "{INDENT}the longest record had {bytes} bytes")?;
        }

        for clop in &self.clops {
            let super::Clop { pid, buffers, delivered, events, dropped, .. } = clop;
            let name = format!("{} {}", if clop.tap { "tap" } else { "clop" }, clop.id);
            write!(out, "{name:<10} pid {pid}, {buffers} x {}: ", show_size(clop.size))?;
            writeln!(out, "{delivered} delivered in {events} buffers, {} dropped", total(dropped))?;
        }
        if let super::Transmit { queued: queued @ 1.., sent, pending, dropped } = &self.transmit {
            write!(out, "transmit   {queued} queued = {sent} sent + ")?;
            writeln!(out, "{pending} pending + {} dropped", total(dropped))?;
            reasons(out, dropped, SendLoss::advice)?;
        }
        if let Some(super::Recording { offered, written, pending, dropped, .. }) = &self.recording {
            write!(out, "recording  {offered} offered = {written} written + ")?;
            writeln!(out, "{pending} pending + {} dropped", total(dropped))?;
            reasons(out, dropped, RecordingLoss::advice)?;
        }
        if total(&self.upstream) > 0 {
            writeln!(out, "upstream   lost before the card, and not all of it need be ours")?;
            reasons(out, &self.upstream, upstream_advice)?;
        }
        if !self.balances() {
            writeln!(out, "           (datagrams are still on their way, so the sums differ)")?;
        }
        Ok(())
    }
}

fn channel(out: &mut Formatter<'_>, entry: &Channel) -> fmt::Result {
    let Channel { spec, received, accepted, state, .. } = entry;
    let (name, mode) = (format!("channel {}", entry.channel), entry.modes());
    writeln!(out, "{name:<10} {spec} ({mode}): {received} received, {accepted} accepted")?;
    let counted = |count: u64, text: &str| (count > 0).then(|| format!("{count} {text}"));
    let notes = [
        entry.mode_reason.as_ref().map(|reason| format!("not faster: {reason}")),
        counted(entry.by_kernel, "came the slow way, through the kernel"),
        counted(entry.foreign, "for another address or group, and left to the kernel"),
        counted(entry.copies, "left out as copies, from another interface or direction"),
        counted(entry.overruns, &format!("overrun(s): {OVERRUN_ADVICE}")),
        entry.socket_buffer.map(|size| format!("socket buffer: {}", show_size(size))),
        entry.problem.as_ref().map(|problem| format!("{state}: {problem}")),
        counted(entry.outages, "outage(s), in which nothing arrived to be counted"),
    ];
    let mut lines = notes.iter().flatten().flat_map(|note| note.split('\n'));
    lines.try_for_each(|line| writeln!(out, "{INDENT}{line}"))
}

fn stage(out: &mut Formatter<'_>, entry: &Stage) -> fmt::Result {
    let Stage { name, received, emitted, held, dropped, .. } = entry;
    write!(out, "stage      {name}: {received} in, {emitted} out, ")?;
    writeln!(out, "{held} held, {} dropped", total(dropped))?;
    reasons(out, dropped, stage_advice)?;
    counters(out, "seen", &entry.counters)?;
    if let Some(Hold { given_ns, needed_ns: needed_ns @ 1.. }) = entry.hold
        && !entry.counters.contains_key("memory_full")
    {
        let (given, needed) = (show_exact_duration(given_ns), show_duration(needed_ns));
        writeln!(out, "{INDENT}hold: {given} in force, {needed} would have sufficed")?;
    }
    for (source, counts) in entry.worst_sources(MAX_SOURCES) {
        counters(out, source, counts)?;
    }
    if let more @ 1.. = entry.sources.len().saturating_sub(MAX_SOURCES) {
        writeln!(out, "{INDENT}and {more} sources that fared no worse: the JSON has them all")?;
    }
    for Warning { source, message, help, .. } in &entry.warnings {
        writeln!(out, "{INDENT}{source} {message}\n{INDENT}help: {help}")?;
    }
    Ok(())
}

/// Prints a line for each reason that occurred.
fn reasons(out: &mut Formatter<'_>, counts: &Counts, advice: Advice) -> fmt::Result {
    for (name, count) in counts.iter().filter(|(_, count)| **count > 0) {
        match advice(name) {
            Some(advice) => writeln!(out, "{INDENT}{count} {name}: {advice}")?,
            None => writeln!(out, "{INDENT}{count} {name}")?,
        }
    }
    Ok(())
}

/// Prints the counters that are not zero on one line.
fn counters(out: &mut Formatter<'_>, title: &str, counts: &Counts) -> fmt::Result {
    let occurred = counts.iter().filter(|(_, count)| **count > 0);
    let show = |(name, &count): (&String, &u64)| match name.strip_suffix("_ns") {
        Some(name) => format!("{} {name}", show_duration(count)),
        None => format!("{count} {name}"),
    };
    let list: Vec<_> = occurred.map(show).collect();
    if list.is_empty() { Ok(()) } else { writeln!(out, "{INDENT}{title}: {}", list.join(", ")) }
}
