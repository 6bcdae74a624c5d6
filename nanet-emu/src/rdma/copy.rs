//! The copy engine. Its destinations come from the TLB and from nowhere else.

use clop_abi::memory::Region;

use super::page_table::PageTable;
use super::tlb::{Extent, Fault, Tlb};

/// A registration's memory, as the application addresses it.
#[derive(Debug)]
pub struct Memory {
    pub region: Region,
    pub pages: PageTable,
}

impl Memory {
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
