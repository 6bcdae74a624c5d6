//! The wire formats of CERN's NA62 experiment, and a seeded simulator of its RICH detector.
//!
//! Each format has a borrowed view, whose checked constructor makes every accessor safe, and a
//! writer. Nothing here does I/O.
//!
//! ```
//! use na62::sim::{Beam, Format, Readout};
//!
//! let beam = Beam::new(7).rate(50_000.0);
//! for packet in Readout::new(Format::Mgp).packets(beam.events().take(100)) {
//!     assert_eq!(na62::mgp::Packet::parse(&packet.bytes)?.board(), packet.board);
//! }
//! // The same seed gives the same events again: these are what a card should make of the packets.
//! let truth: Vec<Vec<u8>> = beam.events().take(100).map(|event| event.m2egp()).collect();
//! # Ok::<(), na62::Error>(())
//! ```

pub mod m2egp;
pub mod mep;
pub mod mgp;
pub mod mtp;
pub mod sim;

/// One tick of the experiment's clock, in nanoseconds.
pub const TICK_NS: f64 = 24.951_059_536;
/// The RICH's source id.
pub const RICH: u8 = 0x1C;
/// The RICH's readout boards.
pub const BOARDS: usize = 4;
/// A hit's id is this many times its board, plus its channel.
pub const CHANNELS_PER_BOARD: u16 = 512;

/// A moment on the experiment's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// In ticks.
    pub coarse: u32,
    /// In 256ths of a tick.
    pub fine: u8,
}

/// Why bytes are not of a format, or why a value cannot be written in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end inside something.
    #[error("the data is cut off: it ends inside a header or what that announces")]
    Truncated,
    /// The named field is out of range, or disagrees with the rest.
    #[error("the {0} is out of range, or disagrees with the rest of the data")]
    Invalid(&'static str),
    /// The packet has no room for this.
    #[error("the packet is full: send it and start another")]
    Full,
}

fn ensure(holds: bool, field: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(field)) }
}

#[inline]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(bytes[at..at + 2].as_chunks().0[0])
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].as_chunks().0[0])
}

fn set_u16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_le_bytes());
}
