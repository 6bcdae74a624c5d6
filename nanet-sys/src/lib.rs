//! The Linux host, as the card and its tools use it: interfaces, sockets, CPUs, memory, privileges
//! and output files. No public API.
#![allow(missing_docs)]

pub mod cpu;
pub mod datagrams;
pub mod error;
pub mod ethtool;
pub mod listener;
pub mod memory;
pub mod namespace;
pub mod netlink;
pub mod numa;
pub mod output;
pub mod poll_set;
pub mod privilege;
pub mod shortage;
pub mod signal;
pub mod socket;
pub mod syscall;
pub mod thread;
