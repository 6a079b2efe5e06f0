//! This file measures how close the build is to its limits on processes and descriptors.
//!
//! `ulimit -u` and a cgroup's `pids.max` count threads as well as processes, and nvcache shares
//! them with the whole build. Whatever it takes beyond what nvcc would have taken can make some
//! other job's fork fail. So it takes less as the limit comes closer, and in the end nothing.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::getuid;

use super::procfs::{self, ProcFile};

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
/// This many descriptors are enough for a call with hundreds of stages.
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
        let cgroups = procfs::enclosing_cgroups("pids");
        let of_cgroups = cgroups.iter().filter_map(|group| Self::of_cgroup(group));
        let limits = of_cgroups.chain([Self::of_user(user_limit)]);
        let tightest = limits.min_by_key(|tasks| tasks.free);
        tightest.expect("the user's limit is in the list")
    }

    fn of_user(limit: u64) -> Self {
        // Counting the user's tasks is slow. It is needless if those of all users leave much room.
        let (_, of_all_users) = procfs::runnable_and_all_threads().unwrap_or_default();
        let at_most = Self::under(limit, of_all_users);
        if at_most.free >= TASKS_FOR_A_SERVER * SHARE_FOR_THREADS {
            return at_most;
        }
        Self::under(limit, tasks_of_user())
    }

    fn of_cgroup(group: &Path) -> Option<Self> {
        let limit = procfs::number_in(&group.join("pids.max"))?;
        let used = procfs::number_in(&group.join("pids.current"))?;
        Some(Self::under(limit, used))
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
        let our_threads = threads_in("/proc/self/task").map_or(1, |(_, count)| count);
        self.tasks.allow_a_server()
            && (our_threads + stages) * SHARE_FOR_THREADS <= self.tasks.free
            && stages * DESCRIPTORS_OF_A_STAGE <= self.free_descriptors
    }
}

fn free_descriptors() -> u64 {
    let limit = soft_limit(Resource::RLIMIT_NOFILE);
    // Counting descriptors is slow in a busy server, and needless if even a full table leaves room.
    let table_size = ProcFile::read("/proc/self/status").number("FDSize:");
    let at_least = limit.saturating_sub(table_size.unwrap_or(limit));
    if at_least >= PLENTY_OF_DESCRIPTORS {
        return at_least;
    }
    limit.saturating_sub(procfs::numbers_in("/proc/self/fd").count() as u64)
}

fn soft_limit(resource: Resource) -> u64 {
    getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft)
}

fn tasks_of_user() -> u64 {
    let user = getuid().as_raw();
    procfs::numbers_in("/proc")
        .filter_map(|process| threads_in(&format!("/proc/{process}/task")))
        .filter(|&(owner, _)| owner == user)
        .map(|(_, count)| count)
        .sum()
}

/// Returns the owner of a process and its number of threads, given its `task` directory. That has
/// one link for each thread, beside the usual two.
fn threads_in(directory: &str) -> Option<(u32, u64)> {
    let found = Path::new(directory).metadata().ok()?;
    Some((found.uid(), found.nlink().saturating_sub(2)))
}

#[cfg(test)]
mod tests {
    use super::*;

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
