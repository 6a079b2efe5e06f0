//! This file holds the watchdog, which lets the server tell a slow call from one that is stuck.
//!
//! A call makes progress while it waits for a running program, for a remote within its time limit,
//! or for another call that makes progress. Its own work counts too, for two minutes at a stretch.
//! That work needs no marks in the code, because the kernel tells whether a thread has run.
//!
//! Each thread knows the call that it works for. Outside a server no watchdog looks, so the
//! functions here have no effect.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{Pid, gettid};

use super::os::lock;
use super::procfs::{self, ProcFile, ProcessState};

/// How long a call's own work may go on with no other sign of progress. It is also the limit for a
/// wait on such work in a thread that is not the call's.
pub const LONGEST_WORK: Duration = Duration::from_secs(120);

/// A *step* is a moment at which a call made progress. Steps are numbered across all calls, so one
/// call can take over the latest step of another.
static NEXT_STEP: AtomicU64 = AtomicU64::new(1);

thread_local! {
    static CURRENT: RefCell<Progress> = RefCell::default();
}

/// The handle through which a call's threads report to its watchdog. The default has no watchdog.
#[derive(Clone, Default)]
pub struct Progress(Arc<SignsOfProgress>);

#[derive(Default)]
struct SignsOfProgress {
    latest_step: AtomicU64,
    /// The call's threads, except those that are waiting for another thread.
    workers: Mutex<Vec<Pid>>,
    /// When each of the waits that are now excused runs out.
    deadlines: Mutex<Vec<Instant>>,
}

/// A wait that counts as progress until it is dropped, or its time is up.
pub struct Excuse {
    progress: Progress,
    deadline: Instant,
}

impl Progress {
    /// Returns the progress of the call that this thread works for.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Has this thread do `work` for the call.
    pub fn work<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.set(self.clone());
        self.add_worker();
        let result = work();
        self.remove_worker();
        CURRENT.take();
        result
    }

    fn add_worker(&self) {
        lock(&self.0.workers).push(gettid());
    }

    fn remove_worker(&self) {
        let this_thread = gettid();
        lock(&self.0.workers).retain(|&thread| thread != this_thread);
    }

    fn latest_step(&self) -> u64 {
        self.0.latest_step.load(Relaxed)
    }

    fn reach(&self, step: u64) {
        self.0.latest_step.fetch_max(step, Relaxed);
    }
}

fn new_step() -> u64 {
    NEXT_STEP.fetch_add(1, Relaxed)
}

/// Notes that this thread's call is making progress right now.
pub fn note() {
    CURRENT.with_borrow(|progress| progress.reach(new_step()));
}

/// Notes that this thread's call has come as far as the call that it waits for. This makes no new
/// step, so two calls that wait for each other are still found stuck.
pub fn follow(other: &Progress) {
    CURRENT.with_borrow(|progress| progress.reach(other.latest_step()));
}

/// Excuses a wait of this thread's call, for at most `limit`.
pub fn excuse(limit: Duration) -> Excuse {
    // A setting may hold a limit that is too long to add to the clock.
    const LONGEST: Duration = Duration::from_secs(86_400);
    let progress = Progress::current();
    let deadline = Instant::now() + limit.min(LONGEST);
    lock(&progress.0.deadlines).push(deadline);
    Excuse { progress, deadline }
}

impl Drop for Excuse {
    fn drop(&mut self) {
        let mut deadlines = lock(&self.progress.0.deadlines);
        if let Some(index) = deadlines.iter().position(|&end| end == self.deadline) {
            deadlines.swap_remove(index);
        }
    }
}

/// Waits for news from another thread, for at most `timeout`. Waking up only to wait again is no
/// work, so a deadlock among such waits is noticed.
pub fn wait_for_thread<'a, T>(
    news: &Condvar,
    guard: MutexGuard<'a, T>,
    timeout: Duration,
) -> MutexGuard<'a, T> {
    let progress = Progress::current();
    progress.remove_worker();
    let woken = news.wait_timeout(guard, timeout);
    progress.add_worker();
    woken.unwrap_or_else(PoisonError::into_inner).0
}

/// A watchdog looks at one call at regular intervals. It counts its looks and not the time, so that
/// a machine that was suspended does not make every call look stuck.
#[derive(Default)]
pub struct Watchdog {
    progress: Progress,
    seen_step: u64,
    /// What the kernel said of each worker at the last look.
    seen_workers: Vec<(Pid, ThreadState)>,
    /// The looks that found nothing happening, since the call last did something.
    idle_looks: u32,
    /// The looks since the last step that found only threads at work.
    busy_looks: u32,
}

#[derive(Clone, PartialEq)]
enum ThreadState {
    /// The thread is running, or waits for a CPU or the disk.
    Busy,
    /// The number says how often the thread has gone to sleep.
    Asleep(Option<u64>),
}

impl Watchdog {
    pub const INTERVAL: Duration = Duration::from_secs(2);
    const MAX_IDLE_LOOKS: u32 = 4;
    const MAX_BUSY_LOOKS: u32 = (LONGEST_WORK.as_secs() / Self::INTERVAL.as_secs()) as u32;

