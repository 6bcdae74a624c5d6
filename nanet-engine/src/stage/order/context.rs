//! The store and the output during one call of a stage, and how much may go out in it.

use arrayvec::ArrayVec;

use super::{Id, Store};
use crate::record::{BATCH, Meta, Pieces, Record};
use crate::stage::Output;

/// One call lets out this many bytes more than it took in, so that the end of a long wait does not
/// stall the link. Each part counts for some more than it has.
const BYTES_PER_CALL: usize = 1 << 20;
const BYTES_PER_PART: usize = 1 << 10;

pub struct Context<'a, 'output> {
    pub store: Store<'a>,
    pub output: &'a mut Output<'output>,
    /// The time by which waits end. At the end of the stream it is the latest of all.
    pub(super) clock: u64,
    /// Records on their way out, which borrow their bytes from the batch or the store.
    pub(super) ready: ArrayVec<Record<'a>, BATCH>,
    /// How many more records the applications are known to have room for, and bytes may go out.
    pub(super) room: usize,
    pub(super) bytes: usize,
    /// Whether a key has been kept back for want of either.
    pub(super) is_spent: bool,
}

impl<'a, 'output> Context<'a, 'output> {
    #[inline(always)]
    pub(super) fn new(store: Store<'a>, input: usize, output: &'a mut Output<'output>) -> Self {
        let (clock, bytes) = (output.now(), input + BYTES_PER_CALL);
        Self { store, output, clock, ready: ArrayVec::new(), room: 0, bytes, is_spent: false }
    }

    /// Emits a record with its bytes unchanged. Returns its `Meta`, to be marked.
    #[inline(always)]
    pub fn emit(&mut self, id: Id) -> &mut Meta {
        self.make_ready_room();
        self.ready.push(Record::new(self.store.data(id), *self.store.meta(id)));
        &mut self.ready.last_mut().expect("one was just pushed").meta
    }

    /// Emits a record that was never held.
    #[inline(always)]
    pub(super) fn pass_on(&mut self, record: &Record<'a>) -> &mut Meta {
        self.make_ready_room();
        self.room -= 1;
        self.ready.push(*record);
        &mut self.ready.last_mut().expect("one was just pushed").meta
    }

    /// Emits a record that lies in pieces. Another stage may join them in `scratch`.
    pub fn emit_pieces(&mut self, meta: Meta, data: Pieces<'_>, scratch: &mut Vec<u8>) {
        self.bytes = self.bytes.saturating_sub(data.length());
        self.output.emit_pieces(meta, data, scratch);
    }

    /// Emits the record that was written ahead.
    pub fn emit_ahead(&mut self, meta: &Meta, length: usize) {
        self.bytes = self.bytes.saturating_sub(length);
        self.output.emit_ahead(meta, length);
    }

    /// The most records that a stage should make of what is due. It is at least one.
    #[inline]
    pub fn room(&self) -> usize {
        self.room.max(1)
    }

    /// Has the room counted again, before the next key goes.
    pub fn ask_for_room(&mut self) {
        self.room = 0;
    }

    #[inline(always)]
    fn make_ready_room(&mut self) {
        if self.ready.is_full() {
            self.output.emit(&self.ready);
            self.ready.clear();
        }
    }

    /// Lets one more key go, whether there is room or not.
    pub(super) fn force(&mut self) {
        (self.room, self.bytes, self.is_spent) = (self.room.max(1), self.bytes.max(1), false);
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, records: usize, parts: usize, bytes: usize) {
        self.room = self.room.saturating_sub(records);
        // The chain calls again only after a call that has emitted something.
        if records > 0 {
            self.bytes = self.bytes.saturating_sub(bytes + parts * BYTES_PER_PART);
        }
    }
}
