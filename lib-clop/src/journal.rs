//! Tells `nanet-bench app` when each thread takes, answers and releases a buffer. No public API.
//!
//! If [`VARIABLE`] names a file, each of those appends an [`Entry`] to it. Otherwise each costs one
//! predictable branch. The card has no part in this.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::{env, process, ptr};

use clop_abi::layout::Geometry;
use clop_abi::reader::{Held, RingView};
use clop_abi::ring::Reason;
use clop_abi::syscall::has_privilege_from_file;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::now;
use crate::stamp::ANSWERED;

/// The environment variable that names the journal, which must exist.
pub const VARIABLE: &str = "NANET_JOURNAL";

/// More nanoseconds than a reading of `schedstat` takes.
const PROMPT: u64 = 10_000;

static JOURNAL: LazyLock<Option<File>> = LazyLock::new(|| {
    // A program with more privilege than its caller must not write where its environment says.
    let path = env::var_os(VARIABLE).filter(|_| !has_privilege_from_file())?;
    File::options().append(true).open(path).ok()
});

/// What a thread did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoBytes, TryFromBytes, Immutable)]
#[repr(u64)]
pub enum Kind {
    /// It registered a CLOP.
    Registered,
    /// It took a buffer.
    Took,
    /// It released one.
    Released,
    /// It queued a datagram. Of several in a row, only the first is noted.
    Answered,
    /// It began to wait for a buffer.
    #[default]
    Idle,
}

/// One step of one thread. What does not apply to its kind is zero. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default, IntoBytes, TryFromBytes, Immutable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Entry {
    pub kind: Kind,
    pub thread: u64,
    /// By [`now`].
    pub time: u64,
    /// How long the thread has waited for a CPU, or written this journal, in all its life.
    pub delay: u64,
    /// The CLOP's process, and its address there.
    pub clop: [u64; 2],
    /// Of a registration.
    pub buffers: u64,
    pub timeout: u64,
    /// Of a buffer, on the card's clock. An answer has only `closed_at`.
    pub sequence: u64,
    pub records: u64,
    /// How much of its bytes or rows are used, whichever is more, in millionths.
    pub fullness: u64,
    pub first_arrival: u64,
    pub last_arrival: u64,
    pub closed_at: u64,
    pub has_timed_out: u64,
}

/// The whole entries at the start of a journal.
pub fn entries(journal: &[u8]) -> impl Iterator<Item = Entry> {
    journal.chunks(size_of::<Entry>()).map_while(|bytes| Entry::try_read_from_bytes(bytes).ok())
}

pub(crate) fn registered(clop: &RingView, timeout: u64) {
    if let Some(journal) = &*JOURNAL {
        let (buffers, clop) = (clop.geometry().buffers as u64, name(clop));
        note(journal, Entry { kind: Kind::Registered, clop, buffers, timeout, ..Entry::default() });
    }
}

#[inline]
pub(crate) fn took(held: &Held, clop: impl FnOnce() -> RingView) -> Option<Hold> {
    let (journal, event) = (JOURNAL.as_ref()?, held.event());
    let clop = clop();
    let share = |used: u32, all: usize| 1_000_000 * u64::from(used) / all as u64;
    let Geometry { size, max_records, .. } = *clop.geometry();
    let entry = Entry {
        kind: Kind::Took,
        clop: name(&clop),
        sequence: held.cursor().sequence(),
        records: event.records.into(),
        fullness: share(event.bytes, size).max(share(event.records, max_records)),
        first_arrival: event.first_arrival,
        last_arrival: event.last_arrival,
        closed_at: event.closed_at,
        has_timed_out: (event.reason == Reason::Timeout).into(),
        ..Entry::default()
    };
    let hold = Hold(journal, Box::new(entry));
    note(journal, entry);
    Some(hold)
}

/// Goes with a buffer, and notes its release when it is dropped.
#[derive(Debug)]
pub(crate) struct Hold(&'static File, Box<Entry>);

impl Drop for Hold {
    fn drop(&mut self) {
        note(self.0, Entry { kind: Kind::Released, ..*self.1 });
    }
}

/// Notes an answer, or the start of a wait.
#[inline]
pub(crate) fn mark(kind: Kind) {
    if let Some(journal) = &*JOURNAL
        && THREAD.try_with(|thread| thread.borrow().latest != kind) == Ok(true)
    {
        note(journal, Entry { kind, closed_at: ANSWERED.get(), ..Entry::default() });
    }
}

fn name(clop: &RingView) -> [u64; 2] {
    [process::id().into(), ptr::from_ref(clop.header()).addr() as u64]
}

#[derive(Default)]
struct Thread {
    id: u64,
    schedstat: Option<File>,
    /// Nanoseconds spent in [`note`].
    overhead: u64,
    latest: Kind,
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

#[cold]
fn note(mut journal: &File, entry: Entry) {
    let _ = THREAD.try_with(|thread| {
        let (mut thread, id) = (thread.borrow_mut(), rustix::thread::gettid().as_raw_pid() as u64);
        // Its first note, or the first after a fork.
        if thread.id != id {
            let schedstat = File::open("/proc/thread-self/schedstat").ok();
            *thread = Thread { id, schedstat, ..Thread::default() };
        }
        let cpu_time = own_cpu_time();
        let read = || (now(), thread.schedstat.as_ref().and_then(run_delay).unwrap_or(0));
        // If the thread is preempted between the two readings, they disagree.
        let (time, delay) = Some(read()).filter(|own| now() - own.0 < PROMPT).unwrap_or_else(read);
        let delay = delay + thread.overhead;
        // A short append is atomic, so threads and processes can share the file.
        let _ = journal.write(Entry { thread: id, time, delay, ..entry }.as_bytes());
        (thread.latest, thread.overhead) =
            (entry.kind, thread.overhead + own_cpu_time() - cpu_time);
    });
}

/// The second number in a thread's `schedstat`: how long it has been ready to run, and not run.
fn run_delay(schedstat: &File) -> Option<u64> {
    let mut text = [0; 64];
    let length = schedstat.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()
}

fn own_cpu_time() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
