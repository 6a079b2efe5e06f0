//! Decides when a stage may start.
//!
//! People choose `-j` to stay inside memory, so a call owns what nvcc would have used: one slot, or its `--threads`.
//! Any more is an extra, and needs a free CPU, free memory and, if the build has a jobserver, a token.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};

use super::caller::Caller;
use super::jobserver::{Jobserver, Token};
use super::{Cancelled, POLL, machine};
use crate::os::{Env, lock};

#[derive(Default)]
pub struct Slots {
    load: Mutex<Load>,
    changed: Condvar,
}

#[derive(Default)]
struct Load {
    running: usize,
    extras: usize,
    /// Stages being rerun after the kernel killed them. No extra starts beside them.
    alone: usize,
    /// What the running stages may yet grow to.
    promised_memory: u64,
}

/// One call's claim on the slots.
pub struct Share<'a> {
    slots: &'a Slots,
    owned: usize,
    cpus: usize,
    max_extras: usize,
    jobserver: Option<Jobserver>,
    /// Changed only under the lock of `slots`.
    owned_in_use: AtomicUsize,
    extras_in_use: AtomicUsize,
}

#[derive(Clone, Copy)]
pub struct Need {
    pub memory: u64,
    pub alone: bool,
}

pub struct Slot<'a> {
    share: &'a Share<'a>,
    need: Need,
    pub is_extra: bool,
    _token: Option<Token<'a>>,
}

impl Slots {
    /// `threads` of 0 means one per CPU, as for nvcc.
    pub fn share(
        &self,
        caller: &Caller,
        env: &Env,
        threads: usize,
        max_extras: Option<usize>,
    ) -> Share<'_> {
        Share {
            slots: self,
            owned: if threads == 0 { caller.cpus() } else { threads },
            cpus: caller.cpus(),
            max_extras: max_extras.unwrap_or(usize::MAX),
            jobserver: Jobserver::of(caller.pid, env),
            owned_in_use: AtomicUsize::new(0),
            extras_in_use: AtomicUsize::new(0),
        }
    }
}

impl Share<'_> {
    /// Waits for a slot, and for as long as the stage is `outranked` by another of its call.
    pub fn acquire(
        &self,
        need: Need,
        outranked: impl Fn() -> bool,
        cancelled: Cancelled,
    ) -> Option<Slot<'_>> {
        let mut load = lock(&self.slots.load);
        while !cancelled() {
            if let Some(slot) = (!outranked())
                .then(|| self.try_acquire(&load, need))
                .flatten()
            {
                self.counter(slot.is_extra).fetch_add(1, Relaxed);
                load.running += 1;
                load.extras += usize::from(slot.is_extra);
                load.alone += usize::from(need.alone);
                load.promised_memory += need.memory;
                return Some(slot);
            }
            load = self
                .slots
                .changed
                .wait_timeout(load, POLL)
                .unwrap_or_else(|poisoned| poisoned.into_inner())
                .0;
        }
        None
    }

    fn try_acquire(&self, load: &Load, need: Need) -> Option<Slot<'_>> {
        let (owned_in_use, extras_in_use) = (
            self.owned_in_use.load(Relaxed),
            self.extras_in_use.load(Relaxed),
        );
        let slot = |is_extra, token| {
            Some(Slot {
                share: self,
                need,
                is_extra,
                _token: token,
            })
        };
        if need.alone {
            return if owned_in_use + extras_in_use == 0 {
                slot(false, None)
            } else {
                None
            };
        }
        if owned_in_use < self.owned {
            return slot(false, None);
        }
        let has_room = load.running < self.cpus
            && load.extras < self.max_extras
            && load.alone == 0
            && machine::has_idle_cpu()
            && machine::free_memory() >= need.memory + load.promised_memory;
        match &self.jobserver {
            _ if !has_room => None,
            Some(jobserver) => slot(true, Some(jobserver.try_take()?)),
            None => slot(true, None),
        }
    }

    fn counter(&self, is_extra: bool) -> &AtomicUsize {
        if is_extra {
            &self.extras_in_use
        } else {
            &self.owned_in_use
        }
    }

    /// Has the waiting stages look again, after a change in who outranks whom.
    pub fn wake(&self) {
        let _load = lock(&self.slots.load);
        self.slots.changed.notify_all();
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut load = lock(&self.share.slots.load);
        self.share.counter(self.is_extra).fetch_sub(1, Relaxed);
        load.running -= 1;
        load.extras -= usize::from(self.is_extra);
        load.alone -= usize::from(self.need.alone);
        load.promised_memory -= self.need.memory;
        self.share.slots.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owned_slots_ignore_memory_and_extras_do_not() {
        let (slots, caller) = (
            Slots::default(),
            Caller::of(nix::unistd::Pid::this(), 0, None).unwrap(),
        );
        let share = slots.share(&caller, &Env::default(), 2, None);
        let need = Need {
            memory: 1 << 60,
            alone: false,
        };
        let owned = [(); 2].map(|()| share.acquire(need, || false, &|| false).unwrap());
        assert!(owned.iter().all(|slot| !slot.is_extra));
        assert!(share.try_acquire(&Load::default(), need).is_none());
        assert!(
            share
                .try_acquire(
                    &Load::default(),
                    Need {
                        memory: 0,
                        alone: true
                    }
                )
                .is_none()
        );
    }
}
