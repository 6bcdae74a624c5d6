//! Processing stages, which reshape datagrams into the records that an application computes on.
//!
//! To add a built-in one, implement [`Stage`] in a file or folder here, and name it in
//! `catalog.rs`.

mod array;
mod assemble;
mod budget;
mod carry;
mod catalog;
mod chain;
mod filter;
mod hits;
mod lz4;
mod mep;
mod merge;
mod merged;
mod options;
mod order;
mod outline;
mod reorder;
mod rich;
mod sort;
mod strip;

#[doc(hidden)]
pub use budget::Budget;
pub use catalog::Catalog;
#[doc(hidden)]
pub use chain::Chain;
pub use chain::Output;
pub use options::Options;

use crate::counters::{self, Warning};
use crate::record::Pieces;
pub use crate::record::{Meta, Record, Sender};

/// Turns records into any number of records.
///
/// A stage runs on a poll thread, so in steady state it should not allocate, block or log. It
/// reads no clock but [`Output::now`]; then it works the same on every link, and a replay repeats.
pub trait Stage: Send {
    /// Takes a batch, all of which comes in at [`Output::now`]. To keep a record, copy it.
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>);

    /// Takes a record that lies in pieces, as a jumbo frame's payload does.
    #[doc(hidden)]
    fn process_pieces(
        &mut self,
        meta: Meta,
        data: Pieces<'_>,
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) {
        self.process(&[Record::new(data.contiguous(scratch), meta)], output);
    }

    /// Whether it fetches a batch's bytes as it goes. Otherwise the intake asks for all at once.
    #[doc(hidden)]
    fn prefetches(&self) -> bool {
        false
    }

    /// Whether it passes every record on at once and as it is, so that records may bypass it.
    #[doc(hidden)]
    fn changes_nothing(&self) -> bool {
        false
    }

    /// Touches the memory that the stage will use, once, before a live link opens. The first touch
    /// of a page can stall a poll thread for milliseconds, above all in a virtual machine.
    fn prefault(&mut self) {}

    /// The time at which [`Self::expire`] should next be called, if the stage holds records back.
    fn deadline(&self) -> Option<u64> {
        None
    }

    /// Emits whatever is due by [`Output::now`], so that the deadline moves past it.
    fn expire(&mut self, _output: &mut Output<'_>) {}

    /// Emits everything that the stage holds, at the end of the stream. It may be called again.
    fn flush(&mut self, _output: &mut Output<'_>) {}

    /// Whether it can ever count something as `missing`, as `--fail-on-gaps` needs.
    fn sees_gaps(&self) -> bool {
        true
    }

    /// Adds to the stage's entry in the ledger. It runs between two batches, and may allocate.
    fn report(&self, _report: &mut Report<'_>) {}
}

/// The most warnings of one stage. The sources beyond them still have their counters.
const MAX_WARNINGS: usize = 16;

/// A stage's entry in the ledger.
pub struct Report<'a>(&'a mut counters::Stage, Option<Rest>);

/// Completes an entry from numbers that were copied, on the thread that reads the ledger.
type Rest = Box<dyn FnOnce(&mut Report<'_>) + Send>;

/// A stage's counters at one moment. Taking it is quick; [`Self::report`] need not be.
pub(crate) struct Snapshot(counters::Stage, Option<Rest>);

impl Snapshot {
    pub(crate) fn report(self) -> counters::Stage {
        let Self(mut entry, rest) = self;
        rest.into_iter().for_each(|rest| rest(&mut Report(&mut entry, None)));
        entry
    }
}

impl Report<'_> {
    /// Says how many records, or parts of them, are waiting inside the stage.
    pub fn held(&mut self, count: u64) {
        self.0.held = count;
    }

    /// Gives a total for one sender, board or other source.
    pub fn source(&mut self, source: impl std::fmt::Display, counter: &str, total: u64) {
        counters::add(self.0.sources.entry(source.to_string()).or_default(), counter, total);
    }

    /// Leaves the slow part of the entry, such as the sources' names, to the ledger's reader.
    fn defer(&mut self, rest: impl FnOnce(&mut Report<'_>) + Send + 'static) {
        self.1 = Some(Box::new(rest));
    }

    /// Tells the operator what a source did, and the remedy.
    fn warn(&mut self, source: &str, kind: &str, message: &str, help: &str) {
        if self.0.warnings.len() < MAX_WARNINGS {
            let [source, kind, message, help] = [source, kind, message, help].map(String::from);
            self.0.warnings.push(Warning { source, kind, message, help });
        }
    }
}
