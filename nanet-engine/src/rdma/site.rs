//! A record that is written into a CLOP's next buffer piece by piece, before it is delivered.

use std::ops::RangeInclusive;

use clop_abi::layout::Geometry;
use clop_abi::ring::Reason;

use super::clop::Clop;
use super::tlb::Tlb;
use crate::counters::RecordLoss;
use crate::record::Meta;

/// The buffer of such a record. No other record may go to its CLOP meanwhile.
#[derive(Debug)]
pub(crate) struct Site {
    address: u64,
    /// The record's least length, and how far it has been written.
    least: usize,
    pub end: usize,
    has_fault: bool,
}

impl Site {
    /// The site for a record of one of these `lengths`, if that is sure to begin a free buffer.
    pub fn find(clop: &Clop, lengths: RangeInclusive<usize>) -> Option<Self> {
        let (region, least) = (&clop.memory.region, *lengths.start());
        let Geometry { buffers, size, .. } = *region.layout().geometry();
        let is_filling = clop.filling.records > 0;
        let sequence = clop.sequence() + u64::from(is_filling);
        let from_first = sequence % buffers as u64 * region.layout().stride() as u64;
        let address = clop.memory.pages.address() + from_first;
        let begins_buffer =
            *lengths.end() <= size && (!is_filling || clop.filling.bytes + least > size);
        (begins_buffer && !clop.has_backlog() && region.is_free_at(sequence)).then_some(Self {
            address,
            least,
            end: 0,
            has_fault: false,
        })
    }

    #[inline(always)]
    pub fn write(&mut self, clop: &mut Clop, tlb: &mut Tlb, at: usize, bytes: &[u8]) {
        let (address, placement) = (self.address + at as u64, clop.memory.placement(self.least));
        self.has_fault |= clop.memory.copy(tlb, address, bytes, placement).is_err();
        self.end = self.end.max(at + bytes.len());
    }

    pub fn read(&mut self, clop: &Clop, tlb: &mut Tlb, at: usize, bytes: &mut [u8]) {
        self.has_fault |= clop.memory.read(tlb, self.address + at as u64, bytes).is_err();
    }

    /// Delivers the record, all of which has been written.
    pub fn deliver(self, clop: &mut Clop, now: u64, meta: &Meta, length: usize) {
        clop.close(now, Reason::Full);
        let outcome = match self.has_fault {
            true => Err(RecordLoss::TranslationFault),
            false => clop.add(now, meta, length, |_, _| Ok(())),
        };
        outcome.unwrap_or_else(|loss| clop.count_lost(loss, 1));
    }
}
