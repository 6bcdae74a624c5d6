//! Copies records into a CLOP's filling buffer, and writes their rows in its side table.

use std::{iter, mem};

use clop_abi::layout::{Detail, Geometry, PAGE, Row};
use clop_abi::ring::Reason;
use clop_abi::window::Placement;

use super::clop::{Clop, Filling};
use super::copy::Memory;
use super::tlb::{Fault, Tlb};
use crate::counters::RecordLoss;
use crate::protocol::HeaderSum;
use crate::record::{Meta, Pieces, Routable};

/// What to do with a record when its CLOP has no free buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Live: count it as lost, so that a slow application costs only itself.
    Drop,
    /// Replay: keep it, and stop the clock.
    Wait,
}

static PADDING: [u8; PAGE] = [0; PAGE];

impl Clop {
    /// [`Self::deliver`] for each of `records`, through the faster [`Self::append`] where possible.
    #[inline(always)]
    pub(crate) fn deliver_all(
        &mut self,
        tlb: &mut Tlb,
        now: u64,
        mut records: &[impl Routable],
        earlier_bytes: usize,
        shortage: Shortage,
    ) {
        let length = records.first().map_or(0, |record| record.data().length());
        let batch_bytes = earlier_bytes + records.len() * length;
        let placement = self.memory.placement(batch_bytes);
        loop {
            records = &records[self.append(tlb, records, placement, None)..];
            let Some(record) = records.split_off_first() else { return };
            self.deliver(tlb, now, record.meta(), record.data(), batch_bytes, shortage);
        }
    }

    /// Whether a batch of this size goes past the cache, so that [`Self::append`] can check it.
    pub(crate) fn streams(&self, batch_bytes: usize) -> bool {
        self.memory.placement(batch_bytes) == Placement::Streamed
    }

    /// The fast path: appends records under one translation, and returns how many. It stops at the
    /// first that is in pieces, needs padding, opens or closes a buffer, or meets a page break, and
    /// at a stray or a restart, which [`Self::place`] counts.
    /// With the records' `sums`, it also stops at the first whose checksum it cannot confirm.
    #[inline(always)]
    pub(crate) fn append(
        &mut self,
        tlb: &mut Tlb,
        records: &[impl Routable],
        placement: Placement,
        sums: Option<&[HeaderSum]>,
    ) -> usize {
        let Geometry { size, max_records, align, .. } = *self.memory.region.layout().geometry();
        let Filling { address, mut bytes, records: rows, .. } = self.filling;
        if rows == 0 || records.first().is_none_or(|first| first.data().whole().is_none()) {
            return 0;
        }
        let Ok(extent) = tlb.translate(&self.memory.pages, address + bytes as u64) else {
            return 0;
        };
        // Leaves out the last aligned offset and the last row: using either closes the buffer.
        let room = extent.length.min(((size - 1) & !(align - 1)) - bytes);
        let (data, rows) = (extent.offset..extent.offset + room, rows..max_records - 1);
        let mut window = self.memory.region.window(data, rows, placement);

        let mut count = 0;
        for record in records {
            let (Some(data), meta) = (record.data().whole(), record.meta()) else { break };
            let row = || row(bytes, data.len(), meta);
            let is_pushed = bytes & (align - 1) == 0
                && !(meta.starts_run | meta.is_stray)
                && match sums {
                    None => window.push(data, row),
                    Some(sums) => {
                        window.push_if(data, row, |sum, rest| sums[count].holds_after(sum, rest))
                    }
                };
            if !is_pushed {
                break;
            }
            (bytes, count) = (bytes + data.len(), count + 1);
        }
        if let Some(last) = records[..count].last() {
            self.filling.last_arrival = last.meta().arrival;
        }
        let details = records[..count].iter().map(|record| detail(record.meta()));
        self.memory.region.write_details(self.filling.records, details);
        self.filling.bytes = bytes;
        self.filling.records += count;
        count
    }

    /// Places a record, counts it as lost, or keeps it for [`Self::resume`].
    /// `batch_bytes` is roughly the size of its batch, in bytes.
    #[inline(never)]
    pub(crate) fn deliver(
        &mut self,
        tlb: &mut Tlb,
        now: u64,
        meta: &Meta,
        data: Pieces<'_>,
        batch_bytes: usize,
        shortage: Shortage,
    ) {
        if self.has_backlog() {
            return self.backlog.push(meta, data);
        }
        match self.place(tlb, now, meta, data, batch_bytes) {
            Ok(()) => {}
            Err(RecordLoss::NoBuffer) if shortage == Shortage::Wait => {
                self.backlog.push(meta, data)
            }
            Err(loss) => self.count_lost(loss, 1),
        }
    }

