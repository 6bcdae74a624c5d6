//! `nanet-write`: an application of the card that stores its frames or hits.
//!
//! ```text
//! ring -> batch (each worker packs a buffer) -> writer (one at a time, in order) -> nexus, parquet_file
//!                                                  '-> stream, preview
//! ```

mod arguments;
mod batch;
mod card;
mod entry;
mod hits;
mod names;
mod nexus;
mod pack;
mod parquet_file;
mod preview;
mod runs;
mod space;
mod store;
mod stream;
mod watch;
mod writer;

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::{iter, thread};

use anyhow::Result;
use clap::Parser;
use clop::Workers;
use clop::binding::lock;
use log::{Level, LevelFilter, error, info, log, warn};
use nanet_output::Claim;
use nanet_sys::signal;

use crate::arguments::Arguments;
use crate::batch::Batch;
use crate::card::Card;
use crate::preview::Preview;
use crate::stream::Stream;
use crate::watch::Watch;
use crate::writer::Writer;

/// The exit status after a loss, as the card has it.
const LOST: u8 = 3;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    start_log(arguments.quiet);
    signal::survive_size_limit();
    match run(&arguments) {
        Ok(0) => ExitCode::SUCCESS,
        Ok(lost) => {
            log!(
                if arguments.allow_loss { Level::Warn } else { Level::Error },
                "{lost} frames found no room in the ring, and are in no file\n\
                 help: raise --memory for bursts; for a steady rate, use a faster disk or more cores"
            );
            if arguments.allow_loss { ExitCode::SUCCESS } else { LOST.into() }
        }
        Err(cause) => {
            error!("{cause:#}");
            ExitCode::FAILURE
        }
    }
}

/// Writes until the stream ends. Returns how many records the ring has lost.
fn run(arguments: &Arguments) -> Result<u64> {
    // All that can refuse the start comes before an old file is touched.
    let card = &Card::open(arguments.device.as_deref(), &arguments.channel, &arguments.field)?;
    arguments.check(&card.formats)?;
    let mut names = arguments.names.clone();
    let claim = names.claim(arguments.policy())?;
    let picture = arguments.preview.as_ref().map(|path| Claim::new(path, arguments.policy()));
    let picture = picture.transpose()?;
    let bind =
        |address| Stream::bind(address, &card.formats[0], arguments.compress, arguments.frames);
    let stream = arguments.stream.as_deref().map(bind).transpose()?;
    let is_signalled = &*signal::stop_flag()?;
    let mut ring = card.device.register(arguments.clop())?;

    let mut preview = picture.map(Preview::new).transpose()?;
    let path = claim.path().to_owned();
    let writer = &Mutex::new(Writer::new(arguments, card, (names, claim), stream)?);
    info!("ready for the instrument: writing {}", path.display());

    let (is_leaving, idle_exit) = (&AtomicBool::new(false), arguments.idle_exit);
    let watch = Watch { writer, card, meter: ring.meter(), idle_exit, is_signalled, is_leaving };
    let mut batches: Vec<_> = iter::repeat_with(Batch::default).take(arguments.workers()).collect();
    let written = thread::scope(|scope| {
        let (running, done) = mpsc::channel();
        let watcher = scope.spawn(|| watch.run(done, preview.as_mut()));
        let written = Workers::new(&mut batches)
            .finish_when(&|| is_leaving.load(Relaxed))
            .stop_when(&|| watcher.is_finished())
            .map(
                &mut ring,
                |buffer, batch| batch.pack(buffer, card, arguments.compress),
                |batch| lock(writer).write(batch),
            );
        drop(running);
        written.and(nanet_sys::thread::join(watcher))
    });

    // Whatever has failed, what came before it is put in order.
    let mut writer = lock(writer);
    let closed = writer.close();
    if let Some((preview, buffer)) = preview.as_mut().zip(writer.latest.take()) {
        preview.show(buffer, card);
    }
    writer.stream.take().into_iter().for_each(Stream::finish);
    if let failed @ 1.. = batches.iter().map(|batch| batch.failed_values).sum::<u64>() {
        warn!(
            "{failed} values of --field divide by zero or need over 63 bits, and are stored as -2^63\n\
             help: store the lone fields, which are exact, and compute from the file"
        );
    }
    written.and(closed).map(|()| ring.totals().lost)
}

/// A line without another label has the name of the program, since the card logs to the same place.
fn start_log(is_quiet: bool) {
    env_logger::Builder::new()
        .filter_level(if is_quiet { LevelFilter::Warn } else { LevelFilter::Info })
        .format(|line, record| {
            let label = match record.level() {
                Level::Error => "error",
                Level::Warn => "warning",
                _ => env!("CARGO_PKG_NAME"),
            };
            writeln!(line, "{label}: {}", record.args())
        })
        .init();
}
