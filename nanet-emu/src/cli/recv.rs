//! `recv`: an ordinary client of `clop`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clop::{Buffer, ClopConfig, Frame, Poll, Ring};
use log::warn;
use nanet_engine::units;
use serde_json::json;

use super::{DeviceArgument, OverwriteArgument, npy, print, print_aside, print_error, stop_flag};
use crate::cli::traffic::pattern::Verifier;
use crate::error::{Context, Error, Result};
use crate::sys::output::{self, Claim};

/// How soon a signal or silence is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How long after a signal it waits for the end of the stream. Ctrl-C reaches the card too, whose
/// last records are then still to come.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);
/// How long the files may fall behind while data keeps coming.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: DeviceArgument,
    /// Take this channel; repeat for several [default: all]
    #[arg(long, value_name = "N")]
    channel: Vec<u16>,
    /// Take only records from this sender
    #[arg(long, value_name = "ADDR[:PORT]|:PORT", value_parser = sender)]
    from: Option<(Option<IpAddr>, Option<u16>)>,
    /// Take only records with these hex digits at this byte offset, such as 3:1c. Up to 16 digits;
    /// `?` is any digit, and the bits set in IGNORE are not compared
    #[arg(long = "match", value_name = "OFFSET:HEX[/IGNORE]", value_parser = pattern)]
    pattern: Option<(u32, u64, u64)>,
    /// Take copies, and leave the records to whoever else wants them
    #[arg(long)]
    tap: bool,
    /// Buffers in each poll thread's CLOP [default: 64 MiB of them, or a share of 256 MiB among
    /// more than four threads; from 8 to 1024]
    #[arg(long, value_name = "N")]
    buffers: Option<usize>,
    /// Bytes in each buffer [default: 1M, or one frame of `assemble`]
    #[arg(long, value_name = "BYTES", value_parser = units::size)]
    size: Option<usize>,
    /// Close a buffer this long after its first write
    #[arg(long, value_name = "D", default_value = "350us", value_parser = units::duration)]
    timeout: Duration,
    /// Write each buffer's data here; `-` is stdout. FILE.npy gets a NumPy array, with a row for
    /// each record
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write which slots, or with `at` which bytes, of each frame came here, as a NumPy array
    #[arg(long, value_name = "FILE.npy")]
    mask: Option<PathBuf>,
    /// Write each frame's key here, as a NumPy array
    #[arg(long, value_name = "FILE.npy")]
    keys: Option<PathBuf>,
    /// Write a JSON line for each buffer here
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write a JSON line for each record here
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    #[command(flatten)]
    old_files: OverwriteArgument,
    /// Exit after this much silence following data
    #[arg(long, value_name = "D", value_parser = units::duration)]
    idle_exit: Option<Duration>,
    /// Check every byte as sent by `gen`, and fail unless all came whole and in order
    #[arg(long)]
    verify: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let stop = stop_flag()?;
    let device = arguments.device.open()?;
    let claims = arguments.claim_files()?;
    let mut ring = device.register_all(arguments.clop())?;
    let mut outputs = Outputs::create(arguments, claims)?;

    let (mut last_data, mut signalled, mut is_finished) = (None, None, false);
    loop {
        let polled = match ring.wait_for(CHECK_INTERVAL) {
            Ok(news) => news,
            Err(failure) => {
                // What came before it still has its summary, and its verdict.
                if let Err(error) = outputs.finish(&ring) {
                    print_error(&error);
                }
                return Err(ring.failure().map_or(failure.into(), Error::new));
            }
        };
        let is_idle = matches!(polled, Poll::Pending)
            && last_data
                .zip(arguments.idle_exit)
                .is_some_and(|(at, idle): (Instant, _)| at.elapsed() >= idle);
        match polled {
            Poll::Ready(buffer) => {
                outputs.write(&buffer)?;
                last_data = Some(Instant::now());
            }
            Poll::Pending => outputs.flush()?,
            Poll::End => return outputs.finish(&ring),
        }
        let is_stopped = stop.load(Ordering::Relaxed)
            && signalled.get_or_insert_with(Instant::now).elapsed() > DRAIN_TIMEOUT;
        if (is_idle || is_stopped) && !mem::replace(&mut is_finished, true) {
            // If the card has gone, the wait says so, after the buffers that had closed.
            let _ = ring.finish();
        }
    }
}

