//! The pcap link: a capture file as a channel, and another for what applications send.

mod egress;
mod read_ahead;

use std::path::Path;

use nanet_capture::{CaptureWriter, Excerpt, Selection, Set, Split};
use nanet_engine::counters::Channel;
use nanet_sys::output::{Policy, overwrites};

use self::egress::CaptureEgress;
pub use self::read_ahead::ReadAhead;
use super::parts::{Parts, Worker};
use crate::config::{Config, Spec};
use crate::error::{Error, Result};

/// Opens each capture, for all the channels that name it, and the file for what applications send.
pub fn open(
    config: &Config,
    policy: Policy,
    entries: &mut [Channel],
) -> Result<(Vec<ReadAhead>, Parts)> {
    let mut files: Vec<(&Path, Vec<Selection>)> = Vec::new();
    // For each channel, its place in `files`.
    let mut places = Vec::new();
    for ((channel, declared), entry) in config.numbered().zip(entries) {
        if let Spec::Pcap { file, only, ports } = &declared.spec {
            let place = files.iter().position(|(path, _)| path == file).unwrap_or_else(|| {
                files.push((file, Vec::new()));
                files.len() - 1
            });
            files[place].1.push(Selection { channel, only: *only, ports: ports.clone() });
            places.push((channel, place));
            (entry.mode, entry.queues) = ("replay".into(), 1);
        }
    }
    let excerpt = Excerpt::new(config.from, config.until, files.iter().map(|&(path, _)| path))?;
    let captures = files.iter().map(|(path, selections)| Split::open(path, selections, excerpt));
    let mut captures = captures.collect::<Result<Vec<_>>>()?;
    let mut parts = Parts::default();
    if let Some(path) = &config.transmit_capture {
        let sources = places.iter().map(|&(channel, place)| captures[place].destination(channel));
        let sources = sources.collect::<Result<_>>()?;
        let egress = CaptureEgress::new(CaptureWriter::claim(path, policy, 1, None)?, sources);
        let channels = config.numbered().map(|(number, _)| number).collect();
        parts.egresses.push((channels, Box::new(egress)));
    }
    let (captures, readers): (_, Vec<_>) = captures.into_iter().map(ReadAhead::new).unzip();
    for (reader, (path, _)) in readers.into_iter().zip(&files) {
        parts.workers.push(Worker::new("nanet-read", || reader.run()).with_user(Set::owner(path)));
    }
    Ok((captures, parts))
}

/// Opens a capture for one channel, and starts the thread that reads it.
pub fn open_one(path: &Path, channel: u16, ports: &[u16]) -> Result<ReadAhead> {
    let selection = Selection { channel, only: None, ports: ports.into() };
    let (datagrams, reader) = ReadAhead::new(Split::open(path, &[selection], Excerpt::default())?);
    nanet_sys::thread::spawn("nanet-read", || reader.run())?;
    Ok(datagrams)
}

/// Refuses to write over a capture that is to be read. Either may be a rotated set.
pub fn check_output(config: &Config, output: &Path) -> Result<()> {
    let outputs =
        if config.rotation()?.is_some() { Set::files(output) } else { vec![output.into()] };
    for (channel, capture) in config.captures() {
        let inputs = Set::files(capture);
        // Of two sets that are one, the first parts are one file.
        if outputs.first().is_some_and(|own| inputs.iter().any(|input| overwrites(own, input)))
            || inputs.first().is_some_and(|input| outputs.iter().any(|own| overwrites(own, input)))
        {
            let name = output.display();
            let error = format!("writing {name} would overwrite the capture of channel {channel}");
            return Err(Error::new(error).help("name another file to write"));
        }
    }
    Ok(())
}
