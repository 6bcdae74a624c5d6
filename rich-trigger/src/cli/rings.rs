//! `rings`: the rings in a file of events.

use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use na62::m2egp::Event;
use nanet_output::{Folder, Policy};
use serde::Serialize;

use super::Finding;
use crate::drawing::{Backdrop, Drawing};
use crate::event_file;
use crate::find::{Ring, Rings};
use crate::gpu::Stream;
use crate::map::Located;
use crate::note;

/// How many events a GPU is given at once.
const GPU_BATCH: u64 = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// M2EGP events, back to back, as `nanet-emu recv --out` writes them
    file: PathBuf,
    #[command(flatten)]
    finding: Finding,
    /// Print a line of JSON for each event
    #[arg(long)]
    json: bool,
    /// Draw each event, as DIR/event-NUMBER.svg
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
    /// Write over old pictures, which are otherwise kept as NAME.~1~ and so on
    #[arg(long)]
    overwrite: bool,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

/// What is printed of one event. Its JSON form is a contract: fields are only ever added.
#[derive(Serialize)]
struct Line {
    event: u64,
    coarse_time: u32,
    fine_time: u8,
    hits: usize,
    unknown_hits: usize,
    repeated_hits: usize,
    rings: Vec<ShownRing>,
}

#[derive(Serialize)]
struct ShownRing {
    x: f64,
    y: f64,
    radius: f64,
    hits: usize,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let (map, path) = (arguments.finding.map()?, arguments.file.display());
    let file = File::open(&arguments.file).with_context(|| format!("cannot open {path}"))?;
    let kernel = arguments.finding.kernel(&map)?;
    let create = |path| Folder::create(path, Policy::new(arguments.overwrite));
    let pictures = arguments.svg.as_deref().map(create).transpose()?;
    let (mut events, backdrop) = (event_file::read(BufReader::new(file)), Backdrop::new(&map));
    // On an error, dropping it writes what was found until then.
    let mut out = BufWriter::new(io::stdout().lock());
    let mut unknown = 0;

    let mut show = |number, event: Event<'_>, found: Option<Rings>| {
        let located = map.locate(event.hits());
        let rings = found.unwrap_or_else(|| arguments.finding.algorithm.rings(&located.hits));
        unknown += located.unknown;
        if let Some(folder) = &pictures {
            let drawing =
                Drawing { backdrop: &backdrop, number, hits: &located.hits, rings: &rings };
            folder.claim(&format!("event-{number:06}.svg"))?.write(drawing.to_string())?;
        }
        let line = Line::new(number, event.time(), &located, &rings);
        let text = if arguments.json { serde_json::to_string(&line)? } else { line.to_string() };
        writeln!(out, "{text}").context("cannot write to stdout")
    };

    let count = arguments.count.unwrap_or(u64::MAX);
    let (mut number, most) = (0, if kernel.is_some() { GPU_BATCH } else { 1 });
    while number < count {
        // After an error, the events before it are still shown.
        let mut batch = Vec::new();
        let mut wanted = events.by_ref().take(most.min(count - number) as usize);
        let outcome = wanted.try_for_each(|event| event.map(|bytes| batch.push(bytes)));
        let found = kernel.as_ref().map(|kernel| Stream::search_all(kernel, &batch)).transpose()?;
        let mut found = found.map(Vec::into_iter);
        for bytes in &batch {
            let rings = found.as_mut().map(|found| found.next().flatten().map(|found| found.rings));
            let rings = rings.map(|rings| rings.context("the GPU has refused a whole event"));
            show(number, Event::parse(bytes)?, rings.transpose()?)?;
            number += 1;
        }
        outcome.with_context(|| format!("cannot read {path}"))?;
        if batch.is_empty() {
            if number == 0 {
                note(format_args!("warning: {path} is empty"));
            }
            break;
        }
    }
    out.flush().context("cannot write to stdout")?;
    if unknown > 0 {
        note(format_args!("warning: hits left out, as the map does not have their ids: {unknown}"));
    }
    Ok(())
}

impl Line {
    fn new(event: u64, time: na62::Time, located: &Located, rings: &[Ring]) -> Self {
        let hundredths = |mm: f32| (f64::from(mm) * 100.0).round() / 100.0;
        let shown = |ring: &Ring| ShownRing {
            x: hundredths(ring.x),
            y: hundredths(ring.y),
            radius: hundredths(ring.radius),
            hits: located.hits.iter().filter(|&&hit| ring.explains(hit)).count(),
        };
        Self {
            event,
            coarse_time: time.coarse,
            fine_time: time.fine,
            hits: located.hits.len(),
            unknown_hits: located.unknown,
            repeated_hits: located.repeated,
            rings: rings.iter().map(shown).collect(),
        }
    }
}

impl Display for Line {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "event {}: {} hits", self.event, self.hits)?;
        if self.rings.is_empty() {
            return write!(out, ", no ring");
        }
        self.rings.iter().try_for_each(|ShownRing { x, y, radius, hits }| {
            write!(out, "\n  radius {radius:5.1} mm at ({x:6.1}, {y:6.1}), {hits:2} hits")
        })
    }
}
