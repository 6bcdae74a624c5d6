//! The memory by which the stages may grow, and the thread that maps it for them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock, OnceLock};
use std::{fs, ptr, thread};

use nanet_engine::stage::Budget;
use rustix::mm::{Advice, madvise};
use rustix::process::{Resource, getrlimit};

static MAPPER: OnceLock<SyncSender<Range<usize>>> = OnceLock::new();

/// An eighth of the machine's memory, or of its control group's.
pub(crate) fn spare() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = group_limit(Path::new("/sys/fs/cgroup"), &groups);
    // Each stage reserves addresses for twice the budget, and must leave most of them to the rest.
    let addresses = getrlimit(Resource::As).current.map(|limit| limit as usize / 8);
    group.into_iter().chain(addresses).fold(2 * super::memory_to_take(), usize::min) / 8
}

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
                .spawn(|| wanted.into_iter().for_each(map));
            mapper
        });
    }
}

/// It fails before Linux 5.14, which leaves the pages to be mapped as they are written.
fn map(addresses: Range<usize>) {
    let start = addresses.start & !(rustix::param::page_size() - 1);
    // SAFETY: this advice changes no byte and unmaps nothing, whatever is at the addresses by now.
    _ = unsafe {
        madvise(
            ptr::without_provenance_mut(start),
            addresses.end - start,
            Advice::LinuxPopulateWrite,
        )
    };
}

/// The lowest limit of the control groups in the text of `/proc/self/cgroup`, and of their parents.
fn group_limit(root: &Path, groups: &str) -> Option<usize> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_path_buf(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit =
            |group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_group_or_its_parents_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "5000\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/c/memory.limit_in_bytes", "3000\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limits = ["0::/a/b\n", "5:cpu:/a\n4:memory:/c\n", "0::/\n"];
        assert_eq!(
            limits.map(|groups| group_limit(root.path(), groups)),
            [Some(5000), Some(3000), None]
        );
    }

    #[test]
    fn mapped_pages_are_written_without_a_fault() {
        let faults = || {
            let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
            stat.rsplit_once(')').unwrap().1.split(' ').nth(8).unwrap().parse::<u64>().unwrap()
        };
        let mut bytes = Vec::<u8>::with_capacity(64 << 20);
        let addresses = bytes.as_ptr().addr()..bytes.as_ptr().addr() + (64 << 20);
        thread::spawn(|| map(addresses)).join().unwrap();
        let before = faults();
        bytes.resize(64 << 20, 1);
        assert!(faults() - before < 16, "{}", faults() - before);
    }
}
