//! NUMA nodes: where a device is, and which CPUs are near it.

use std::fs;

use nanet_engine::units;

/// The node of a PCI device, on a machine that has several.
pub fn node_of_device(bus_address: &str) -> Option<u32> {
    // It is -1 on other machines.
    fs::read_to_string(format!("/sys/bus/pci/devices/{bus_address}/numa_node"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

pub fn cpus_of(node: u32) -> Vec<usize> {
    let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"));
    list.ok().and_then(|list| units::cpu_list(list.trim()).ok()).unwrap_or_default()
}
