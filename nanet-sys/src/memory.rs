//! How much memory the card may take.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The most that the card takes for any one purpose: half of the machine's memory.
pub fn most() -> usize {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize / 2
}

/// An eighth of the machine's memory, or of its control group's.
pub fn spare() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = group_limit(Path::new("/sys/fs/cgroup"), &groups);
    // Each stage reserves addresses for twice the budget, and must leave most of them to the rest.
    let addresses = getrlimit(Resource::As).current.map(|limit| limit as usize / 8);
    group.into_iter().chain(addresses).fold(2 * most(), usize::min) / 8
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
}