    /// Returns a watchdog, and the progress that it watches.
    pub fn new() -> (Self, Progress) {
        let watchdog = Self::default();
        let progress = watchdog.progress.clone();
        (watchdog, progress)
    }

    /// Takes one look. Call this once in each `INTERVAL`.
    pub fn is_stuck(&mut self) -> bool {
        self.look(is_any_other_thread_busy)
    }

    fn look(&mut self, is_process_busy: fn() -> bool) -> bool {
        let has_patience = self.busy_looks < Self::MAX_BUSY_LOOKS;
        if self.progress.latest_step() > self.seen_step || self.is_excused() {
            self.busy_looks = 0;
            self.idle_looks = 0;
        } else if has_patience && self.has_any_worker_run() {
            self.busy_looks += 1;
            self.idle_looks = 0;
        } else if has_patience && is_process_busy() {
            // On an overloaded machine, the call may be waiting for a lock whose holder is waiting
            // for a CPU. This look proves nothing either way.
            self.busy_looks += 1;
        } else {
            self.idle_looks += 1;
        }
        self.seen_step = self.progress.latest_step();
        self.idle_looks >= Self::MAX_IDLE_LOOKS
    }

    fn is_excused(&self) -> bool {
        let now = Instant::now();
        let deadlines = lock(&self.progress.0.deadlines);
        let is_excused = deadlines.iter().any(|&end| end > now);
        if is_excused {
            self.step_for_followers();
        }
        is_excused
    }

    fn has_any_worker_run(&mut self) -> bool {
        let threads = lock(&self.progress.0.workers).clone();
        let with_state = |thread| (thread, state_of(thread));
        let workers: Vec<_> = threads.into_iter().map(with_state).collect();
        let has_run = workers
            .iter()
            .any(|worker| worker.1 == ThreadState::Busy || !self.seen_workers.contains(worker));
        self.seen_workers = workers;
        if has_run {
            self.step_for_followers();
        }
        has_run
    }

    /// Turns an excuse or a busy thread into a step, because a call that follows this one sees only
    /// steps.
    fn step_for_followers(&self) {
        self.progress.reach(new_step());
    }
}

fn is_any_other_thread_busy() -> bool {
    let this_thread = gettid();
    procfs::numbers_in("/proc/self/task")
        .map(Pid::from_raw)
        .any(|thread| thread != this_thread && state_of(thread) == ThreadState::Busy)
}

/// A thread counts as busy if nothing can be found out about it.
fn state_of(thread: Pid) -> ThreadState {
    let status = ProcFile::read(format!("/proc/self/task/{thread}/status"));
    match status.state() {
        Some(ProcessState::Asleep) => {
            ThreadState::Asleep(status.number("voluntary_ctxt_switches:"))
        }
        _ => ThreadState::Busy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the number of the look that finds the call stuck, if one of the first 200 does.
    fn looks_until_stuck(watchdog: &mut Watchdog, mut between: impl FnMut()) -> Option<u32> {
        (1..200).find(|_| {
            between();
            watchdog.look(|| false)
        })
    }

    #[test]
    fn work_that_never_starts_is_stuck_soon_and_work_that_never_ends_later() {
        let (mut watchdog, _) = Watchdog::new();
        assert_eq!(looks_until_stuck(&mut watchdog, || ()), Some(4));

        let (mut watchdog, progress) = Watchdog::new();
        let spinning = progress.work(|| looks_until_stuck(&mut watchdog, || ()));
        assert_eq!(spinning, Some(64));

        let (mut watchdog, _) = Watchdog::new();
        let behind_busy_threads = (1..200).find(|_| watchdog.look(|| true));
        assert_eq!(behind_busy_threads, Some(64));
    }

    #[test]
    fn steps_and_excuses_count_while_they_last() {
        let (mut watchdog, progress) = Watchdog::new();
        let stepping = || progress.work(note);
        assert_eq!(looks_until_stuck(&mut watchdog, stepping), None);

        let long = progress.work(|| excuse(Duration::MAX));
        let _expired = progress.work(|| excuse(Duration::ZERO));
        assert_eq!(looks_until_stuck(&mut watchdog, || ()), None);
        drop(long);
        assert_eq!(looks_until_stuck(&mut watchdog, || ()), Some(4));
    }

    #[test]
    fn a_call_that_waits_for_another_is_stuck_only_if_that_one_is() {
        let (mut watchdog, waiter) = Watchdog::new();
        let (_, other) = Watchdog::new();
        let behind_a_live_call = || {
            other.work(note);
            waiter.work(|| follow(&other));
        };
        assert_eq!(looks_until_stuck(&mut watchdog, behind_a_live_call), None);
        let in_a_circle = || {
            other.work(|| follow(&waiter));
            waiter.work(|| follow(&other));
        };
        assert_eq!(looks_until_stuck(&mut watchdog, in_a_circle), Some(4));
    }
}
