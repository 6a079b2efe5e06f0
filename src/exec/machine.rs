//! How much of the machine is free right now.

use std::fs;
use std::path::Path;

use nix::unistd::{SysconfVar, sysconf};

/// Whether fewer threads are runnable than there are CPUs, this one aside. That counts the build's other jobs.
pub fn has_idle_cpu() -> bool {
    let runnable = || {
        fs::read_to_string("/proc/loadavg")
            .ok()?
            .split([' ', '/'])
            .nth(3)?
            .parse::<i64>()
            .ok()
    };
    runnable()
        .zip(sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten())
        .is_none_or(|(runnable, cpus)| runnable <= cpus)
}

/// The least of what the machine and each enclosing cgroup have left.
pub fn free_memory() -> u64 {
    let of_machine =
        field(Path::new("/proc/meminfo"), "MemAvailable:").map_or(0, |kilobytes| kilobytes * 1024);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups
        .lines()
        .filter_map(|line| free_in_cgroup(Path::new("/sys/fs/cgroup"), line))
        .fold(of_machine, u64::min)
}

fn free_in_cgroup(mount: &Path, line: &str) -> Option<u64> {
    let (root, path, [limit, used, reclaimable]) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
    {
        [_, "", path] => (
            mount.to_owned(),
            path,
            ["memory.max", "memory.current", "inactive_file "],
        ),
        [_, "memory", path] => (
            mount.join("memory"),
            path,
            [
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_inactive_file ",
            ],
        ),
        _ => return None,
    };
    let free = |group: &Path| {
        let used = field(&group.join(used), "")?
            .saturating_sub(field(&group.join("memory.stat"), reclaimable).unwrap_or(0));
        Some(field(&group.join(limit), "")?.saturating_sub(used))
    };
    Path::new(path.trim_start_matches('/'))
        .ancestors()
        .filter_map(|group| free(&root.join(group)))
        .min()
}

fn field(file: &Path, prefix: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| {
        line.strip_prefix(prefix)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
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
    }
}
