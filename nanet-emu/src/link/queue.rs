//! The receiving side of a live link.

use std::os::fd::BorrowedFd;

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::Ledger;
use nanet_engine::engine::Engine;

/// One receive queue. A poll thread calls its methods, so they must not block or log.
pub trait Queue: Send {
    /// Gives the engine at most one batch. False if nothing was waiting.
    fn serve(&mut self, engine: &mut Engine) -> bool;

    /// The channels whose traffic the queue carries.
    fn channels(&self) -> ChannelSet;

    /// A descriptor that is readable when something is waiting.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Makes the next `serve` read the queue, even if it is one that is seldom read.
    fn alert(&mut self) {}

    /// Starts or stops letting traffic in, unless a diversion decides that. What is queued stays.
    fn admit(&mut self, _is_open: bool) {}

    /// Whether queued datagrams are in the ledger already, so that a stopping card must take all.
    fn is_counted_on_entry(&self) -> bool {
        false
    }

    /// Gives up what it holds of unfinished datagrams, once nothing more will come.
    fn finish(&mut self) {}

    /// How many diverted datagrams have come out of the queue whole, or were dropped on the way in.
    /// The kernel counts each fragment that it drops as one.
    fn redirects_seen(&self) -> u64 {
        0
    }

    /// Adds the counts that the engine cannot know, such as what the kernel dropped.
    fn report(&mut self, ledger: &mut Ledger);
}