impl Arguments {
    /// Those of `--out`, `--mask`, `--keys`, `--events` and `--records`.
    fn claim_files(&self) -> Result<[Option<Claim>; 5]> {
        let policy = self.old_files.policy();
        let claim = |path: &Option<PathBuf>| {
            path.as_ref().map(|own| output::claim(own, policy)).transpose()
        };
        let Self { out, mask, keys, events, records, .. } = self;
        Ok([claim(out)?, claim(mask)?, claim(keys)?, claim(events)?, claim(records)?])
    }

    fn clop(&self) -> ClopConfig {
        let config = ClopConfig::default().timeout(self.timeout).tap(self.tap);
        let config = self.buffers.into_iter().fold(config, ClopConfig::buffers);
        let config = self.size.into_iter().fold(config, ClopConfig::size);
        let config = config.details(self.records.is_some());
        let (address, port) = self.from.unwrap_or_default();
        let config = self.channel.iter().copied().fold(config, ClopConfig::channel);
        let config = address.into_iter().fold(config, ClopConfig::sender_address);
        let config = port.into_iter().fold(config, ClopConfig::sender_port);
        match self.pattern {
            Some((offset, bits, ignore)) => config.match_bits(offset, bits, ignore),
            None => config,
        }
    }
}

/// All that is done with a buffer.
struct Outputs {
    data: Option<Output>,
    arrays: Arrays,
    events: Option<Output>,
    records: Option<Output>,
    verifier: Option<Verifier>,
    /// Buffers, records and bytes so far.
    totals: [usize; 3],
    flushed: Instant,
}

