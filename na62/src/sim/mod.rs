//! A seeded RICH: a [`Beam`] makes true events, and a [`Readout`] makes four boards' packets of them.

mod beam;
mod lattice;
mod readout;

pub use beam::{Beam, Event, Ring};
pub use lattice::tube_position;
pub use readout::{Format, Packet, Readout};
