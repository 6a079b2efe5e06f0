//! This file measures the memory that programs may use: the machine's, within the limits of this
//! process's cgroups.

use std::path::Path;

use crate::base::procfs::{self, ProcFile};

/// One part in this many of all memory must stay free.
const PARTS_FOR_RESERVE: u64 = 8;

/// The free bytes beyond the reserve. `None` if memory is short.
pub fn spare_memory() -> Option<u64> {
    free_memory().checked_sub(total_memory() / PARTS_FOR_RESERVE)
}

/// Returns the bytes of the machine, or the limit of an enclosing cgroup if that is lower.
pub fn total_memory() -> u64 {
    let kilobytes = ProcFile::read("/proc/meminfo").number::<u64>("MemTotal:");
    procfs::enclosing_cgroups("memory")
        .iter()
        .filter_map(|group| limit_of_cgroup(group))
        .fold(kilobytes.unwrap_or(0) * 1024, u64::min)
}

/// Returns the free bytes of the machine, or of an enclosing cgroup if that has fewer.
pub fn free_memory() -> u64 {
    let kilobytes = ProcFile::read("/proc/meminfo").number::<u64>("MemAvailable:");
    procfs::enclosing_cgroups("memory")
        .iter()
        .filter_map(|group| free_in_cgroup(group))
        .fold(kilobytes.unwrap_or(0) * 1024, u64::min)
}

/// Returns `None` if the cgroup has no limit. The two versions of cgroups name their files
/// differently, so both names are tried.
fn free_in_cgroup(group: &Path) -> Option<u64> {
    let limit = limit_of_cgroup(group)?;
    let read = |name: &str| procfs::number_in(&group.join(name));
    let usage = read("memory.current").or_else(|| read("memory.usage_in_bytes"))?;

    // The kernel can drop cached files to make room.
    let details = ProcFile::read(group.join("memory.stat"));
    let labels = ["total_inactive_file ", "inactive_file "];
    let cached = labels.iter().find_map(|label| details.number(label));
    let needed = usage.saturating_sub(cached.unwrap_or(0));
    Some(limit.saturating_sub(needed))
}

fn limit_of_cgroup(group: &Path) -> Option<u64> {
    // The kernel kills at `memory.max`, and throttles at `memory.high`.
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let read = |name: &str| procfs::number_in(&group.join(name));
    limits.into_iter().filter_map(read).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_cgroup_counts_and_cached_files_are_free() {
        let group = tempfile::tempdir().unwrap();
        for (file, text, free) in [
            ("memory.current", "700", None),
            ("memory.max", "max", None),
            ("memory.max", "1000", Some(300)),
            ("memory.stat", "anon 1\ninactive_file 200\n", Some(500)),
            ("memory.high", "900", Some(400)),
        ] {
            std::fs::write(group.path().join(file), text).unwrap();
            assert_eq!(free_in_cgroup(group.path()), free, "{file}");
        }
    }
}
