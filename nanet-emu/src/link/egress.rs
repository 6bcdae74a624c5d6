//! The sending side of a link.

use std::net::SocketAddr;

use nanet_engine::counters::{SendLoss, State};

use crate::error::Result;

/// Sends for some channels. A poll thread calls its methods, so they must not block or log.
pub trait Egress: Send {
    /// Called once the card has started, for what a refused start must not do.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once the card has stopped. It fails if a file has not taken all that was sent.
    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, now: u64, channel: u16, to: SocketAddr, data: &[u8]) -> Result<(), Unsent>;

    /// Pushes out what `send` has gathered.
    fn flush(&mut self) -> Flushed {
        Flushed::default()
    }

    /// Called when something about the link has changed. A flush follows.
    fn apply_link_state(&mut self, _now: u64, _state: State) {}

    /// How many datagrams that `send` has taken wait for the link to come back.
    fn stuck(&self) -> u64 {
        0
    }
}

/// Why a datagram did not go out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsent {
    /// The link cannot take it yet: offer it again soon.
    Later,
    Lost(SendLoss),
}

impl From<SendLoss> for Unsent {
    fn from(loss: SendLoss) -> Self {
        Self::Lost(loss)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flushed {
    /// Datagrams that `send` had taken, and that the link then dropped.
    pub lost: u64,
    /// Whether the egress must be flushed again soon.
    pub is_unfinished: bool,
}
