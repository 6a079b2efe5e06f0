//! This file runs an *errand*: actions that no call waits for, on a CPU that would otherwise be idle. One errand
//! runs at a time, with the least priority. It is killed when memory runs short or the server stops.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use bstr::BString;
use tempfile::TempDir;

use super::process::caller::Caller;
use super::process::child::Process;
use super::process::memory::spare_memory;
use crate::base::os::{Env, lock};
use crate::report::{self, Running};

/// This gets the CPU time of each action, if all have succeeded and printed nothing.
pub type OnSuccess = Box<dyn FnOnce(&[u64]) + Send>;

/// One action, in a form that outlasts its call.
pub struct Step {
    pub program: PathBuf,
    pub argv: Vec<BString>,
    pub cwd: PathBuf,
    pub env: Env,
}

/// The actions that run one after the other, and all that they need.
pub struct Errand {
    pub steps: Vec<Step>,
    pub caller: Caller,
    /// This holds the inputs.
    pub _scratch: TempDir,
    pub source: String,
    pub label: String,
}

#[derive(Default)]
pub struct Background {
    current: Mutex<Option<(JoinHandle<()>, Running)>>,
    must_stop: Arc<AtomicBool>,
}

impl Background {
    pub fn running(&self) -> Option<Running> {
        let current = lock(&self.current);
        let (thread, running) = current.as_ref()?;
        (!thread.is_finished()).then(|| running.clone())
    }

    /// Returns whether the errand has been started. `count` is one higher while it runs.
    pub fn start(&self, errand: Errand, count: Arc<AtomicUsize>, on_success: OnSuccess) -> bool {
        let mut current = lock(&self.current);
        if current
            .as_ref()
            .is_some_and(|(thread, _)| !thread.is_finished())
        {
            return false;
        }
        let running = Running {
            source: errand.source.clone(),
            stage: errand.label.clone(),
            place: "idle".into(),
            start: report::now(),
        };
        let must_stop = self.must_stop.clone();
        let builder = thread::Builder::new().name("nvcache background".into());
        let thread = builder.spawn(move || {
            count.fetch_add(1, Relaxed);
            if let Some(millis) = errand.run(&must_stop) {
                on_success(&millis);
            }
            count.fetch_sub(1, Relaxed);
        });
        *current = thread.ok().map(|thread| (thread, running));
        current.is_some()
    }

    /// Kills the errand, and waits until its files are gone.
    pub fn stop(&self) {
        self.must_stop.store(true, Relaxed);
        if let Some((thread, _)) = lock(&self.current).take() {
            let _ = thread.join();
        }
    }
}

impl Errand {
    fn run(&self, must_stop: &AtomicBool) -> Option<Vec<u64>> {
        let caller = self.caller.with_least_priority();
        let is_unwanted = || must_stop.load(Relaxed) || spare_memory().is_none();
        let run_step = |step: &Step| {
            let process = Process {
                program: &step.program,
                argv: &step.argv,
                cwd: &step.cwd,
                env: &step.env,
                inherited: &[],
            };
            let finished = process.run(&caller, &is_unwanted).ok()??;
            let is_silent = finished.stdout.is_empty() && finished.stderr.is_empty();
            (finished.status.success() && is_silent).then_some(finished.cpu_millis)
        };
        self.steps.iter().map(run_step).collect()
    }
}
