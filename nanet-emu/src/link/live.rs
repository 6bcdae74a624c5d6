//! Opens and starts the live links of every kind.

use std::sync::atomic::AtomicBool;

use nanet_engine::counters::Channel;

use super::parts::Parts;
use super::udp;
#[cfg(feature = "xdp")]
use super::xdp::XdpLink;
use crate::config::{Config, ThreadPlan};
use crate::error::Result;

/// The live links, with every port bound. No interface has been disturbed, and no traffic is taken.
pub struct LiveLinks {
    xdp: XdpLink,
    /// Those of the links that have nothing left to do at the start.
    parts: Parts,
}

impl LiveLinks {
    /// Opens the links, and notes in `entries` what the kernel granted to their sockets.
    pub fn open(config: &Config, plans: &[ThreadPlan], entries: &mut [Channel]) -> Result<Self> {
        Ok(Self { xdp: XdpLink::open(config, plans, entries)?, parts: udp::open(config, entries)? })
    }

    /// Starts each link, and lets traffic in. Notes in `entries` the modes that were granted.
    pub fn start(
        self,
        config: &Config,
        entries: &mut [Channel],
        stop: &AtomicBool,
    ) -> Result<Parts> {
        let Self { xdp, mut parts } = self;
        xdp.start(config, entries, stop, &mut parts)?;
        // Sockets open last. Otherwise an xdp channel's first datagrams would come by its side
        // socket, and later ones would overtake them.
        parts.queues.iter_mut().for_each(|queue| queue.admit(true));
        Ok(parts)
    }
}

#[cfg(not(feature = "xdp"))]
struct XdpLink;

#[cfg(not(feature = "xdp"))]
impl XdpLink {
    fn open(config: &Config, _: &[ThreadPlan], _: &mut [Channel]) -> Result<Self> {
        config.interfaces().is_empty().then_some(Self).ok_or_else(|| {
            crate::error::Error::new("this card was built without xdp channels")
                .help("use a udp channel, or build it with the feature `xdp`")
        })
    }

    fn start(self, _: &Config, _: &mut [Channel], _: &AtomicBool, _: &mut Parts) -> Result<()> {
        Ok(())
    }
}
