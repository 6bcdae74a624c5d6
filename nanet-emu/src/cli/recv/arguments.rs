//! The options of `recv`.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clop::ClopConfig;
use nanet_engine::units;
use nanet_sys::output::{self, Claim};

use crate::cli::{DeviceArgument, OverwriteArgument};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) device: DeviceArgument,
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
    /// Take copies of the datagrams as they enter the stages. With --out FILE.pcapng, record them
    #[arg(long)]
    pub(super) raw: bool,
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
    pub(super) out: Option<PathBuf>,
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
    pub(super) old_files: OverwriteArgument,
    /// Exit after this much silence following data
    #[arg(long, value_name = "D", value_parser = units::duration)]
    pub(super) idle_exit: Option<Duration>,
    /// Check every byte as sent by `gen`, and fail unless all came whole and in order
    #[arg(long)]
    pub(super) verify: bool,
}

impl Arguments {
    /// `--out`, if it names a capture, compressed or not.
    pub(super) fn capture(&self) -> Option<&Path> {
        let is_capture =
            |path: &Path| path.extension().is_some_and(|own| own == "pcapng" || own == "pcap");
        self.out.as_deref().filter(|&path| is_capture(path) || is_capture(&path.with_extension("")))
    }

    /// Those of `--out`, `--mask`, `--keys`, `--events` and `--records`.
    pub(super) fn claim_files(&self) -> Result<[Option<Claim>; 5]> {
        let policy = self.old_files.policy();
        let claim = |path: &Option<PathBuf>| {
            path.as_ref().map(|own| output::claim(own, policy)).transpose()
        };
        let Self { out, mask, keys, events, records, .. } = self;
        let out = if self.capture().is_some() { &None } else { out };
        Ok([claim(out)?, claim(mask)?, claim(keys)?, claim(events)?, claim(records)?])
    }

    pub(super) fn clop(&self) -> ClopConfig {
        let config = ClopConfig::default().timeout(self.timeout).tap(self.tap).raw(self.raw);
        let config = self.buffers.into_iter().fold(config, ClopConfig::buffers);
        let config = self.size.into_iter().fold(config, ClopConfig::size);
        let config = config.details(self.records.is_some() || self.capture().is_some());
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
