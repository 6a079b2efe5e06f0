//! This file measures how much of the machine is free right now.

use std::fs;
use std::path::Path;

use nix::unistd::{SysconfVar, sysconf};

/// Where one version of cgroups keeps its figures for memory.
struct MemoryFiles {
    /// The directory of the hierarchy, under the mount point.
    hierarchy: &'static str,
    /// The kernel kills at `memory.max`, and throttles at `memory.high`. The lower one counts.
    limits: &'static [&'static str],
    usage: &'static str,
    /// The line of `memory.stat` for cached files, which the kernel can drop to make room.
    reclaimable_label: &'static str,
}

const CGROUP_V1: MemoryFiles = MemoryFiles {
    hierarchy: "memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    reclaimable_label: "total_inactive_file ",
};

const CGROUP_V2: MemoryFiles = MemoryFiles {
    hierarchy: "",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    reclaimable_label: "inactive_file ",
};

/// Returns whether a CPU has nothing to do, counting every process of the machine. If that cannot
/// be found out, the answer is yes.
pub fn has_idle_cpu() -> bool {
    match (runnable_threads(), sysconf(SysconfVar::_NPROCESSORS_ONLN)) {
        // One of the runnable threads is the one that is asking.
        (Some(runnable), Ok(Some(cpus))) => runnable - 1 < cpus,
        _ => true,
    }
}

/// Reads the 3 out of a line such as `0.20 0.18 0.12 3/80 11206`.
fn runnable_threads() -> Option<i64> {
    let line = fs::read_to_string("/proc/loadavg").ok()?;
    line.split([' ', '/']).nth(3)?.parse().ok()
}

/// Returns the free bytes of the machine, or of an enclosing cgroup if that has fewer.
pub fn free_memory() -> u64 {
    let kilobytes = number_after("MemAvailable:", Path::new("/proc/meminfo")).unwrap_or(0);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    memberships
        .lines()
        .filter_map(|membership| free_in_cgroup(Path::new("/sys/fs/cgroup"), membership))
        .fold(kilobytes * 1024, u64::min)
}

/// Returns the least that is free in a cgroup or its ancestors, or `None` if none has a limit.
/// `membership` is a line of `/proc/self/cgroup`, of the form `NUMBER:CONTROLLERS:PATH`.
fn free_in_cgroup(mount: &Path, membership: &str) -> Option<u64> {
    let (_number, rest) = membership.split_once(':')?;
    let (controllers, path) = rest.split_once(':')?;
    let files = match controllers {
        "" => CGROUP_V2,
        "memory" => CGROUP_V1,
        _ => return None,
    };
    let root = mount.join(files.hierarchy);
    Path::new(path.trim_start_matches('/'))
        .ancestors()
        .filter_map(|group| free_under_limit(&root.join(group), &files))
        .min()
}

fn free_under_limit(group: &Path, files: &MemoryFiles) -> Option<u64> {
    let read_limit = |name: &&str| number_after("", &group.join(name));
    let limit = files.limits.iter().filter_map(read_limit).min()?;
    let usage = number_after("", &group.join(files.usage))?;
    let reclaimable = number_after(files.reclaimable_label, &group.join("memory.stat"));
    let needed = usage.saturating_sub(reclaimable.unwrap_or(0));
    Some(limit.saturating_sub(needed))
}

/// Returns the number from the first line of the file that is `label` and then a number.
fn number_after(label: &str, file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| {
        let first_word = line.strip_prefix(label)?.split_whitespace().next()?;
        first_word.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_enclosing_cgroup_decides() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("a/b")).unwrap();
        for (file, text) in [
            ("a/memory.max", "1000"),
            ("a/memory.current", "700"),
            ("a/memory.stat", "anon 1\ninactive_file 200\n"),
            ("a/b/memory.max", "max"),
            ("a/b/memory.current", "5"),
        ] {
            fs::write(mount.path().join(file), text).unwrap();
        }
        assert_eq!(free_in_cgroup(mount.path(), "0::/a/b"), Some(500));
        assert_eq!(free_in_cgroup(mount.path(), "3:cpu:/a"), None);

        fs::write(mount.path().join("a/memory.high"), "900").unwrap();
        assert_eq!(free_in_cgroup(mount.path(), "0::/a/b"), Some(400));
        fs::write(mount.path().join("a/b/memory.high"), "105").unwrap();
        assert_eq!(free_in_cgroup(mount.path(), "0::/a/b"), Some(100));
    }
}
