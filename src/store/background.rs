//! This file runs a store's upkeep, which is eviction and the trimming of notes, where no call
//! waits for it: on a thread, or in a process of its own if this one is about to end.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::{io, thread};

use super::disk::Disk;
use crate::base::os::lock;

/// The first argument of the process that does the upkeep. The cache directory and the limit, as
/// JSON, follow it.
pub const UPKEEP_FLAG: &str = "--internal-upkeep";

/// The thread that does the upkeep. It exists only while there is work.
#[derive(Default)]
pub struct Upkeep(Arc<Queue>);

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    became_idle: Condvar,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// The thread is at work. It goes on with this store afterwards, if one was asked for.
    Working(Option<Disk>),
}

impl Upkeep {
    /// If no thread can be started, the work is left for a later call to ask for.
    pub fn start(&self, disk: &Disk) {
        let mut state = lock(&self.0.state);
        if let State::Idle = *state {
            let queue = Arc::clone(&self.0);
            let builder = thread::Builder::new().name("nvcache upkeep".into());
            if builder.spawn(move || queue.work()).is_err() {
                return;
            }
        }
        *state = State::Working(Some(disk.clone()));
    }

    pub fn wait(&self) {
        let state = lock(&self.0.state);
        let is_working = |state: &mut State| matches!(state, State::Working(_));
        drop(self.0.became_idle.wait_while(state, is_working));
    }
}

impl Queue {
    fn work(&self) {
        while let Some(disk) = self.next() {
            // A panic must not leave the state at `Working` for good.
            let _ = std::panic::catch_unwind(|| disk.do_upkeep());
        }
    }

    fn next(&self) -> Option<Disk> {
        let mut state = lock(&self.state);
        if let State::Working(next @ Some(_)) = &mut *state {
            return next.take();
        }
        *state = State::Idle;
        self.became_idle.notify_all();
        None
    }
}

impl Disk {
    pub fn do_upkeep(&self) {
        if let Err(error) = self.keep_within_limit() {
            tracing::warn!("cannot evict from {}: {error}", self.root.display());
        }
        if self.are_notes_due() {
            self.trim_notes();
        }
        self.remove_abandoned_files();
    }

    /// Starts this program again to do the upkeep, and does not wait for it.
    pub fn start_upkeep_process(&self) -> io::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0("nvcache").arg(UPKEEP_FLAG);
        command.arg(std::path::absolute(self.cache_dir())?);
        command.arg(serde_json::to_string(&self.limit)?);
        command.current_dir("/").env_clear();
        command.stdin(Stdio::null());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // A build system may wait for the process group of a call, or kill it.
        command.process_group(0).spawn()?;
        Ok(())
    }
}
