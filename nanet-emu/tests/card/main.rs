//! The real command, in processes of its own. Traffic stays on loopback, or on a private wire.
#![allow(clippy::unwrap_used)]

mod alerts;
mod bad_clients;
mod bad_host;
mod bad_input;
mod bad_wire;
mod bundles;
mod capabilities;
mod capture_files;
mod captures;
mod clients;
mod defaults;
mod destinations;
mod details;
mod faulty_clients;
mod forked;
mod gaps;
mod good_client;
mod harness;
mod heap;
mod life_cycle;
mod limits;
mod logging;
mod manual;
mod monitoring;
mod multicast;
mod neighbours;
mod network;
mod outputs;
mod own_memory;
mod packets;
mod pcapng;
mod program;
mod queues;
mod raw;
mod recording;
mod repeatable;
mod replay;
mod rotation;
mod shortage;
mod soak;
mod socket_buffer;
mod stages;
mod start;
mod threads;
mod times;
mod transmit;
mod usage;
mod versions;
mod waiting;
mod workers;
mod wrappers;
mod xdp;

#[path = "../engine/compile.rs"]
mod compile;
