//! This file runs a store's upkeep, which is eviction and the trimming of notes, where no call
//! waits for it: on a thread, or in a process of its own if this one is about to end.

use std::sync::{Arc, Mutex};
use std::{io, thread};

use super::disk::Disk;
use crate::base::background;
use crate::base::os::lock;
use crate::store::notes;

/// The first argument of the process that does the upkeep. The cache directory and the limit, as
/// JSON, follow it.
pub const UPKEEP_FLAG: &str = "--internal-upkeep";

/// Does the upkeep on threads that exist only while there is work. At most one of them works, and
/// one more waits for its turn.
#[derive(Clone, Default)]
pub struct Upkeep {
    /// The store whose upkeep has been asked for, and has not begun.
    due: Arc<Mutex<Option<Disk>>>,
    turn: Arc<Mutex<()>>,
}

impl Upkeep {
    /// If no thread can be started, nothing happens, and a later call asks again.
    pub fn start(&self, disk: &Disk) {
        let mut due = lock(&self.due);
        if due.is_none() {
            let this = self.clone();
            let builder = thread::Builder::new().name("nvcache upkeep".into());
            if builder.spawn(move || this.finish()).is_err() {
                return;
            }
        }
        *due = Some(disk.clone());
    }

    /// Waits for the upkeep that is under way, and then does any that is still due.
    pub fn finish(&self) {
        let _turn = lock(&self.turn);
        let due = lock(&self.due).take();
        // A panic must not reach a program that uses the library.
        let _ = std::panic::catch_unwind(|| due.as_ref().map(Disk::do_upkeep));
    }
}

impl Disk {
    /// `has_grown` says whether the caller has written to the store.
    pub fn needs_upkeep(&self, has_grown: bool) -> bool {
        let is_too_large = has_grown && self.exceeded_limit().is_some();
        is_too_large || notes::need_trimming(self.cache_dir(), self.limit)
    }

    pub fn do_upkeep(&self) {
        if let Err(error) = self.keep_within_limit() {
            tracing::warn!("cannot evict from {}: {error}", self.root.display());
        }
        if notes::need_trimming(self.cache_dir(), self.limit) {
            notes::trim_all(self.cache_dir(), self.limit);
        }
        self.remove_abandoned_files();
    }

    /// Starts this program again to do the upkeep, and does not wait for it.
    pub fn start_upkeep_process(&self) -> io::Result<()> {
        let mut command = background::command(UPKEEP_FLAG)?;
        command.arg(std::path::absolute(self.cache_dir())?);
        command.arg(serde_json::to_string(&self.limit)?);
        command.env_clear().spawn()?;
        Ok(())
    }
}
