//! What a result was measured on.

use std::{fmt, fs};

use nanet_engine::counters;
use nanet_sys::ethtool::Ethtool;
use nanet_sys::netlink::Netlink;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Host {
    kernel: String,
    pub cpu: String,
    pub cores: usize,
    /// Whether this program was built without optimisation, which makes its figures worthless.
    debug_build: bool,
    pub driver: Option<String>,
    /// What the kernel granted the card.
    pub xdp_mode: Option<String>,
}

impl Host {
    pub fn here() -> Self {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpu: model.map_or("unknown CPU", |(_, name)| name).into(),
            cores: cpus.lines().filter(|line| line.starts_with("processor")).count(),
            debug_build: cfg!(debug_assertions),
            ..Self::default()
        }
    }

    /// This host, with the driver and mode of a card's channel.
    pub fn receiving_on(channel: &counters::Channel) -> Self {
        let interface = channel.spec.strip_prefix("xdp:").and_then(|rest| rest.split(':').next());
        let driver = interface
            .and_then(|name| Some(Ethtool::new(&Netlink::open().ok()?, name).driver().ok()?.0));
        Self { driver, xdp_mode: Some(channel.mode.clone()), ..Self::here() }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Linux {}, {}, {} cores", self.kernel, self.cpu, self.cores)?;
        for detail in self.driver.iter().chain(&self.xdp_mode) {
            write!(out, ", {detail}")?;
        }
        out.write_str(if self.debug_build { ". A DEBUG BUILD: use --release" } else { "" })
    }
}
