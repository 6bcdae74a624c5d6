//! What a link hands to the card when it starts.

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::Ledger;
use nanet_sys::privilege::{self, FileUser};

use super::egress::Egress;
use super::health::LinkMonitor;
use super::queue::Queue;
use crate::error::Result;

#[derive(Default)]
pub struct Parts {
    /// First, so that on a drop the XDP program is detached before its sockets close.
    pub diversions: Vec<Box<dyn Diversion>>,
    pub queues: Vec<Box<dyn Queue>>,
    pub egresses: Vec<(ChannelSet, Box<dyn Egress>)>,
    pub monitors: Vec<(ChannelSet, Box<dyn LinkMonitor>)>,
    pub workers: Vec<Worker>,
}

impl Parts {
    /// Takes out the queues and egresses of the poll thread that has `channels`.
    pub fn take(&mut self, channels: ChannelSet) -> Self {
        let queues = self.queues.extract_if(.., |queue| queue.channels().is_within(channels));
        let egresses = self.egresses.extract_if(.., |(own, _)| own.is_within(channels));
        Self { queues: queues.collect(), egresses: egresses.collect(), ..Self::default() }
    }
}

/// What takes traffic away from the kernel's stack and into the queues, as the XDP program does.
/// Its methods may block, and no poll thread calls them. Dropping it ends the diversion.
pub trait Diversion: Send + Sync {
    /// Called just before the card's sockets are shut.
    fn prepare_to_stop(&self);

    /// Leaves the traffic to the kernel again. When it returns, nothing more enters the queues.
    fn stop(&self);

    /// Lets go of the interface of `channels`, whose link has failed.
    fn detach(&self, channels: ChannelSet);

    /// Counts as lost what was diverted to a failed link beyond the `seen` that its queues know of.
    fn settle(&self, channels: ChannelSet, seen: u64);

    /// Adds its counts. The poll threads report first, so that under traffic no more is dropped
    /// than was received.
    fn report(&self, ledger: &mut Ledger);
}

/// A thread that a link needs. It has no capabilities, and must end by itself when the link is dropped.
pub struct Worker {
    name: &'static str,
    user: FileUser,
    work: Box<dyn FnOnce() + Send>,
}

impl Worker {
    pub fn new(name: &'static str, work: impl FnOnce() + Send + 'static) -> Self {
        Self { name, user: FileUser::default(), work: Box::new(work) }
    }

    pub fn with_user(self, user: FileUser) -> Self {
        Self { user, ..self }
    }

    pub fn spawn(self) -> Result<()> {
        privilege::spawn_thread(self.name, self.user, self.work).map(drop)
    }
}
