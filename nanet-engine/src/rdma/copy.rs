//! The copy engine. Its destinations come from the TLB and from nowhere else.

use clop_abi::window::Placement;
use clop_abi::writer::Writer;

use super::page_table::PageTable;
use super::tlb::{Extent, Fault, Tlb};

/// A registration's memory, as the application addresses it.
#[derive(Debug)]
pub struct Memory {
    pub region: Writer,
    pub pages: PageTable,
}

impl Memory {
    /// Chooses between cached and non-temporal stores. The latter are faster, but the reader must
    /// then fetch from memory. So they are used only for a large batch, which shows that the card
    /// is behind, into a ring that would not stay in the cache anyway.
    #[inline(always)]
    pub fn placement(&self, batch_bytes: usize) -> Placement {
        const MIN_BATCH_BYTES: usize = 32 << 10;
        const CACHE_BYTES: usize = 16 << 20;
        let streams =
            batch_bytes >= MIN_BATCH_BYTES && self.region.layout().data_bytes() > CACHE_BYTES;
        if streams { Placement::Streamed } else { Placement::Cached }
    }

    /// Copies `bytes` to a virtual address, split wherever its pages are not adjacent.
    #[inline(always)]
    pub fn copy(
        &mut self,
        tlb: &mut Tlb,
        mut address: u64,
        mut bytes: &[u8],
        placement: Placement,
    ) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let Extent { offset, length } = tlb.translate(&self.pages, address)?;
            let (part, rest) = bytes.split_at(length.min(bytes.len()));
            self.region.write_data(offset, part, placement);
            (address, bytes) = (address + part.len() as u64, rest);
        }
        Ok(())
    }

    /// Reads back what [`Self::copy`] wrote, or whatever the application has put there since.
    pub fn read(&self, tlb: &mut Tlb, mut address: u64, mut bytes: &mut [u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let Extent { offset, length } = tlb.translate(&self.pages, address)?;
            let (part, rest) = bytes.split_at_mut(length.min(bytes.len()));
            self.region.read_data(offset, part);
            (address, bytes) = (address + part.len() as u64, rest);
        }
        Ok(())
    }
}
