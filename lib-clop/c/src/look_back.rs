//! The raw data around a trigger.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use clop::binding::lock;
use clop::{Answer, AnyBuffer, Coverage, LookBack};

use crate::event::clop_buffer;
use crate::handle::{Table, unknown};
use crate::held;
use crate::pointer::{self, SizeTagged};
use crate::ring::{RINGS, clop_ring};
use crate::slice::clop_slice;
use crate::status::{CLOP_OK, CLOP_PENDING, guard};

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

struct State {
    look_back: LookBack,
    /// The answer that the application is reading.
    lent: Option<Answer>,
}

static LOOK_BACKS: Table<clop_look_back, Arc<Mutex<State>>> =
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

// SAFETY: numbers and a pointer, after the tag.
unsafe impl SizeTagged for clop_answer {}

/// Fills `answer` with what `find` gives.
unsafe fn lend(
    look_back: *mut clop_look_back,
    answer: *mut clop_answer,
    find: impl FnOnce(&mut LookBack) -> Option<Answer>,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(answer, "answer")? };
        let state = LOOK_BACKS.get(look_back)?;
        let mut state = lock(&state);
        let Some(found) = find(&mut state.look_back) else { return Ok(CLOP_PENDING) };
        let found = state.lent.insert(found);
        let record = found.slice().record();
        fill(clop_answer {
            struct_size: size_of::<clop_answer>(),
            tag: found.tag,
            coverage: match found.coverage {
                Coverage::Whole => CLOP_WHOLE,
                Coverage::Incomplete => CLOP_INCOMPLETE,
                Coverage::NotYet => CLOP_NOT_YET,
                Coverage::PartlyTooOld => CLOP_PARTLY_TOO_OLD,
                Coverage::TooOld => CLOP_TOO_OLD,
            },
            record: record.as_ptr(),
            length: record.len(),
        });
        Ok(CLOP_OK)
    })
}

/// Makes a look-back for a ring of one CLOP, with four buffers or more. It keeps a quarter of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_open_look_back(
    ring: *mut clop_ring,
    look_back: *mut *mut clop_look_back,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let place = unsafe { pointer::output(look_back, "look_back")? };
        let state = State { look_back: RINGS.get(ring)?.look_back()?, lent: None };
        place.write(LOOK_BACKS.insert(Arc::new(Mutex::new(state))));
        Ok(CLOP_OK)
    })
}

/// Gives the handle up, and releases its buffers.
#[unsafe(no_mangle)]
pub extern "C" fn clop_close_look_back(look_back: *mut clop_look_back) -> c_int {
    guard(|| LOOK_BACKS.remove(look_back).map(|_| CLOP_OK))
}

/// Gives it the ring's next buffer, in place of clop_release. Give it every one. The buffer's
/// bytes and slices stay valid until the next push, or the end.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_push(
    look_back: *mut clop_look_back,
    buffer: *mut clop_buffer,
) -> c_int {
    guard(|| {
        let state = LOOK_BACKS.get(look_back)?;
        let is_on_host = |buffer: &AnyBuffer| matches!(buffer, AnyBuffer::Host(_));
        let Some(AnyBuffer::Host(taken)) = held::take(buffer.addr(), is_on_host) else {
            return Err(unknown(
                buffer,
                "a wait gave in host memory, and that is not yet released",
            ));
        };
        lock(&state).look_back.push(taken)?;
        Ok(CLOP_OK)
    })
}

/// Reads that buffer's next slice: CLOP_OK, or CLOP_PENDING after its last. Requests are then in the
/// time of this slice's run, and those that it completes are answered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_look_back_next_slice(
    look_back: *mut clop_look_back,
    slice: *mut clop_slice,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let fill = unsafe { pointer::tagged_output(slice, "slice")? };
        let state = LOOK_BACKS.get(look_back)?;
        let mut state = lock(&state);
        let Some(found) = state.look_back.next_slice()? else { return Ok(CLOP_PENDING) };
        fill(clop_slice::new(found)?);
        Ok(CLOP_OK)
    })
}

/// Asks for the hits from `start` on, for `length`. Each request gets one answer, with its `tag`,
/// as soon as the whole window has come. `start` may have wrapped below zero.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_request(
    look_back: *mut clop_look_back,
    start: u64,
    length: u64,
    tag: u64,
) -> c_int {
    guard(|| {
        lock(&*LOOK_BACKS.get(look_back)?).look_back.request(start, length, tag);
        Ok(CLOP_OK)
    })
}

/// Takes the next answer: CLOP_OK, or CLOP_PENDING if none is ready.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_look_back_next_answer(
    look_back: *mut clop_look_back,
    answer: *mut clop_answer,
) -> c_int {
    // SAFETY: the crate's rule.
    unsafe { lend(look_back, answer, |own| own.answers().next()) }
}

/// Gives what it has of a window now. The answer's tag is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_look_back_get(
    look_back: *mut clop_look_back,
    start: u64,
    length: u64,
    answer: *mut clop_answer,
) -> c_int {
    // SAFETY: the crate's rule.
    unsafe { lend(look_back, answer, |own| Some(own.get(start, length))) }
}

/// Says that the stream has ended. It answers all that waits, and releases its buffers.
#[unsafe(no_mangle)]
pub extern "C" fn clop_look_back_end(look_back: *mut clop_look_back) -> c_int {
    guard(|| {
        lock(&*LOOK_BACKS.get(look_back)?).look_back.end();
        Ok(CLOP_OK)
    })
}
