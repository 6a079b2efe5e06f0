//! Frees a new server from what it inherited from the build that started it.

use std::path::Path;

use nix::sched::{self, CpuSet};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::Pid;

/// The server's first act, before it has a second thread.
pub fn detach() {
    // A pipe or a jobserver that stayed open here would keep `make | tee` from ending.
    let open: Vec<i32> = crate::files::children(Path::new("/proc/self/fd"))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { nix::libc::close(descriptor) };
    }
    for signal in [
        Signal::SIGCHLD,
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGQUIT,
        Signal::SIGHUP,
    ] {
        // SAFETY: no handler is installed, only the default restored.
        let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
    }
    let _ = SigSet::empty().thread_set_mask();
    for resource in [
        Resource::RLIMIT_NOFILE,
        Resource::RLIMIT_AS,
        Resource::RLIMIT_DATA,
        Resource::RLIMIT_FSIZE,
        Resource::RLIMIT_CPU,
        Resource::RLIMIT_NPROC,
    ] {
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
    let mut all = CpuSet::new();
    (0..CpuSet::count()).for_each(|cpu| _ = all.set(cpu));
    let _ = sched::sched_setaffinity(Pid::from_raw(0), &all);
}
