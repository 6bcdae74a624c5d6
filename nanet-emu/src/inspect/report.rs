//! What an inspection found. As JSON these are the keys, and as text a sender's bytes are only
//! ever numbers.

use std::fmt::{self, Display, Formatter};

use nanet_engine::units::{show_duration, show_size};
use serde::Serialize;

use super::header::{Finding, Header, Role};
use super::motion::Motion;
use super::sample::HEAD;
use super::suggest::Suggestion;
use super::tally::Tally;
use super::trial::{Fate, Outcome, StageResult};

/// How many flows the text lists, and of how many datagrams a format shows the bytes.
const FLOWS: usize = 12;
const EXAMPLES: usize = 3;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub all: Traffic,
    /// The busiest first.
    pub flows: Vec<Flow>,
    /// How many of the first datagrams the formats and the suggestion rest on.
    pub sampled: usize,
    pub formats: Vec<Format>,
    pub fields: Vec<Watched>,
    pub trial: Option<Outcome>,
    #[serde(flatten)]
    pub suggestion: Suggestion,
}

#[derive(Default, Serialize)]
pub struct Traffic {
    pub datagrams: u64,
    pub bytes: u64,
    pub duration_ns: u64,
    #[serde(skip)]
    pub first_arrival: u64,
    pub lengths: Tally,
}

#[derive(Serialize)]
pub struct Flow {
    pub channel: u16,
    pub sender: String,
    pub destination: String,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Serialize)]
pub struct Format {
    pub datagrams: usize,
    pub shortest: usize,
    pub longest: usize,
    /// Of the first datagrams of one flow, in hex.
    pub first_bytes: Vec<String>,
    pub fields: Vec<Finding>,
}

/// An expression that the user asked about.
#[derive(Default, Serialize)]
pub struct Watched {
    pub name: String,
    pub first: Vec<i128>,
    pub values: Tally,
    /// From one datagram of a flow to the next.
    pub steps: Tally,
    /// Datagrams in which it has no value.
    pub unreadable: u64,
}

impl Format {
    pub fn of(Header { format, findings, .. }: Header<'_>) -> Self {
        let own = format.datagrams.iter().filter(|own| own.flow == format.datagrams[0].flow);
        let hex = |ends: &[u8]| ends.iter().take(HEAD).map(|byte| format!("{byte:02x}")).collect();
        Self {
            datagrams: format.datagrams.len(),
            shortest: format.shortest,
            longest: format.longest,
            first_bytes: own.take(EXAMPLES).map(|own| hex(&own.ends)).collect(),
            fields: findings,
        }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.all)?;
        let has_channels = self.flows.iter().any(|flow| flow.channel != 0);
        let listed = &self.flows[..self.flows.len().min(FLOWS)];
        for Flow { channel, sender, destination, traffic } in listed {
            let channel =
                if has_channels { format!(" on channel {channel}") } else { String::new() };
            writeln!(out, "  {sender} to {destination}{channel}\n    {traffic}")?;
        }
        let listed: u64 = listed.iter().map(|flow| flow.traffic.datagrams).sum();
        if listed < self.all.datagrams {
            writeln!(out, "  and {} datagrams of other flows", self.all.datagrams - listed)?;
        }
        for (number, format) in (1..).zip(&self.formats) {
            let (count, sampled) = (format.datagrams, self.sampled);
            write!(out, "\nformat {number}: {count} of the first {sampled} datagrams{format}")?;
        }
        for Watched { name, first, values, steps, unreadable } in &self.fields {
            writeln!(out, "\nfield {name}\n  first   {first:?}")?;
            writeln!(out, "  values  {values}\n  steps   {steps}")?;
            if *unreadable > 0 {
                writeln!(out, "  no value in {unreadable} datagrams")?;
            }
        }
        if let Some(Outcome { fates, stages }) = &self.trial {
            writeln!(out, "\nstages")?;
            for Fate { datagram, outcome, why } in fates {
                writeln!(out, "  datagram {datagram} was {outcome}: {why}")?;
            }
            stages.iter().try_for_each(|stage| stage.fmt(out))?;
        }

