//! This file sends a remote cache's queue from a process that is not the server: at the end of a
//! build, and for calls that have no server.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::client::{Client, Sender};
use super::credentials;
use super::queue::Queue;
use super::uploads::UploadListener;
use crate::config::{Config, Service};
use crate::os::Env;

/// The only argument of the process that sends the queue. Its settings are in its environment.
pub const SENDER_FLAG: &str = "--internal-upload";
const POLL: Duration = Duration::from_millis(10);

/// What is left in the queue after a wait.
#[derive(Default)]
pub struct Unsent {
    pub entries: usize,
    /// The message about the failure that ended the wait, if one did.
    pub fault: Option<String>,
}

fn queue_of<'a>(config: &'a Config, env: &Env) -> Option<(&'a Service, Queue)> {
    let service = config.remote.as_ref().filter(|_| config.uploads())?;
    let queue = Queue::of(&config.dir, credentials::place(service, env));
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
    let total = queue.list().len();
    if total == 0 {
        return Unsent::default();
    }
    let client = Client::new(config, service, env, Sender::ThisProcess, listener);
    let uploads = &client.uploads;
    let mut fault = client.backend().err().map(ToString::to_string);
    if let Ok(backend) = client.backend() {
        uploads.insist();
        // A round can leave new uploads: the stages of a record that the service lacked.
        while fault.is_none() && Instant::now() < deadline && !queue.list().is_empty() {
            uploads.resume(backend);
            while uploads.in_progress() > 0 && Instant::now() < deadline {
                progress(
                    total.saturating_sub(uploads.in_progress()) as u64,
                    total as u64,
                );
                thread::sleep(POLL);
            }
            fault = uploads.take_fault();
        }
    }
    Unsent {
        entries: queue.list().len(),
        fault,
    }
}

/// Starts this program again to send the queue, unless such a process is at work.
pub fn start_sender(config: &Config, env: &Env) -> io::Result<()> {
    let queue = queue_of(config, env);
    if queue
        .and_then(|(_, queue)| queue.lock_for_sender())
        .is_none()
    {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("nvcache").arg(SENDER_FLAG).current_dir("/");
    command.envs(config.sources.path_variables().pairs());
    command.stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(Stdio::null());
    // A build system may wait for the process group of a call, or kill it.
    command.process_group(0).spawn()?;
    Ok(())
}

/// This is the work of that process. It ends when the queue is empty, or gets no shorter.
pub fn send_queue(config: &Config, env: &Env, listener: UploadListener) {
    let Some((service, queue)) = queue_of(config, env) else {
        return;
    };
    let client = Client::new(config, service, env, Sender::ThisProcess, listener);
    let mut tried = Vec::new();
    // The queue is read while the lock is free, so that it cannot get an upload that nobody sends.
    while let (Ok(backend), waiting) = (client.backend(), queue.list())
        && waiting != tried
        && let Some(_lock) = queue.lock_for_sender()
    {
        tried = waiting;
        client.uploads.resume(backend);
        while client.uploads.in_progress() > 0 {
            thread::sleep(POLL);
        }
    }
}
