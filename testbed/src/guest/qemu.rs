//! QEMU's command line.

use std::path::Path;
use std::process::Command;

use super::machine::{CPUS, MAC, Machine, TAP};

/// The kernel skips the self-tests and timer checks that are slow, or fail, under emulation.
/// In zero-copy, virtio_net sends a header from where its module would lie if that were mapped as the
/// kernel is. The last two options make that a place that holds zeros, in every boot.
const KERNEL_OPTIONS: &str = "console=ttyS0 loglevel=5 panic=-1 net.ifnames=0 mitigations=off \
    cryptomgr.notests no_timer_check tsc=reliable nowatchdog nokaslr memmap=32M$1G";
const NODE_MIB: u32 = 768;

/// The command that runs `machine` in the current folder, with the agent's port on stdin and stdout.
pub fn command(machine: &Machine, initramfs: &Path) -> Command {
    let root = machine.cache.join("qemu");
    let libraries =
        format!("{0}/usr/lib/x86_64-linux-gnu:{0}/lib/x86_64-linux-gnu", root.display());
    // So that no guest outlives a test that is killed.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(root.join("usr/bin/qemu-system-x86_64"));
    command.env("LD_LIBRARY_PATH", libraries);
    command.arg("-L").arg(root.join("usr/share/qemu"));
    command.arg("-L").arg(root.join("usr/share/seabios"));
    command.arg("-kernel").arg(machine.kernel_folder().join("vmlinuz"));
    command.arg("-initrd").arg(initramfs).args(["-append", KERNEL_OPTIONS]);

    let (device, queues) = (machine.nic.device(), machine.tap_queues());
    let (nodes, bus) = match machine.has_two_nodes {
        true => (two_nodes(), "far"),
        false => (String::new(), "pcie.0"),
    };
    let options = format!(
        "-nodefaults -no-reboot -display none -machine q35 -accel tcg -cpu Nehalem
         -smp {CPUS},sockets={CPUS} -m {memory} {nodes}
         -serial file:console -chardev stdio,id=agent,signal=off -serial chardev:agent
         -qmp unix:monitor,server=on,wait=off
         -netdev tap,id=wire,ifname={TAP},queues={queues},script=no,downscript=no,vhost=off
         -device pcie-root-port,id=root_port,chassis=1,bus={bus}
         -device {device},id=nic,bus=root_port,netdev=wire,mac={MAC},romfile=",
        memory = 2 * NODE_MIB,
    );
    command.args(options.split_whitespace());
    command
}

/// Two NUMA nodes of one CPU each, and a PCIe bus named `far` on node 1.
fn two_nodes() -> String {
    let node = |n| {
        format!(
            "-object memory-backend-ram,id=memory{n},size={NODE_MIB}M
             -numa node,nodeid={n},cpus={n},memdev=memory{n}"
        )
    };
    format!("{} {} -device pxb-pcie,id=far,bus=pcie.0,bus_nr=128,numa_node=1", node(0), node(1))
}
