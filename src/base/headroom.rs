//! This file measures how close the build is to its limits on processes and descriptors.
//!
//! `ulimit -u` and a cgroup's `pids.max` count threads as well as processes, and nvcache shares
//! them with the whole build. Whatever it takes beyond what nvcc would have taken can make some
//! other job's fork fail. So it takes less as the limit comes closer, and in the end nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::getuid;

use super::files;

/// With fewer free tasks than this, a server costs too much. It needs a thread for each call.
const TASKS_FOR_A_SERVER: u64 = 256;
/// The threads of stages may take one in this many of the free tasks.
const SHARE_FOR_THREADS: u64 = 8;
/// A dry run is a chain of this many processes: nvcc, a shell, gcc and cc1plus.
const TASKS_OF_A_DRY_RUN: u64 = 4;
/// This is the most that is kept free for the jobs that are already running to start their tools.
const MAX_RESERVED_TASKS: u64 = 64;
/// A running stage needs pipes, a lease, and the files that it reads and stores.
const DESCRIPTORS_OF_A_STAGE: u64 = 12;
const DESCRIPTORS_FOR_A_SERVER: u64 = 128;
/// This many serve a call with hundreds of stages.
const PLENTY_OF_DESCRIPTORS: u64 = 4096;

/// The use of one limit on tasks, which are processes and threads.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Tasks {
    used: u64,
    free: u64,
}

/// What a call may still use.
#[derive(Clone, Copy, Debug)]
pub struct Headroom {
    pub tasks: Tasks,
    free_descriptors: u64,
}

impl Tasks {
    /// The cause that a message gives.
    pub const NEARLY_USED_UP: &str = "the limit on processes is nearly reached";

    fn under(limit: u64, used: u64) -> Self {
        let free = limit.saturating_sub(used);
        Self { used, free }
    }

    /// Measures the limits of this process.
    pub fn of_this_process() -> Self {
        Self::measure(soft_limit(Resource::RLIMIT_NPROC))
    }

    /// Returns the tightest of `user_limit` and the limits of this process's cgroups.
    fn measure(user_limit: u64) -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut limits = vec![Self::of_user(user_limit)];
        for membership in memberships.lines() {
            limits.extend(Self::of_cgroups(Path::new("/sys/fs/cgroup"), membership));
        }
        let tightest = limits.into_iter().min_by_key(|tasks| tasks.free);
        tightest.expect("the user's limit is in the list")
    }

    fn of_user(limit: u64) -> Self {
        // Counting the user's tasks is slow. It is needless if those of all users leave much room.
        let at_most = Self::under(limit, tasks_of_machine().unwrap_or(0));
        if at_most.free >= TASKS_FOR_A_SERVER * SHARE_FOR_THREADS {
            return at_most;
        }
        Self::under(limit, tasks_of_user())
    }

    /// Returns the limits of a cgroup and its ancestors. `membership` is a line of
    /// `/proc/self/cgroup`, of the form `NUMBER:CONTROLLERS:PATH`.
    fn of_cgroups(mount: &Path, membership: &str) -> Vec<Self> {
        let fields: Vec<&str> = membership.splitn(3, ':').collect();
        let [_, hierarchy @ ("" | "pids"), path] = fields[..] else {
            return Vec::new();
        };
        let of_group = |group: &Path| {
            let directory = mount.join(hierarchy).join(group);
            let limit = number_in(&directory.join("pids.max"))?;
            let used = number_in(&directory.join("pids.current"))?;
            Some(Self::under(limit, used))
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        groups.filter_map(of_group).collect()
    }

    pub fn allow_a_server(self) -> bool {
        self.free >= TASKS_FOR_A_SERVER
    }

    /// Returns whether there is room for more than plain nvcc would take. Each task in use may be
    /// a job that has just begun, and that is about to start two more.
    pub fn allow_more_than_nvcc(self) -> bool {
        let reserved = (2 * self.used).min(MAX_RESERVED_TASKS);
        self.free >= reserved + TASKS_OF_A_DRY_RUN
    }
}

impl Headroom {
    /// `user_limit` is the caller's `ulimit -u`. The descriptors are those of this process.
    pub fn measure(user_limit: u64) -> Self {
        Self {
            tasks: Tasks::measure(user_limit),
            free_descriptors: free_descriptors(),
        }
    }

