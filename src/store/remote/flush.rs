//! This file sends a remote cache's queue from a process that is not the server: at the end of a
//! build, and for calls that have no server.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::backend::credentials;
use super::client::{RemoteClient, UploadListener};
use super::queue::{Notice, UploadQueue};
use crate::base::background;
use crate::base::os::{Env, lock};
use crate::config::{Config, Service};
use crate::store::net::NetFailure;
use crate::store::remote_tier::Upload;

/// The only argument of the process that sends the queue. Its settings are in its environment.
pub const SENDER_FLAG: &str = "--internal-upload";
const POLL: Duration = Duration::from_millis(10);
/// If a throttling service takes nothing in a round, it gets this many more, of some seconds each.
const RETRIES_WHILE_THROTTLED: u32 = 4;

/// What is left in the queue after a wait.
#[derive(Default)]
pub struct Unsent {
    pub entries: usize,
    /// The message about the last failure, or about an entry that was dropped.
    pub fault: Option<String>,
}

fn queue_of<'a>(config: &'a Config, env: &Env) -> Option<(&'a Service, UploadQueue)> {
    let service = config.remote.as_ref().filter(|_| config.uploads())?;
    let queue = UploadQueue::of(&config.dir, credentials::place(service, env));
    Some((service, queue))
}

/// Sends the queue, even to a service that is resting, until `deadline`. `progress` is called with
/// the number of entries done and the number of all.
pub fn flush(
    config: &Config,
    env: &Env,
    deadline: Instant,
    listener: UploadListener,
    progress: impl Fn(u64, u64),
) -> Unsent {
    let Some((service, queue)) = queue_of(config, env) else {
        return Unsent::default();
    };
    let mut fault = None;
    if !queue.list().is_empty() {
        let client = RemoteClient::new(config, service, env, listener);
        let failure = match &client.backend {
            Ok(_) => send_in_rounds(&client, deadline, progress),
            Err(failure) => Some(failure.clone()),
        };
        fault = failure.map(|failure| client.describe(format!("cannot upload: {failure}")));
    }
    // The caller reports what is unsent, so a waiting warning about a failure would repeat that.
    queue.take(Notice::Failure);
    let entries = queue.list().len();
    let fault = fault.filter(|_| entries > 0);
    Unsent {
        entries,
        fault: fault.or_else(|| queue.take(Notice::Refusal)),
    }
}

/// A round tries the whole queue, up to its first failure. Returns the last failure.
fn send_in_rounds(
    client: &Arc<RemoteClient>,
    deadline: Instant,
    progress: impl Fn(u64, u64),
) -> Option<NetFailure> {
    let queued = || HashSet::<Upload>::from_iter(client.queue.list());
    let mut waiting = queued();
    let total = waiting.len();
    let mut failure = None;
    let mut fruitless_rounds = 0;
    while !waiting.is_empty() && Instant::now() < deadline {
        // The end of a CI job is an upload's last chance.
        client.uploads.insists.store(true, Relaxed);
        client.resume_uploads();
        while client.uploads_in_progress() > 0 && Instant::now() < deadline {
            let done = total.saturating_sub(client.uploads_in_progress());
            progress(done as u64, total as u64);
            thread::sleep(POLL);
        }
        let latest = lock(&client.uploads.last_failure).take();
        let is_throttled = latest.as_ref().is_some_and(NetFailure::is_passing);
        failure = latest.or(failure);
        let before = std::mem::replace(&mut waiting, queued());
        if waiting != before {
            fruitless_rounds = 0;
        } else if is_throttled && fruitless_rounds < RETRIES_WHILE_THROTTLED {
            fruitless_rounds += 1;
        } else {
            break;
        }
    }
    failure
}

/// Starts this program again to send the queue, unless such a process is at work.
pub fn start_sender(config: &Config, env: &Env) -> io::Result<()> {
    let is_needed = queue_of(config, env).is_some_and(|(_, it)| it.lock_for_sender().is_some());
    if !is_needed {
        return Ok(());
    }
    let mut command = background::command(SENDER_FLAG)?;
    command.envs(credentials::anchored(env, &config.cwd).pairs());
    command.envs(config.sources.path_variables().pairs());
    command.spawn()?;
    Ok(())
}

/// Sends the queue, in the process that [`start_sender`] starts. It ends when the queue is empty,
/// or gets no shorter.
pub fn send_queue(config: &Config, env: &Env, listener: UploadListener) {
    let Some((service, queue)) = queue_of(config, env) else {
        return;
    };
    let client = RemoteClient::new(config, service, env, listener);
    let mut tried = Vec::new();
    // A call that finds the lock held starts no sender. So the queue is read again after each
    // release of the lock, or that call's upload would be left behind.
    while let (Ok(_), waiting) = (&client.backend, queue.list())
        && waiting != tried
        && let Some(_lock) = queue.lock_for_sender()
    {
        tried = waiting;
        client.resume_uploads();
        while client.uploads_in_progress() > 0 {
            thread::sleep(POLL);
        }
    }
}