impl Outputs {
    fn create(arguments: &Arguments, claims: [Option<Claim>; 5]) -> Result<Self> {
        let [out, mask, keys, events, records] = claims;
        let create = |claim: Option<Claim>| claim.map(Output::create).transpose();
        let array = |claim, element| {
            create(claim).map(|file| file.map(|file| (file, npy::Array::new(element))))
        };
        let is_npy = |path: &PathBuf| path.extension().is_some_and(|suffix| suffix == "npy");
        let (raw, npy) =
            if arguments.out.as_ref().is_some_and(is_npy) { (None, out) } else { (out, None) };
        Ok(Self {
            data: create(raw)?,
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

    fn write(&mut self, buffer: &Buffer) -> Result<()> {
        let event = buffer.event();
        self.totals =
            [self.totals[0] + 1, self.totals[1] + event.records, self.totals[2] + event.bytes];
        if let Some(output) = &mut self.data {
            output.write(|file| file.write_all(buffer.data()))?;
        }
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
        let mut details = buffer.details().unwrap_or_default().iter();
        for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
            if let Some((output, detail)) = self.records.as_mut().zip(details.next()) {
                let line = json!({
                    "sequence": event.sequence, "offset": row.offset(), "length": row.length(),
                    "channel": row.channel(), "sender": row.sender(), "arrival": row.arrival(),
                    "missing_before": row.missing_before(), "clop": event.clop,
                    "nic_time": detail.nic_time(), "destination": detail.destination(),
                    "starts_run": detail.starts_run(), "is_stray": detail.is_stray(),
                    "queue_wait": detail.queue_wait().map(|wait| wait.as_nanos() as u64),
                });
                output.write(|file| writeln!(file, "{line}"))?;
            }
            if let Some(verifier) = &mut self.verifier {
                verifier.check(row.sender(), record);
            }
        }
        if self.arrays.files().next().is_some() {
            buffer.records().try_for_each(|record| self.arrays.write(record))?;
        }
        if self.flushed.elapsed() >= FLUSH_INTERVAL { self.flush() } else { Ok(()) }
    }

    fn files(&mut self) -> impl Iterator<Item = &mut Output> {
        let arrays = self.arrays.files().map(|(output, _)| output);
        [&mut self.data, &mut self.events, &mut self.records].into_iter().flatten().chain(arrays)
    }

    fn flush(&mut self) -> Result<()> {
        self.flushed = Instant::now();
        for (output, array) in self.arrays.files() {
            output.write(|file| array.update_header(file))?;
        }
        self.files().try_for_each(|output| output.write(Write::flush))
    }

    fn finish(mut self, ring: &Ring) -> Result<()> {
        self.flush()?;
        self.files().try_for_each(|own| own.write(|file| output::confirm(file.get_ref())))?;
        let ([buffers, records, bytes], lost) = (self.totals, ring.totals().lost);
        let mut summary =
            format!("received {records} records, {bytes} bytes, in {buffers} buffers; {lost} lost");
        summary.extend(self.verifier.iter().map(|verifier| format!("\nverified: {verifier}")));
        // With a file to write, that is the result, and it may be stdout.
        match self.files().next() {
            Some(_) => print_aside(summary),
            None => print(summary)?,
        }
        if lost > 0 {
            print_aside("help: the card's log names each loss, with its remedy");
        }
        if let Arrays { data: Some((array, _)), mask: None, holes: count @ 1.., .. } = &self.arrays
        {
            let name = array.path.display();
            warn!(
                "{count} slots never came, and are zeros in {name}\nhelp: --mask FILE.npy says which"
            );
        }
        if let count @ 1.. = self.arrays.left_out {
            return Err(Error::new(format!("{count} records did not fit the arrays")).help(
                "records must all have the first one's shape, and --mask and --keys need \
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

/// The `.npy` files. Each gets a row for each record, so that their rows correspond.
struct Arrays {
    data: Option<(Output, npy::Array)>,
    mask: Option<(Output, npy::Array)>,
    keys: Option<(Output, npy::Array)>,
    /// Records that are in none of the files, since one had no place for them.
    left_out: u64,
    /// Slots that did not come, and are zeros in `data`.
    holes: usize,
}

impl Arrays {
    fn files(&mut self) -> impl Iterator<Item = &mut (Output, npy::Array)> {
        [&mut self.data, &mut self.mask, &mut self.keys].into_iter().flatten()
    }

    fn write(&mut self, record: &[u8]) -> Result<()> {
        let Self { data, mask, keys, left_out, holes } = self;
        let frame = Frame::parse(record);
        let (present, key, axes): (Vec<u8>, _, _);
        let rows: &mut [(_, &[usize], &[u8])] = match frame {
            Some(frame) => {
                present = if mask.is_some() { slots_present(&frame) } else { Vec::new() };
                (key, axes) = (frame.key().to_le_bytes(), [frame.slots(), frame.size()]);
                // A frame that was placed by offset has no mask, and is flat.
                let shape = if frame.mask().is_empty() { &axes[..1] } else { &axes };
                &mut [
                    (data, shape, frame.array()),
                    (mask, &[frame.slots()], &present),
                    (keys, &[], &key),
                ]
            }
            None if mask.is_none() && keys.is_none() => &mut [(data, &[record.len()], record)],
            None => &mut [],
        };
        let fits = rows.iter().all(|(file, shape, _)| file.iter().all(|(_, own)| own.takes(shape)));
        if rows.is_empty() || !fits {
            *left_out += 1;
            return Ok(());
        }
        *holes += frame.map_or(0, |frame| frame.missing());
        for (file, shape, row) in rows {
            if let Some((output, array)) = file {
                output.write(|file| array.append(file, shape, row))?;
            }
        }
        Ok(())
    }
}

/// A byte for each slot: 1 if it came.
fn slots_present(frame: &Frame<'_>) -> Vec<u8> {
    let (mut present, size) = (vec![1; frame.slots()], frame.size().max(1));
    frame.holes().for_each(|hole| present[hole.start / size..hole.end / size].fill(0));
    present
}

struct Output {
    file: BufWriter<File>,
    path: PathBuf,
}

impl Output {
    fn create(claim: Claim) -> Result<Self> {
        let path = claim.path().into();
        let file = claim.commit().map_err(output::error)?;
        Ok(Self { file: BufWriter::with_capacity(256 << 10, file), path })
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        (write(&mut self.file).cannot(format_args!("write to {}", self.path.display())))
            .map_err(|error| error.help("make room, or name another file"))
    }
}

fn sender(text: &str) -> Result<(Option<IpAddr>, Option<u16>)> {
    let both = text.parse().ok().map(|sender: SocketAddr| (Some(sender.ip()), Some(sender.port())));
    both.or_else(|| Some((Some(text.trim_matches(['[', ']']).parse().ok()?), None)))
        .or_else(|| Some((None, Some(text.strip_prefix(':')?.parse().ok()?))))
        .ok_or_else(|| Error::new("write 10.0.0.1, 10.0.0.1:6006, [fd00::1]:6006 or :6006"))
}

/// The offset, the bits and the bits to ignore. Digits are in the record's order, from the top.
fn pattern(text: &str) -> Result<(u32, u64, u64)> {
    let parse = || {
        let (offset, rest) = text.split_once(':')?;
        let (digits, ignore) =
            rest.split_once('/').map_or((rest, None), |(digits, mask)| (digits, Some(mask)));
        let [digits, ignore] =
            [Some(digits), ignore].map(|hex| hex.map(|hex| hex.trim_start_matches("0x")));
        let digits =
            digits.filter(|digits| matches!(digits.len(), 2..=16) && digits.len() % 2 == 0)?;
        let from_top = |hex: &str| u64::from_str_radix(&format!("{hex:0<16}"), 16).ok();
        let wild: String =
            digits.chars().map(|digit| if digit == '?' { 'f' } else { '0' }).collect();
        let ignore =
            ignore.map_or(Some(0), |hex| from_top(hex).filter(|_| hex.len() == digits.len()))?;
        let beyond = u64::MAX.unbounded_shr(4 * digits.len() as u32);
        Some((
            offset.parse().ok()?,
            from_top(&digits.replace('?', "0"))?,
            ignore | from_top(&wild)? | beyond,
        ))
    };
    parse().ok_or_else(|| {
        Error::new("write an offset and 1 to 8 bytes in hex, such as 3:1c, 0:ca?e or 4:80/7f")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_compares_only_the_digits_written() {
        assert_eq!(pattern("3:1c"), Ok((3, 0x1c << 56, u64::MAX >> 8)));
        assert_eq!(pattern("0:0xca?e"), Ok((0, 0xca0e << 48, 0x00f0_ffff_ffff_ffff)));
        assert_eq!(pattern("4:80/7f"), Ok((4, 1 << 63, u64::MAX >> 1)));
        assert_eq!(pattern("8:0123456789abcdef"), Ok((8, 0x0123_4567_89ab_cdef, 0)));
        for text in ["1c", "3:", "3:c", "3:zz", "-1:1c", "0:1c/f", "0:0123456789abcdef00", "0:é"] {
            assert!(pattern(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_sender_is_an_address_a_port_or_both() {
        let address = |text: &str| Some(text.parse().unwrap());
        assert_eq!(sender("10.0.0.1"), Ok((address("10.0.0.1"), None)));
        assert_eq!(sender("[::1]:7"), Ok((address("::1"), Some(7))));
        assert_eq!(sender("::1"), Ok((address("::1"), None)));
        assert_eq!(sender(":7"), Ok((None, Some(7))));
        assert!(sender("10.0.0").is_err());
    }
}
