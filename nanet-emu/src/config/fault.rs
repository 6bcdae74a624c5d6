//! Which faults apply to which channel.

use nanet_engine::impair::Fault;

use super::Config;
use crate::error::{Error, Result};

impl Config {
    /// A channel's own faults, or else those for all.
    pub fn fault(&self, channel: u16) -> Option<Fault> {
        let find = |wanted| self.faults.iter().find(|fault| fault.channel == wanted);
        find(Some(channel)).or_else(|| find(None)).copied()
    }

    pub(super) fn check_faults(&self) -> Result<()> {
        for (position, &Fault { channel, .. }) in self.faults.iter().enumerate() {
            channel.map_or(Ok(()), |channel| self.check_exists(channel, "a fault"))?;
            if self.faults[..position].iter().any(|earlier| earlier.channel == channel) {
                let whose = channel.map_or("all channels".into(), |n| format!("channel {n}"));
                return Err(Error::new(format!("faults for {whose} are given twice"))
                    .help("join them with a comma, as in drop=0.01,delay=1ms"));
            }
        }
        Ok(())
    }
}
