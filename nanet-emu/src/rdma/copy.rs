//! The copy engine. Its destinations come from the TLB and from nowhere else.

use clop_abi::memory::Region;
use clop_abi::window::Placement;

use super::page_table::PageTable;
use super::tlb::{Extent, Fault, Tlb};
use crate::engine::BATCH;
use crate::record::Record;

/// A registration's memory, as the application addresses it.
#[derive(Debug)]
pub struct Memory {
    pub region: Region,
    pub pages: PageTable,
}

impl Memory {
    /// Streaming is faster, but the reader must then fetch from memory. So it is kept for when the
    /// card has a backlog of long records, and the ring would not stay in the cache anyway.
    #[inline(always)]
    pub fn placement(&self, records: &[Record<'_>]) -> Placement {
        const CACHE: usize = 16 << 20;
        let is_behind = records.len() >= BATCH / 2 && records[0].data.len() >= 1024;
        if is_behind && self.region.layout().data_bytes() > CACHE {
            Placement::Streamed
        } else {
            Placement::Cached
        }
    }

    /// Copies `bytes` to a virtual address, split wherever its pages are not adjacent.
    #[inline(always)]
    pub fn copy(&mut self, tlb: &mut Tlb, mut address: u64, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let Extent { offset, length } = tlb.translate(&self.pages, address)?;
            let (now, later) = bytes.split_at(length.min(bytes.len()));
            self.region.write_data(offset, now);
            (address, bytes) = (address + now.len() as u64, later);
        }
        Ok(())
    }
}
