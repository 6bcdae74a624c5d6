//! The machine that the card runs on: its interfaces, CPUs, privileges and namespaces.

pub mod cpu;
pub mod netlink;
pub mod netns;
pub mod privilege;
pub mod syscall;
pub mod thread;
pub mod upstream;
