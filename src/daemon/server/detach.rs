//! This file frees a new server from what it inherited from the build that started it. The server
//! outlives that build, and works for others that have different limits.

use nix::sched::{self, CpuSet};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use crate::base::procfs;

/// This must be the server's first act, before it opens a file or starts a thread.
pub fn detach() {
    close_inherited_descriptors();
    restore_default_signals();
    raise_soft_limits();
    allow_all_cpus();
}

/// A pipe or a jobserver that stayed open here would keep `make | tee` from ending.
fn close_inherited_descriptors() {
    // The list is collected first, because reading it takes a descriptor too.
    let descriptors: Vec<i32> = procfs::numbers_in("/proc/self/fd").collect();
    for descriptor in descriptors {
        if descriptor > nix::libc::STDERR_FILENO {
            // SAFETY: Nothing in this process owns a descriptor yet.
            unsafe { nix::libc::close(descriptor) };
        }
    }
}

/// A signal that the build ignored or blocked would stay so in the server and in every stage.
fn restore_default_signals() {
    for signal in [
        Signal::SIGCHLD,
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGQUIT,
        Signal::SIGHUP,
        Signal::SIGALRM,
    ] {
        // SAFETY: This installs no handler; it restores the default.
        let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Each stage gets the limits of its own caller, so the server needs none for itself.
fn raise_soft_limits() {
    for resource in [
        Resource::RLIMIT_NOFILE,
        Resource::RLIMIT_AS,
        Resource::RLIMIT_DATA,
        Resource::RLIMIT_FSIZE,
        Resource::RLIMIT_CPU,
        Resource::RLIMIT_NPROC,
    ] {
        if let Ok((_, hard)) = getrlimit(resource) {
            let _ = setrlimit(resource, hard, hard);
        }
    }
}

fn allow_all_cpus() {
    let mut all = CpuSet::new();
    for cpu in 0..CpuSet::count() {
        let _ = all.set(cpu);
    }
    let _ = sched::sched_setaffinity(Pid::this(), &all);
}
