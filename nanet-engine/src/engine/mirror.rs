//! A second copy of every datagram, as it came in.

use super::{Damaged, Engine};
use crate::counters::Ledger;
use crate::record::{Meta, Pieces, Record};

/// Takes a copy of each datagram, before any impairment. The card's recorder is one.
pub trait Mirror: Send {
    /// Copies a datagram, or counts it as lost. It must not block.
    fn offer(&mut self, meta: &Meta, payload: Pieces<'_>);

    /// [`Self::offer`] for each of `records`, in one dynamic call.
    fn offer_all(&mut self, records: &[Record<'_>]) {
        records.iter().for_each(|record| self.offer(&record.meta, record.data.into()));
    }

    /// Notes that the next datagram to be offered has a bad checksum.
    fn expect_damaged(&mut self);

    /// Whether the next datagram might find no room.
    fn is_full(&self) -> bool;

    fn report(&self, ledger: &mut Ledger);
}

impl Engine {
    /// Copies every channel's datagrams to `mirror`.
    pub fn mirror_to(&mut self, mirror: Box<dyn Mirror>) {
        self.mirror = Some(mirror);
        let unchecked = self.inputs.iter_mut().filter(|own| own.damaged == Damaged::Unchecked);
        unchecked.for_each(|input| input.damaged = Damaged::Marked);
    }

    /// Whether a replay should wait for the mirror to catch up.
    #[inline]
    pub fn is_mirror_full(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.is_full())
    }
}