        writeln!(out)?;
        let Suggestion { stages, left_out, doubts } = &self.suggestion;
        doubts.iter().try_for_each(|doubt| writeln!(out, "unsure: {doubt}"))?;
        if *left_out > 0 {
            writeln!(out, "the filter leaves out {left_out} datagrams that are not of format 1")?;
        }
        let options: Vec<_> = stages.iter().map(|own| format!("--stage '{own}'")).collect();
        match options.is_empty() {
            true => writeln!(out, "no stage to suggest"),
            false => writeln!(out, "try: {}", options.join(" ")),
        }
    }
}

impl Display for Traffic {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { datagrams, bytes, duration_ns, ref lengths, .. } = *self;
        write!(out, "{datagrams} datagrams, {}", show_size(bytes as usize))?;
        if duration_ns > 0 {
            let rate = (datagrams - 1) as f64 * 1e9 / duration_ns as f64;
            let bits = rate * 8.0 * bytes as f64 / datagrams as f64;
            let time = show_duration(duration_ns);
            write!(out, " in {time}: {}pps, {}bit/s", scaled(rate), scaled(bits))?;
        }
        write!(out, "; lengths {lengths}")
    }
}

impl Display for Format {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.shortest == self.longest {
            true => writeln!(out, ", of {} bytes", self.longest)?,
            false => writeln!(out, ", of {} to {} bytes", self.shortest, self.longest)?,
        }
        // The datagrams' lines are interleaved, so that a change shows in a column.
        for line in (0..HEAD).step_by(32) {
            for hex in self.first_bytes.iter().filter(|hex| hex.len() > 2 * line) {
                let starts = (2 * line..hex.len().min(2 * line + 64)).step_by(8);
                let words: Vec<_> = starts.map(|at| &hex[at..hex.len().min(at + 8)]).collect();
                writeln!(out, "  @{line:<2}  {}", words.join(" "))?;
            }
        }
        self.fields.iter().try_for_each(|own| writeln!(out, "  {:<9} {own}", own.expression))
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { role, per_second, .. } = *self;
        let Motion { lowest, highest, step, pairs, moves, wraps, returns, .. } = self.motion;
        match role {
            Role::Constant => return write!(out, "is always {lowest:#x}"),
            Role::Sender => return write!(out, "names the sender: {lowest} to {highest}"),
            Role::Counter => write!(out, "counts by {step}")?,
            Role::Rising => write!(out, "rises by about {step}")?,
            Role::Time => {
                write!(out, "looks like a time of {}Hz", scaled(per_second.unwrap_or(0.0)))?
            }
        }
        write!(out, ", from {lowest} to {highest}")?;
        // For how many datagrams it keeps a value, on average.
        if let stays @ 2.. = (pairs + moves / 2) / moves.max(1) {
            write!(out, ", once in about {stays} datagrams")?;
        }
        [(wraps, "wraps"), (returns, "starts again")].iter().try_for_each(|own| match own {
            (0, _) => Ok(()),
            (1, what) => write!(out, "; {what} once"),
            (times, what) => write!(out, "; {what} {times} times"),
        })
    }
}

impl Display for StageResult {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { received_bytes, emitted_bytes, ledger, .. } = self;
        let [before, after] = [received_bytes, emitted_bytes].map(|&own| show_size(own as usize));
        let (name, received, emitted) = (&ledger.name, ledger.received, ledger.emitted);
        writeln!(
            out,
            "  {name} turned {received} records, {before}, into {emitted} records, {after}"
        )?;
        for (counts, kind) in [(&ledger.dropped, "dropped as "), (&ledger.counters, "")] {
            for (name, count) in counts.iter().filter(|own| *own.1 > 0) {
                writeln!(out, "    {count} {kind}{name}")?;
            }
        }
        for own in &ledger.warnings {
            writeln!(out, "    warning: {} {}\n    help: {}", own.source, own.message, own.help)?;
        }
        Ok(())
    }
}

/// A number of about three digits, with a space and the prefix of its unit.
fn scaled(number: f64) -> String {
    let mut units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter();
    let (size, prefix) = units.find(|&(size, _)| number >= 0.9995 * size).unwrap_or((1.0, ""));
    let number = number / size;
    let decimals = [99.95, 9.995].iter().filter(|&&limit| number < limit).count();
    format!("{number:.decimals$} {prefix}")
}
