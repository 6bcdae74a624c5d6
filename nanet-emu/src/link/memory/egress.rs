//! Keeps what applications transmit, until the test takes it.
//!
//! Unlike the other links, this one allocates and locks on the poll thread: no real clock runs meanwhile.

use std::mem;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use clop::binding::lock;
use nanet_engine::counters::SendLoss;

use super::datagram::Datagram;
use crate::link::egress::{Egress, Unsent};

/// The most that waits for the test, so that an application which sends in a loop cannot use up
/// the machine's memory.
const MAX_KEPT_BYTES: usize = 256 << 20;

/// What has been sent, and the bytes that it takes. The poll thread and the test each have a clone.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<(Vec<Datagram>, usize)>>);

impl Outbox {
    /// Takes what has been sent so far.
    pub fn take(&self) -> Vec<Datagram> {
        mem::take(&mut *lock(&self.0)).0
    }
}

impl Egress for Outbox {
    fn send(&mut self, now: u64, channel: u16, to: SocketAddr, data: &[u8]) -> Result<(), Unsent> {
        let (sent, kept_bytes) = &mut *lock(&self.0);
        let bytes = size_of::<Datagram>() + data.len();
        if *kept_bytes + bytes > MAX_KEPT_BYTES {
            return Err(SendLoss::LinkDropped.into());
        }
        *kept_bytes += bytes;
        sent.push(
            Datagram::new(data).at(now).channel(channel).sender(Datagram::CARD).destination(to),
        );
        Ok(())
    }
}