    /// Places as much of the backlog as there are buffers for.
    pub(crate) fn resume(&mut self, tlb: &mut Tlb, now: u64) {
        let mut backlog = mem::take(&mut self.backlog);
        backlog.drain(|meta, data| self.offer(tlb, now, meta, data.into()));
        self.backlog = backlog;
    }

    /// Places a record or counts it as lost, unless it can wait for a free buffer: then false.
    pub(crate) fn offer(&mut self, tlb: &mut Tlb, now: u64, meta: &Meta, data: Pieces<'_>) -> bool {
        match self.place(tlb, now, meta, data, 0) {
            Ok(()) => {}
            Err(RecordLoss::NoBuffer) => return false,
            Err(loss) => self.count_lost(loss, 1),
        }
        true
    }

    #[inline(always)]
    fn place(
        &mut self,
        tlb: &mut Tlb,
        now: u64,
        meta: &Meta,
        data: Pieces<'_>,
        batch_bytes: usize,
    ) -> Result<(), RecordLoss> {
        let placement = self.memory.placement(batch_bytes);
        self.add(now, meta, data.length(), |clop, offset| clop.copy(tlb, offset, data, placement))
    }

    /// Adds a record, which `write` puts at an offset in the filling buffer.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        now: u64,
        meta: &Meta,
        length: usize,
        write: impl FnOnce(&mut Self, usize) -> Result<(), Fault>,
    ) -> Result<(), RecordLoss> {
        let Geometry { size, max_records, align, .. } = *self.memory.region.layout().geometry();
        let aligned = |bytes: usize| (bytes + align - 1) & !(align - 1);

        let mut offset = aligned(self.filling.bytes);
        self.room.note(length, self.memory.region.layout().geometry());
        if self.filling.records == 0 || offset + length > size {
            self.begin_buffer(now, meta, length)?;
            offset = 0;
        }
        write(self, offset).map_err(|Fault| RecordLoss::TranslationFault)?;
        let row = row(offset, length, meta);
        self.memory.region.write_row(self.filling.records, row);
        let details = iter::once_with(|| detail(meta));
        self.memory.region.write_details(self.filling.records, details);

        self.filling.bytes = offset + length;
        self.filling.records += 1;
        self.filling.last_arrival = meta.arrival;
        self.filling.strays += u32::from(meta.is_stray);
        self.filling.restarts += u32::from(meta.starts_run);
        if aligned(self.filling.bytes) >= size || self.filling.records == max_records {
            self.close(now, Reason::Full);
        }
        Ok(())
    }

    /// Closes the filling buffer, if any, and takes the next for a record of `length` bytes.
    fn begin_buffer(&mut self, now: u64, meta: &Meta, length: usize) -> Result<(), RecordLoss> {
        if length > self.memory.region.layout().geometry().size {
            self.account.too_large_bytes = self.account.too_large_bytes.max(length);
            return Err(RecordLoss::TooLarge);
        }
        self.close(now, Reason::Full);
        let Memory { region, pages } = &self.memory;
        if !region.is_free() {
            return Err(RecordLoss::NoBuffer);
        }
        let from_first = region.cursor().index() as usize * region.layout().stride();
        self.filling = Filling {
            address: pages.address() + from_first as u64,
            first_arrival: meta.arrival,
            deadline: now.saturating_add(self.timeout),
            ..Filling::NONE
        };
        Ok(())
    }

    /// Copies a record to `offset` in the filling buffer, with zeros before it.
    #[inline(always)]
    fn copy(
        &mut self,
        tlb: &mut Tlb,
        offset: usize,
        data: Pieces<'_>,
        placement: Placement,
    ) -> Result<(), Fault> {
        let padding = &PADDING[..offset - self.filling.bytes];
        let mut address = self.filling.address + self.filling.bytes as u64;
        for piece in [padding].into_iter().chain(data.iter()) {
            self.memory.copy(tlb, address, piece, placement)?;
            address += piece.len() as u64;
        }
        Ok(())
    }
}

#[inline(always)]
fn row(offset: usize, length: usize, meta: &Meta) -> Row {
    Row {
        offset: offset as u32,
        length: length as u32,
        arrival: meta.arrival,
        address: meta.sender.to_parts().0,
        port: meta.sender.port,
        channel: meta.channel,
        missing_before: meta.missing_before,
    }
}

#[inline(always)]
fn detail(meta: &Meta) -> Detail {
    let (destination_address, destination_port) = meta.destination.to_parts();
    Detail {
        nic_time: meta.nic_time,
        destination_address,
        destination_port,
        starts_run: meta.starts_run.into(),
        is_stray: meta.is_stray.into(),
        queue_wait: meta.queue_wait,
    }
}
