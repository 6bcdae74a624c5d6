//! The held records, during one batch.
//!
//! A record of the batch stays where the link put it, and goes into the [`Ring`] only if it is
//! still held at the batch's end. So one that need not wait is copied once, as `pass` does it.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::ring::{Id, Place, Ring, Slot, Slots};
use crate::record::{BATCH, Meta, Record};

/// A record of the batch.
struct Loan {
    /// Its index in the batch, and the part of its bytes that is held.
    record: u32,
    bytes: Range<u32>,
    is_freed: bool,
    place: Place,
}

impl Loan {
    #[inline(always)]
    fn data<'a>(&self, batch: &[Record<'a>]) -> &'a [u8] {
        &batch[self.record as usize].data[self.bytes.start as usize..self.bytes.end as usize]
    }

    #[inline(always)]
    fn slot(&self, start: usize, meta: &Meta, since: u64) -> Slot {
        let Self { place, is_freed, .. } = *self;
        Slot { start, length: self.bytes.len() as u32, since, meta: *meta, place, is_freed }
    }
}

/// The records of a batch that were put into its store, in order.
#[derive(Default)]
pub struct Loans(ArrayVec<Loan, BATCH>);

impl Loans {
    /// Copies those that are still held into the ring.
    #[inline]
    pub fn keep(&mut self, batch: &[Record<'_>], now: u64, ring: &mut Ring) {
        for loan in self.take_needed(&mut ring.slots) {
            let data = loan.data(batch);
            let start = match loan.is_freed {
                true => ring.slots.start_for(data.len()),
                false => ring.write(data.into()).map(|place| place.start),
            };
            let start = start.expect("room is made before a batch is taken");
            ring.slots.push(loan.slot(start, &batch[loan.record as usize].meta, now));
        }
    }

    /// [`Self::keep`], for a batch of one record that lies at `start` in the ring already.
    pub fn keep_in_place(&mut self, start: usize, meta: &Meta, now: u64, slots: &mut Slots) {
        for loan in self.take_needed(slots) {
            slots.push(loan.slot(start + loan.bytes.start as usize, meta, now));
        }
    }

    /// Empties the list. Returns the loans that need slots: all from the oldest held record on.
    #[inline(always)]
    fn take_needed(&mut self, slots: &mut Slots) -> impl Iterator<Item = Loan> + use<'_> {
        let freed = self.0.iter().take_while(|loan| loan.is_freed && slots.held() == 0).count();
        slots.skip(freed);
        slots.rewind();
        self.0.drain(..).skip(freed)
    }
}

/// No byte of the ring changes while this lives, so what it lends stays valid after it is freed.
pub struct Store<'a> {
    slots: &'a mut Slots,
    bytes: &'a [u8],
    loans: &'a mut Loans,
    first_loan: Id,
    pub(super) batch: &'a [Record<'a>],
    now: u64,
    /// The record of the batch that is being taken.
    pub(super) current: u32,
}

impl<'a> Store<'a> {
    /// The ring must have room for the batch, and [`Loans::keep`] must follow.
    #[inline]
    pub fn open(
        slots: &'a mut Slots,
        bytes: &'a [u8],
        loans: &'a mut Loans,
        batch: &'a [Record<'a>],
        now: u64,
    ) -> Self {
        Self { first_loan: slots.next_id(), slots, bytes, loans, batch, now, current: 0 }
    }

    /// The records of earlier batches.
    #[inline]
    pub(super) fn slots(&self) -> &Slots {
        self.slots
    }

    /// Holds these bytes of the record that is being taken.
    #[inline(always)]
    pub fn put(&mut self, bytes: Range<usize>) -> Id {
        let (Loans(loans), bytes) = (&mut *self.loans, bytes.start as u32..bytes.end as u32);
        let id = Id(self.first_loan.0 + loans.len() as u64);
        loans.push(Loan { record: self.current, bytes, is_freed: false, place: Place::default() });
        id
    }

    #[inline(always)]
    pub fn data(&self, id: Id) -> &'a [u8] {
        if let Some(loan) = self.loan(id) {
            return loan.data(self.batch);
        }
        let slot = self.slots.get(id);
        &self.bytes[slot.start..][..slot.length as usize]
    }

    #[inline(always)]
    pub fn meta(&self, id: Id) -> &Meta {
        match self.loan(id) {
            Some(loan) => &self.batch[loan.record as usize].meta,
            None => &self.slots.get(id).meta,
        }
    }

    /// The time at which the record was stored.
    #[inline(always)]
    pub fn since(&self, id: Id) -> u64 {
        if id >= self.first_loan { self.now } else { self.slots.get(id).since }
    }

    #[inline]
    pub fn place(&self, id: Id) -> Place {
        self.loan(id).map_or_else(|| self.slots.get(id).place, |loan| loan.place)
    }

    #[inline(always)]
    pub fn set_place(&mut self, id: Id, place: Place) {
        match self.loan_mut(id) {
            Some(loan) => loan.place = place,
            None => self.slots.get_mut(id).place = place,
        }
    }

    #[inline(always)]
    pub fn free(&mut self, id: Id) {
        match self.loan_mut(id) {
            Some(loan) => loan.is_freed = true,
            None => self.slots.free(id),
        }
    }

    #[inline(always)]
    fn loan(&self, id: Id) -> Option<&Loan> {
        self.loans.0.get(id.0.wrapping_sub(self.first_loan.0) as usize)
    }

    #[inline(always)]
    fn loan_mut(&mut self, id: Id) -> Option<&mut Loan> {
        self.loans.0.get_mut(id.0.wrapping_sub(self.first_loan.0) as usize)
    }
}
