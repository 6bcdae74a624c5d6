//! Capture files. No public API.
//!
//! [`Capture`] reads the UDP datagrams of pcap and pcapng files, plain, compressed or rotated, and
//! [`Split`] shares one among channels. [`CaptureWriter`] writes pcapng, and [`Recorder`] does so
//! for a running card.
#![allow(missing_docs)]

mod block;
mod capture;
mod clock;
mod copies;
mod excerpt;
mod file;
mod filter;
mod layers;
mod order;
mod recorder;
mod rotator;
mod sequence;
mod set;
mod split;
mod writer;

pub use self::capture::Capture;
pub use self::excerpt::{Excerpt, Moment, Pauses};
pub use self::filter::{LeftOut, Selection};
pub use self::order::Turn;
pub use self::recorder::{Recorder, Recording, Standby, epoch};
pub use self::rotator::Rotation;
pub use self::set::Set;
pub use self::split::{Split, Step};
pub use self::writer::{CaptureWriter, with_ip_version_of};
