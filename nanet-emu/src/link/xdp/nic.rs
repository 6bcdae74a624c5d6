//! What can be learnt about an interface without touching it.

use std::fs;

use nanet_engine::units;
use nanet_sys::ethtool::Ethtool;
use nanet_sys::netlink::{Interface, Netlink, XdpSupport, no_such_interface};
use nanet_sys::numa;

use crate::error::{Context, Result};

/// An interface and its driver, before the card attaches to it.
#[derive(Clone, Debug, Default)]
pub struct Nic {
    pub interface: Interface,
    /// Where the kernel delivers what the XDP program passes on: the interface itself, or the
    /// bridge or bond that it is part of.
    pub upper: Interface,
    pub driver: String,
    /// `None` before Linux 6.3, which cannot tell without an attempt.
    pub support: Option<XdpSupport>,
    /// The receive queues in use.
    pub queues: u32,
    /// The receive queues that a native program adds, for as long as it is attached.
    pub added_queues: u32,
    /// The most that `ethtool -L` allows, which may be fewer than the interface has room for.
    pub max_combined: u32,
    /// The frames in the NIC's own ring of each queue, or zero if the driver does not tell.
    pub ring: u32,
    pub has_lro: bool,
    pub numa_node: Option<u32>,
    /// Whether it is a virtio NIC that bypasses the kernel's DMA layer, which zero-copy needs.
    pub bypasses_dma: bool,
}

impl Nic {
    pub fn read(netlink: &mut Netlink, name: &str) -> Result<Self> {
        let interface = netlink.interface(name).map_err(|_| no_such_interface(name))?;
        let mut upper = interface.clone();
        while let Some(master) = upper.master {
            upper = netlink.interface_at(master).cannot(format!("find what {name} is part of"))?;
        }
        let ethtool = Ethtool::new(netlink, name);
        let (driver, bus_address) =
            ethtool.driver().unwrap_or_else(|_| ("its driver".into(), "".into()));
        let queues = receive_queues(netlink, &interface);
        let is_virtio = driver == "virtio_net";
        // virtio_net adds a queue pair for each CPU, if the device has that many to spare.
        let added_queues = (is_virtio.then(possible_cpus).flatten())
            .filter(|cpus| queues + cpus <= interface.max_queues);
        Ok(Self {
            support: XdpSupport::of(interface.index).ok(),
            added_queues: added_queues.unwrap_or(0),
            max_combined: ethtool.channels().map_or(interface.max_queues, |own| own.max_combined),
            ring: ethtool.receive_ring().unwrap_or(0),
            has_lro: ethtool.has_lro().unwrap_or(false),
            numa_node: numa::node_of_device(&bus_address),
            bypasses_dma: is_virtio && has_platform_access(&bus_address) == Some(false),
            interface,
            upper,
            driver,
            queues,
        })
    }

    pub fn name(&self) -> &str {
        &self.interface.name
    }
}

/// How many receive queues an interface has in use.
pub fn receive_queues(netlink: &Netlink, interface: &Interface) -> u32 {
    let channels = Ethtool::new(netlink, &interface.name).channels();
    channels.map_or(interface.max_queues, |channels| channels.rx + channels.combined).max(1)
}

fn possible_cpus() -> Option<u32> {
    let list = fs::read_to_string("/sys/devices/system/cpu/possible").ok()?;
    Some(units::cpu_list(list.trim()).ok()?.len() as u32)
}

/// Whether a virtio device has the feature `VIRTIO_F_ACCESS_PLATFORM`.
fn has_platform_access(bus_address: &str) -> Option<bool> {
    const BIT: usize = 33;
    let mut entries = fs::read_dir(format!("/sys/bus/pci/devices/{bus_address}")).ok()?.flatten();
    let device =
        entries.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"virtio"))?;
    Some(*fs::read(device.path().join("features")).ok()?.get(BIT)? == b'1')
}
