//! The real command, in processes of its own. Traffic stays on loopback, or on a private wire.
#![allow(clippy::unwrap_used)]

mod bad_clients;
mod bad_host;
mod bad_input;
mod bad_wire;
mod capabilities;
mod captures;
mod clients;
mod forked;
mod harness;
mod life_cycle;
mod limits;
mod manual;
mod mischief;
mod misdeeds;
mod packets;
mod program;
mod raw;
mod recording;
mod repeatable;
mod replay;
mod shortage;
mod soak;
mod stages;
mod transmit;
mod versions;
mod waiting;
mod watching;
mod witness;
mod xdp;
