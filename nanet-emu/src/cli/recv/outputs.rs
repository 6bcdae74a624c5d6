//! What `recv` does with each buffer, and its summary at the end.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clop::{Array, Buffer, Device, Format, Ring, Row};
use log::warn;
use nanet_sys::output::{self, Claim};
use nanet_traffic::pattern::Verifier;
use serde_json::json;

use super::arguments::Arguments;
use super::arrays::Arrays;
use super::capture::CaptureFile;
use super::file::Output;
use super::npy;
use crate::cli::{print, print_aside};
use crate::error::{Error, Result};

/// How long the files may fall behind while data keeps coming.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Outputs {
    data: Option<Output>,
    capture: Option<CaptureFile>,
    arrays: Arrays,
    /// That of each channel, if a file needs it. Datagrams from before the stages have none.
    formats: Vec<Format>,
    events: Option<Output>,
    records: Option<Output>,
    verifier: Option<Verifier>,
    /// Buffers, records and bytes so far.
    totals: [usize; 3],
    flushed: Instant,
}

impl Outputs {
    pub fn create(
        arguments: &Arguments,
        device: &Device,
        claims: [Option<Claim>; 5],
        capture: Option<CaptureFile>,
    ) -> Result<Self> {
        let [out, mask, keys, events, records] = claims;
        let create = |claim: Option<Claim>| claim.map(Output::create).transpose();
        let array = |claim, element| {
            create(claim).map(|file| file.map(|file| npy::Array::new(file, element)))
        };
        let is_npy = |path: &PathBuf| path.extension().is_some_and(|suffix| suffix == "npy");
        let (raw, npy) =
            if arguments.out.as_ref().is_some_and(is_npy) { (None, out) } else { (out, None) };
        let needs_formats = npy.is_some() || mask.is_some() || keys.is_some() || records.is_some();
        let channels = (0..device.channels()).filter(|_| needs_formats && !arguments.raw);
        Ok(Self {
            formats: channels.map(|channel| device.format(&[channel])).collect::<Result<_, _>>()?,
            data: create(raw)?,
            capture: capture.map(CaptureFile::begin).transpose()?,
            arrays: Arrays {
                data: array(npy, "|u1")?,
                mask: array(mask, "|b1")?,
                keys: array(keys, "<u8")?,
                left_out: 0,
                holes: 0,
            },
            events: create(events)?,
            records: create(records)?,
            verifier: arguments.verify.then(Verifier::default),
            totals: [0; 3],
            flushed: Instant::now(),
        })
    }

    pub fn write(&mut self, buffer: &Buffer) -> Result<()> {
        let event = buffer.event();
        self.totals =
            [self.totals[0] + 1, self.totals[1] + event.records, self.totals[2] + event.bytes];
        if let Some(output) = &mut self.data {
            output.write(|file| file.write_all(buffer.data()))?;
        }
        self.capture.iter_mut().try_for_each(|capture| capture.write(buffer))?;
        if let Some(output) = &mut self.events {
            let line = json!({
                "sequence": event.sequence, "index": event.index, "reason": event.reason.to_string(),
                "bytes": event.bytes, "records": event.records, "lost": event.lost,
                "first_arrival": event.first_arrival, "last_arrival": event.last_arrival,
                "closed_at": event.closed_at, "clop": event.clop,
                "strays": event.strays, "restarts": event.restarts,
            });
            output.write(|file| writeln!(file, "{line}"))?;
        }
        // A plug-in can name any channel.
        let plain = &Format::default();
        let format_of = |row: &Row| self.formats.get(usize::from(row.channel())).unwrap_or(plain);
        let mut details = buffer.details().unwrap_or_default().iter();
        for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
            if let Some((output, detail)) = self.records.as_mut().zip(details.next()) {
                let mut line = json!({
                    "sequence": event.sequence, "offset": row.offset(), "length": row.length(),
                    "channel": row.channel(), "sender": row.sender(), "arrival": row.arrival(),
                    "missing_before": row.missing_before(), "clop": event.clop,
                    "nic_time": detail.nic_time(), "destination": detail.destination(),
                    "starts_run": detail.starts_run(), "is_stray": detail.is_stray(),
                    "queue_wait": detail.queue_wait().map(|wait| wait.as_nanos() as u64),
                });
                let format = format_of(row);
                if let Some(array) = Array::new(format, record) {
                    for name in &format.columns {
                        line["columns"][name] = array.column(name).into();
                    }
                }
                output.write(|file| writeln!(file, "{line}"))?;
            }
            if let Some(verifier) = &mut self.verifier {
                verifier.check(row.sender(), record);
            }
        }
        if self.arrays.files().next().is_some() {
            for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
                self.arrays.write(format_of(row), record)?;
            }
        }
        if self.flushed.elapsed() >= FLUSH_INTERVAL { self.flush() } else { Ok(()) }
    }

    fn files(&mut self) -> impl Iterator<Item = &mut Output> {
        let arrays = self.arrays.files().map(|array| &mut array.output);
        [&mut self.data, &mut self.events, &mut self.records].into_iter().flatten().chain(arrays)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.flushed = Instant::now();
        self.capture.iter_mut().try_for_each(CaptureFile::flush)?;
        self.arrays.files().try_for_each(npy::Array::update_header)?;
        self.files().try_for_each(|output| output.write(Write::flush))
    }

    pub fn finish(mut self, ring: &Ring) -> Result<()> {
        self.flush()?;
        self.files().try_for_each(|own| own.write(|file| output::confirm(file.get_ref())))?;
        let ([buffers, records, bytes], lost) = (self.totals, ring.totals().lost);
        let mut summary =
            format!("received {records} records, {bytes} bytes, in {buffers} buffers; {lost} lost");
        summary.extend(self.verifier.iter().map(|verifier| format!("\nverified: {verifier}")));
        // With a file to write, that is the result, and it may be stdout.
        match self.capture.is_some() || self.files().next().is_some() {
            true => print_aside(summary),
            false => print(summary)?,
        }
        self.capture.iter_mut().try_for_each(|capture| capture.finish(lost))?;
        if lost > 0 {
            print_aside("help: the card's log names each loss, with its remedy");
        }
        if let Arrays { data: Some(array), mask: None, holes: count @ 1.., .. } = &self.arrays {
            let name = array.output.path.display();
            warn!(
                "{count} slots never came, and are zeros in {name}\nhelp: --mask FILE.npy says which"
            );
        }
        if let count @ 1.. = self.arrays.left_out {
            return Err(Error::new(format!("{count} records did not fit the arrays")).help(
                "records must all have the first one's shape and type, and --mask and --keys need \
                 `--stage assemble`: pick some with --channel or --match. Save those of any \
                 length with --records and an --out that does not end in .npy",
            ));
        }
        match self.verifier {
            Some(_) if records == 0 => Err(Error::new("nothing came to be verified")
                .help("check the sender's address and port")),
            Some(seen) if seen.corrupt > 0 => Err(Error::new("verification failed")
                .help("it knows only what `gen` sends; to capture that, use `gen --no-segment`")),
            Some(seen) if seen.out_of_order + lost > 0 || seen.missing > 0 => {
                Err(Error::new("verification failed").help("`nanet-emu stats` names every loss"))
            }
            _ => Ok(()),
        }
    }
}
