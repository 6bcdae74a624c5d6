//! What the writer needs of a file, whatever its format.

use anyhow::Result;

use crate::entry::Entry;

pub trait Store: Send {
    /// Unless the error is an [`hdf5::Error`], the file can still be closed.
    fn append(&mut self, entry: &Entry<'_>) -> Result<()>;

    /// Hands the rows to the kernel, where readers find them and a kill cannot cost them.
    fn flush(&mut self) -> Result<()>;

    /// `ledger` is the change of the card's counters. Returns the file's length.
    fn close(self: Box<Self>, ledger: &str) -> Result<u64>;
}
