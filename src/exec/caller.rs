//! What a stage inherits from the process that asked for it, though the server starts it.

use std::{fs, io, ptr};

use nix::libc;
use nix::sched::{self, CpuSet};
use nix::sys::resource::{self, Resource};
use nix::unistd::Pid;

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

/// What cannot be handed to a child, and so must be the same for the server.
const CREDENTIALS: [&str; 6] = [
    "Uid:",
    "Gid:",
    "Groups:",
    "CapEff:",
    "NoNewPrivs:",
    "Seccomp:",
];

#[derive(Clone, Copy)]
pub struct Caller {
    pub pid: Pid,
    limits: [(u64, u64); LIMITS.len()],
    niceness: i32,
    affinity: CpuSet,
    umask: u32,
    /// The width of the terminal that the caller's messages go to, if they go to one.
    pub terminal: Option<u16>,
}

impl Caller {
    /// `None` if this process cannot give its children what the caller's would get.
    pub fn of(pid: Pid, umask: u32, terminal: Option<u16>) -> Option<Self> {
        let mut limits = [(0, 0); LIMITS.len()];
        for (resource, limit) in LIMITS.into_iter().zip(&mut limits) {
            *limit = limit_of(pid, resource).filter(|&(_, hard)| {
                resource::getrlimit(resource).is_ok_and(|ours| hard <= ours.1)
            })?;
        }
        let (niceness, this) = (niceness_of(pid), Pid::this());
        let can_stand_in = pid == this
            || (niceness >= niceness_of(this) && confinement_of(pid)? == confinement_of(this)?);
        can_stand_in.then_some(Self {
            pid,
            limits,
            niceness,
            affinity: sched::sched_getaffinity(pid).ok()?,
            umask,
            terminal,
        })
    }

    pub fn cpus(&self) -> usize {
        let allowed = (0..CpuSet::count())
            .filter(|&cpu| self.affinity.is_set(cpu) == Ok(true))
            .count();
        // This also counts the cgroup's quota, which the server shares with the caller.
        std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(allowed)
    }

    /// Runs between fork and exec, so it only makes system calls.
    pub(super) fn apply(&self) -> io::Result<()> {
        for (resource, (soft, hard)) in LIMITS.into_iter().zip(self.limits) {
            resource::setrlimit(resource, soft, hard)?;
        }
        // SAFETY: takes no pointers.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, self.niceness) };
        // The scratch directory is private, and the server must be able to read what the stage writes there.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(self.umask & 0o077));
        Ok(sched::sched_setaffinity(Pid::from_raw(0), &self.affinity)?)
    }
}

fn limit_of(pid: Pid, resource: Resource) -> Option<(u64, u64)> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: nothing is set, and `limit` outlives the call that fills it.
    let status = unsafe { libc::prlimit(pid.as_raw(), resource as _, ptr::null(), &mut limit) };
    (status == 0).then_some((limit.rlim_cur, limit.rlim_max))
}

fn niceness_of(pid: Pid) -> i32 {
    // SAFETY: takes no pointers.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, pid.as_raw() as _) }
}

fn confinement_of(pid: Pid) -> Option<Vec<String>> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let credentials = status
        .lines()
        .filter(|line| CREDENTIALS.iter().any(|name| line.starts_with(name)))
        .map(String::from);
    Some(
        credentials
            .chain(fs::read_to_string(format!("/proc/{pid}/cgroup")))
            .collect(),
    )
}
