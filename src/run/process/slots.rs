//! This file decides when a stage may start. A stage runs only while it holds a slot.
//!
//! People choose `-j` so that their build stays inside memory. A call therefore owns only what the
//! plain compiler would have used: one slot for each of its threads. Any further slot is an extra.
//! An extra needs a free CPU, free memory and, if the build has a jobserver, a token.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};

use nix::unistd::{SysconfVar, sysconf};

use super::caller::Caller;
use super::jobserver::{Jobserver, Token};
use super::memory::free_memory;
use crate::base::cancel::{Cancelled, POLL};
use crate::base::os::{Env, lock};
use crate::base::procfs;
use crate::base::watchdog;

/// The slots of all the calls that one engine is working on.
#[derive(Default)]
pub struct Slots {
    load: Mutex<Load>,
    /// How many programs run with the least priority, and with no slot.
    pub in_background: Arc<AtomicUsize>,
}

/// What is running now, over all calls.
#[derive(Default)]
struct Load {
    running: usize,
    /// How many of the running stages only wait for another.
    waiting: usize,
    /// How many of the running stages hold an extra.
    extras: usize,
    /// How many of the running stages asked to be alone. No extra starts beside them.
    alone: usize,
    /// The memory that the running stages may yet grow to, in bytes.
    promised_memory: u64,
}

/// One call's claim on the slots.
pub struct Share<'a> {
    slots: &'a Slots,
    /// How many stages the call may run without asking.
    owned: usize,
    cpus: usize,
    /// The call takes no extra while this many are in use over all calls.
    max_extras: usize,
    jobserver: Option<Jobserver>,
    /// This and `extras_in_use` change only while `slots.load` is locked.
    owned_in_use: AtomicUsize,
    extras_in_use: AtomicUsize,
    /// Each call has its own condition variable, because waking the stages of all calls would cost
    /// more as `-j` grows. The stages of other calls see a free extra at their next poll.
    changed: Condvar,
}

/// What a stage needs in order to run.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The expected peak, in bytes.
    pub memory: u64,
    /// Whether no other stage of the call may be running when this one starts. A stage asks for
    /// this when it runs again after the kernel killed it.
    pub alone: bool,
    pub takes_extra: bool,
}

/// The right to run one stage. Dropping it frees the slot.
pub struct Slot<'a> {
    share: &'a Share<'a>,
    demand: Demand,
    pub is_extra: bool,
    _token: Option<Token<'a>>,
}

impl Slots {
    /// Returns the share of a new call. If `threads` is 0, the call owns a slot for each CPU.
    pub fn share(
        &self,
        caller: &Caller,
        env: &Env,
        threads: usize,
        max_extras: Option<usize>,
    ) -> Share<'_> {
        let cpus = caller.cpus();
        Share {
            slots: self,
            owned: if threads == 0 { cpus } else { threads },
            cpus,
            max_extras: max_extras.unwrap_or(usize::MAX),
            jobserver: Jobserver::of(caller.pid, env),
            owned_in_use: AtomicUsize::new(0),
            extras_in_use: AtomicUsize::new(0),
            changed: Condvar::new(),
        }
    }
}

