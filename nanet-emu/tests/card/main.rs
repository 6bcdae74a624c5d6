//! The real command, in processes of its own. Traffic stays on loopback, or on a private wire.
#![allow(clippy::unwrap_used)]

mod bad_host;
mod bad_input;
mod bad_wire;
mod captures;
mod clients;
mod harness;
mod life_cycle;
mod manual;
mod mischief;
mod packets;
mod program;
mod recording;
mod repeatable;
mod replay;
mod stages;
mod transmit;
mod waiting;
mod watching;
mod xdp;
