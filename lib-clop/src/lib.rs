//! Receive detector data from a `nanet-emu` card.
//!
//! A CLOP is a circular list of buffers that the card fills with records. The application opens
//! the [`Device`], registers a CLOP described by a [`ClopConfig`], and takes each [`Buffer`] from
//! the [`Ring`] when it is full or its timeout has passed.
//!
//! ```no_run
//! # fn trigger(_: &[u8]) {}
//! use clop::{ClopConfig, Device};
//! use std::time::Duration;
//!
//! let device = Device::open_default()?;
//! let config = ClopConfig::default().timeout(Duration::from_micros(350));
//! let mut ring = device.register(config)?;
//! while let Some(buffer) = ring.wait()? {
//!     trigger(buffer.data());
//! } // dropping a buffer releases it
//! # Ok::<(), clop::Error>(())
//! ```
//!
//! [`Device::register_gpu`] puts the buffers in CUDA device memory instead, and [`Workers`] shares
//! them among threads. [`LookBack`] keeps the hits around a trigger.
//!
//! Times are nanoseconds: `CLOCK_MONOTONIC` when the card is live (see [`now`]), and the capture's
//! own time under replay.

mod array;
#[doc(hidden)]
pub mod binding;
mod buffer;
mod config;
mod connection;
mod copy_thread;
#[doc(hidden)]
pub mod cuda;
mod device;
mod error;
mod event;
mod feed;
mod frame;
mod gpu;
#[doc(hidden)]
pub mod journal;
mod look_back;
mod mapped_ring;
mod merged;
mod own_memory;
mod ring;
mod slice;
mod stamp;
mod sync;
mod totals;
mod transmit;
mod workers;

pub use array::{Array, Element};
pub use buffer::{AnyBuffer, Buffer};
pub use clop_abi::format::{Dtype, Format, Kind};
pub use config::ClopConfig;
pub use device::Device;
pub use error::Error;
pub use event::{Detail, Event, Reason, Row};
pub use frame::Frame;
pub use gpu::{Gpu, GpuBuffer};
pub use look_back::{Answer, Coverage, LookBack};
pub use mapped_ring::MappedRing;
pub use merged::{Fragment, Merged, Source};
pub use ring::{Poll, Ring, wait_any};
pub use slice::{Hit, HitSource, Slice};
pub use totals::{Meter, Totals};
pub use transmit::{Receipt, TransmitConfig, TransmitTotals, Transmitter};
pub use workers::Workers;

/// The clock of a live card: `CLOCK_MONOTONIC`, in nanoseconds.
#[inline]
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