impl Share<'_> {
    /// Waits for a slot. Returns `None` if the wait is cancelled.
    ///
    /// `outranked` says whether a more urgent stage of the same call is waiting. For as long as it
    /// is, this stage takes no slot.
    pub fn acquire(
        &self,
        demand: Demand,
        outranked: impl Fn() -> bool,
        cancelled: Cancelled,
    ) -> Option<Slot<'_>> {
        let mut load = lock(&self.slots.load);
        while !cancelled() {
            if !outranked()
                && let Some(slot) = self.try_take(&mut load, demand)
            {
                return Some(slot);
            }
            load = watchdog::wait_for_thread(&self.changed, load, POLL);
        }
        None
    }

    /// Takes a slot if one is free, and counts it. Dropping the slot undoes the counting.
    fn try_take(&self, load: &mut Load, demand: Demand) -> Option<Slot<'_>> {
        let owned_in_use = self.owned_in_use.load(Relaxed);
        let is_call_idle = owned_in_use + self.extras_in_use.load(Relaxed) == 0;
        if demand.alone && !is_call_idle {
            return None;
        }
        let is_extra = !demand.alone && owned_in_use >= self.owned;
        if is_extra && !(demand.takes_extra && self.has_room_for_extra(load, demand)) {
            return None;
        }
        let token = match &self.jobserver {
            Some(jobserver) if is_extra => Some(jobserver.try_take()?),
            _ => None,
        };

        self.counter(is_extra).fetch_add(1, Relaxed);
        load.running += 1;
        load.extras += usize::from(is_extra);
        load.alone += usize::from(demand.alone);
        load.promised_memory += demand.memory;
        Some(Slot {
            share: self,
            demand,
            is_extra,
            _token: token,
        })
    }

    fn has_room_for_extra(&self, load: &Load, demand: Demand) -> bool {
        load.running - load.waiting < self.cpus
            && load.extras < self.max_extras
            && load.alone == 0
            && has_idle_cpus(1, self.slots.in_background.load(Relaxed))
            && free_memory() >= demand.memory + load.promised_memory
    }

    /// Whether a CPU and this much memory would be left over once the asking stage runs too.
    pub fn has_room_for_background(&self, memory: u64) -> bool {
        let load = lock(&self.slots.load);
        let has_token = |jobserver: &Jobserver| jobserver.try_take().is_some();
        let demand = Demand {
            memory: 2 * memory,
            alone: false,
            takes_extra: true,
        };
        load.running + 2 <= self.cpus
            && self.has_room_for_extra(&load, demand)
            && has_idle_cpus(2, 0)
            && self.jobserver.as_ref().is_none_or(has_token)
    }

    fn counter(&self, is_extra: bool) -> &AtomicUsize {
        if is_extra {
            &self.extras_in_use
        } else {
            &self.owned_in_use
        }
    }

    /// Makes the waiting stages check again. Call it when the answer of an `outranked` changes.
    pub fn wake(&self) {
        // Without the lock, a stage could miss this between its check and its wait.
        let _load = lock(&self.slots.load);
        self.changed.notify_all();
    }
}

impl Slot<'_> {
    /// Lets another stage have the CPU while this one only waits.
    pub fn idle_during<T>(&self, wait: impl FnOnce() -> T) -> T {
        lock(&self.share.slots.load).waiting += 1;
        let result = wait();
        lock(&self.share.slots.load).waiting -= 1;
        result
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut load = lock(&self.share.slots.load);
        self.share.counter(self.is_extra).fetch_sub(1, Relaxed);
        load.running -= 1;
        load.extras -= usize::from(self.is_extra);
        load.alone -= usize::from(self.demand.alone);
        load.promised_memory -= self.demand.memory;
        self.share.changed.notify_all();
    }
}

/// Returns whether `wanted` CPUs have nothing to do, counting every process of the machine but `yielding`
/// ones that give way to any other. If that cannot be found out, the answer is yes.
fn has_idle_cpus(wanted: usize, yielding: usize) -> bool {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN);
    match (procfs::runnable_and_all_threads(), cpus) {
        // One of the runnable threads is the one that is asking.
        (Some((runnable, _)), Ok(Some(cpus))) => {
            runnable as usize + wanted <= cpus as usize + yielding + 1
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owned_slots_ignore_memory_and_extras_do_not() {
        let slots = Slots::default();
        let caller = Caller::of(nix::unistd::Pid::this(), 0, None).unwrap();
        let share = slots.share(&caller, &Env::default(), 2, None);
        let huge = Demand {
            memory: 1 << 60,
            alone: false,
            takes_extra: true,
        };
        let take = |demand| share.try_take(&mut lock(&slots.load), demand);
        let first = take(huge).unwrap();
        let second = take(huge).unwrap();
        assert!(!first.is_extra && !second.is_extra);
        assert!(take(huge).is_none());

        let alone = Demand {
            memory: 0,
            alone: true,
            takes_extra: true,
        };
        drop(first);
        assert!(take(alone).is_none());
        drop(second);
        assert!(take(alone).is_some());
    }
}
