//! The memory by which the stages may grow, and the thread that maps it for them.

use std::ops::Range;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;

use nanet_engine::stage::Budget;
use nanet_sys::memory::spare;
use nanet_sys::syscall::populate;

static MAPPER: OnceLock<SyncSender<Range<usize>>> = OnceLock::new();

/// What all stages together may grow by.
pub(crate) static STAGE_BUDGET: LazyLock<Arc<Budget>> = LazyLock::new(|| {
    // If the thread is behind, the pages are mapped as they are written.
    Arc::new(Budget::new(spare(), |pages| _ = MAPPER.get().map(|mapper| mapper.try_send(pages))))
});

/// Starts the thread, if any stage may need it.
pub(crate) fn map_for_stages() {
    if Arc::strong_count(&STAGE_BUDGET) > 1 {
        MAPPER.get_or_init(|| {
            let (mapper, wanted) = mpsc::sync_channel(256);
            _ = thread::Builder::new()
                .name("memory".into())
                .spawn(|| wanted.into_iter().for_each(populate));
            mapper
        });
    }
}
