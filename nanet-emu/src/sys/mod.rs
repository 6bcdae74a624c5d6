//! The machine that the card runs on: its interfaces, CPUs and privileges.

pub mod cpu;
pub mod ethtool;
pub mod listener;
pub(crate) mod memory;
pub mod netlink;
pub mod numa;
pub mod output;
pub mod privilege;
pub mod shortage;
pub mod syscall;
pub mod thread;

/// The most that the card takes for any one purpose: half of the machine's memory.
pub(crate) fn memory_to_take() -> usize {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize / 2
}
