//! The xdp link: the steering program on an interface, and an AF_XDP socket on each of its queues.

// Starting, from the whole link down to one queue.
mod bind;
mod open;
mod parts;
mod setup;

// What is decided before that.
mod claims;
pub(crate) mod memory;
pub(crate) mod mode;
pub(crate) mod nic;

// Receiving.
mod attachment;
mod destinations;
mod fragments;
mod nic_drops;
mod overruns;
mod queue;

// Sending.
mod egress;
mod neighbours;
mod resolver;

// Health.
mod monitor;

pub(super) use self::open::XdpLink;