    /// Returns whether a server can afford to run the stages of one more call.
    pub fn allows_a_server(self) -> bool {
        self.tasks.allow_a_server() && self.free_descriptors >= DESCRIPTORS_FOR_A_SERVER
    }

    /// Returns whether stages can run at all, if only one after the other.
    pub fn allows_stages(self) -> bool {
        self.tasks.allow_more_than_nvcc() && self.free_descriptors >= DESCRIPTORS_OF_A_STAGE
    }

    /// Returns whether this many stages can each have a thread.
    pub fn allows_threads(self, stages: usize) -> bool {
        let stages = stages as u64;
        let our_threads = threads_in(Path::new("/proc/self/task")).map_or(1, |(_, count)| count);
        self.tasks.allow_a_server()
            && (our_threads + stages) * SHARE_FOR_THREADS <= self.tasks.free
            && stages * DESCRIPTORS_OF_A_STAGE <= self.free_descriptors
    }
}

fn free_descriptors() -> u64 {
    let limit = soft_limit(Resource::RLIMIT_NOFILE);
    // Counting takes longer the more calls a server has. It is needless if a full table leaves much room.
    let at_least = limit.saturating_sub(size_of_descriptor_table().unwrap_or(limit));
    if at_least >= PLENTY_OF_DESCRIPTORS {
        return at_least;
    }
    limit.saturating_sub(files::children(Path::new("/proc/self/fd")).count() as u64)
}

fn size_of_descriptor_table() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix("FDSize:"))?;
    size.trim().parse().ok()
}

fn soft_limit(resource: Resource) -> u64 {
    getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft)
}

fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// Reads the 80 out of a line such as `0.20 0.18 0.12 3/80 11206`.
fn tasks_of_machine() -> Option<u64> {
    let line = fs::read_to_string("/proc/loadavg").ok()?;
    line.split([' ', '/']).nth(4)?.parse().ok()
}

fn tasks_of_user() -> u64 {
    let user = getuid().as_raw();
    files::children(Path::new("/proc"))
        .filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit())
        .filter_map(|process| threads_in(&process.path().join("task")))
        .filter(|&(owner, _)| owner == user)
        .map(|(_, count)| count)
        .sum()
}

/// Returns the owner of a process and its number of threads, given its `task` directory. That has
/// one link for each thread, beside the usual two.
fn threads_in(directory: &Path) -> Option<(u32, u64)> {
    let found = directory.metadata().ok()?;
    Some((found.uid(), found.nlink().saturating_sub(2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_enclosing_cgroup_with_a_limit_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (group, limit, used) in [("a", "100", "70"), ("a/b", "max", "5"), ("pids", "9", "2")] {
            let directory = mount.path().join(group);
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("pids.max"), format!("{limit}\n")).unwrap();
            fs::write(directory.join("pids.current"), format!("{used}\n")).unwrap();
        }
        let limits = |membership| Tasks::of_cgroups(mount.path(), membership);
        assert_eq!(limits("0::/a/b"), [Tasks::under(100, 70)]);
        // A container may see only its own cgroup, at the root of the mount.
        assert_eq!(limits("8:pids:/docker/1f"), [Tasks::under(9, 2)]);
        assert_eq!(limits("3:cpu:/a"), []);
    }

    #[test]
    fn less_is_allowed_as_the_limit_comes_closer() {
        let allowed = |limit, used, free_descriptors| {
            let room = Headroom {
                tasks: Tasks::under(limit, used),
                free_descriptors,
            };
            [
                room.allows_threads(50),
                room.allows_a_server(),
                room.allows_stages(),
            ]
        };
        assert_eq!(allowed(u64::MAX, 500, 1000), [true, true, true]);
        assert_eq!(allowed(800, 500, 1000), [false, true, true]);
        assert_eq!(allowed(600, 500, 1000), [false, false, true]);
        assert_eq!(allowed(520, 500, 1000), [false, false, false]);
        assert_eq!(allowed(u64::MAX, 500, 50), [false, false, true]);
        assert_eq!(allowed(u64::MAX, 500, 5), [false, false, false]);
    }
}
