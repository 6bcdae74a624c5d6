//! The raw data around a trigger.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use clop::{Answer, Coverage, LookBack};
use clop_ffi::{SizeTagged, TaggedOut};

use crate::handle::Table;

/// Coverage: all hits that the card has delivered for the window, which may be none.
pub const CLOP_WHOLE: u64 = 0;
/// Coverage: a source was absent, or slices were lost on their way to the ring.
pub const CLOP_INCOMPLETE: u64 = 1;
/// Coverage: the window's end has not come. If the request waited, the run or stream ended first.
pub const CLOP_NOT_YET: u64 = 2;
/// Coverage: the window's start is no longer held, or lies before the run's first slice.
pub const CLOP_PARTLY_TOO_OLD: u64 = 3;
/// Coverage: all of the window is too old.
pub const CLOP_TOO_OLD: u64 = 4;

/// The latest slices of one `hits` stage, and the requests that wait for them.
pub struct clop_look_back;

pub(crate) struct State {
    pub(crate) look_back: LookBack,
    /// The answer that the application is reading.
    lent: Option<Answer>,
}

pub(crate) static LOOK_BACKS: Table<clop_look_back, Arc<Mutex<State>>> =
    Table::new("clop_open_look_back gave, and clop_close_look_back has not had");

/// The hits in a window of time.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_answer {
    struct_size: usize,
    /// What the request gave.
    tag: u64,
    /// CLOP_WHOLE, or the highest of the other coverages that holds.
    coverage: u64,
    /// For clop_read_slice: its `start` and `end` are the part of the window that was there. It is
    /// valid until the look-back gives another answer, or is closed.
    record: *const u8,
    length: usize,
}

impl SizeTagged for clop_answer {}

pub(crate) fn open(look_back: LookBack) -> *mut clop_look_back {
    LOOK_BACKS.insert(Arc::new(Mutex::new(State { look_back, lent: None })))
}

/// Fills `answer` with what `find` gives.
pub(crate) fn lend(
    look_back: *mut clop_look_back,
    answer: TaggedOut<clop_answer>,
    find: impl FnOnce(&mut LookBack) -> Option<Answer>,
) -> c_int {
    LOOK_BACKS.with(look_back, |own| {
        let place = answer.check("answer")?;
        Ok(find(&mut own.look_back).map(|found| place.write(&*own.lent.insert(found))))
    })
}

impl From<&Answer> for clop_answer {
    fn from(answer: &Answer) -> Self {
        let coverage = match answer.coverage {
            Coverage::Whole => CLOP_WHOLE,
            Coverage::Incomplete => CLOP_INCOMPLETE,
            Coverage::NotYet => CLOP_NOT_YET,
            Coverage::PartlyTooOld => CLOP_PARTLY_TOO_OLD,
            Coverage::TooOld => CLOP_TOO_OLD,
        };
        let (struct_size, tag, record) = (size_of::<Self>(), answer.tag, answer.slice().record());
        Self { struct_size, tag, coverage, record: record.as_ptr(), length: record.len() }
    }
}
