//! This file gives a stage what it would have inherited from the calling process: its limits,
//! niceness, CPU affinity and umask. The server starts the stage, so it has to copy them.

use std::{fs, io, ptr};

use nix::libc;
use nix::sched::{self, CpuSet};
use nix::sys::resource::{self, Resource};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use rustix::process::{getpriority_process, setpriority_process};
use serde::{Deserialize, Serialize};

use crate::base::headroom::Headroom;
use crate::base::procfs::ProcFile;

const LIMITS: [Resource; 9] = [
    Resource::RLIMIT_AS,
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_CPU,
    Resource::RLIMIT_DATA,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_NPROC,
    Resource::RLIMIT_STACK,
];

/// The lines of `/proc/PID/status` that the server cannot copy to a stage. They must already be
/// the same for the server and the caller.
const CREDENTIALS: [&str; 6] = [
    "Uid:",
    "Gid:",
    "Groups:",
    "CapEff:",
    "NoNewPrivs:",
    "Seccomp:",
];

/// The process that made a call.
#[derive(Clone)]
pub struct Caller {
    pub pid: Pid,
    pub inheritance: Inheritance,
    /// The width of the terminal that the caller's messages go to, if they go to one.
    pub terminal: Option<u16>,
}

/// What a child of the caller would inherit from it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inheritance {
    /// The soft and the hard limits, in the order of `LIMITS`.
    limits: Vec<(u64, u64)>,
    niceness: i32,
    /// The numbers of the CPUs that the caller may use.
    affinity: Vec<usize>,
    umask: u32,
}

impl Caller {
    /// Returns `None` if this process cannot give its children what the caller's would get.
    pub fn of(pid: Pid, umask: u32, terminal: Option<u16>) -> Option<Self> {
        let mut limits = Vec::new();
        for resource in LIMITS {
            let (soft, hard) = limit_of(pid, resource)?;
            // A process cannot raise a hard limit.
            let (_, our_hard_limit) = resource::getrlimit(resource).ok()?;
            if hard > our_hard_limit {
                return None;
            }
            limits.push((soft, hard));
        }
        let niceness = niceness_of(pid)?;
        let this = Pid::this();
        if pid != this {
            // A process cannot lower its niceness either.
            let is_more_urgent = niceness < niceness_of(this)?;
            if is_more_urgent || confinement_of(pid)? != confinement_of(this)? {
                return None;
            }
        }
        let allowed = sched::sched_getaffinity(pid).ok()?;
        let affinity = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        Some(Self {
            pid,
            inheritance: Inheritance {
                limits,
                niceness,
                affinity: affinity.collect(),
                umask,
            },
            terminal,
        })
    }

    pub fn with_least_priority(&self) -> Self {
        let mut modest = self.clone();
        modest.inheritance.niceness = 19;
        modest
    }

    /// Returns how many CPUs the caller may use.
    pub fn cpus(&self) -> usize {
        let by_affinity = self.inheritance.affinity.len();
        // This reads the quota of our own cgroup, which is also the caller's.
        let by_quota = std::thread::available_parallelism().map_or(1, usize::from);
        by_affinity.min(by_quota)
    }

    /// Measures what is left under the limits that bind the caller's stages.
    pub fn headroom(&self) -> Headroom {
        let tasks = limit_of(self.pid, Resource::RLIMIT_NPROC);
        Headroom::measure(tasks.map_or(u64::MAX, |(soft, _)| soft))
    }
}

impl Inheritance {
    /// Makes the current process like the caller. This runs between fork and exec, so it may only
    /// make system calls.
    pub(super) fn apply(&self) -> io::Result<()> {
        for (resource, &(soft, hard)) in LIMITS.into_iter().zip(&self.limits) {
            resource::setrlimit(resource, soft, hard)?;
        }
        let _ = setpriority_process(None, self.niceness);
        // The owner's bits are left out, because the server must be able to read what the stage
        // writes. The stage writes only to a private scratch directory.
        umask(Mode::from_bits_truncate(self.umask & 0o077));
        let mut allowed = CpuSet::new();
        for &cpu in &self.affinity {
            allowed.set(cpu)?;
        }
        let current_process = Pid::from_raw(0);
        sched::sched_setaffinity(current_process, &allowed)?;
        Ok(())
    }
}

/// rustix and nix can read the limits of another process only by setting them, or not at all.
fn limit_of(pid: Pid, resource: Resource) -> Option<(u64, u64)> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: The null pointer means that nothing is set, and `limit` outlives the call.
    let status = unsafe { libc::prlimit(pid.as_raw(), resource as _, ptr::null(), &mut limit) };
    (status == 0).then_some((limit.rlim_cur, limit.rlim_max))
}

fn niceness_of(pid: Pid) -> Option<i32> {
    getpriority_process(rustix::process::Pid::from_raw(pid.as_raw())).ok()
}

/// Returns the credentials and the cgroups of a process, as text to compare.
fn confinement_of(pid: Pid) -> Option<Vec<Option<String>>> {
    let status = ProcFile::status_of(pid);
    // Without `/proc`, any two processes would look alike.
    status.value("Uid:")?;
    let credentials = CREDENTIALS.map(|label| status.value(label).map(String::from));
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok();
    Some(credentials.into_iter().chain([cgroups]).collect())
}
