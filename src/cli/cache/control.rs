//! This file starts and stops the server, and sends it the commands that other subcommands need.

use std::time::{Duration, Instant};

use anstream::println;
use anyhow::{Context, Result};

use crate::base::os::Env;
use crate::cli::style;
use crate::config::Config;
use crate::daemon::shim;
use crate::daemon::wire::client::ServerClient;
use crate::daemon::wire::protocol::{Command, Status};
use crate::report;
use crate::store::remote;

/// `upload_wait` is capped at this, because adding a huge duration to the clock would panic.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

pub fn start_server(config: &Config, env: &Env) -> Result<()> {
    let client = ServerClient::connect_or_start(config, env).context("cannot start the server")?;
    let status = client.ask(&Command::Status)?;
    println!("The server is running, as process {}.", status.pid);
    Ok(())
}

pub fn stop_server(config: &Config, env: &Env) -> Result<()> {
    match after_uploads(config, env, Command::Stop)? {
        Some(_) => eprintln!("The server has stopped."),
        None => eprintln!("No server is running."),
    }
    let queued = remote::queued_uploads(&config.dir) as u64;
    if config.remote.is_none() && queued > 0 {
        let entries = style::count(queued, "entry was", "entries were");
        shim::warn(&format!(
            "{entries} not sent, since NVCACHE_REMOTE is not set here"
        ));
    }
    Ok(())
}

/// Sends the queued uploads for no longer than `upload_wait`, and says what is left. The server, which
/// may have uploads for another remote, gets the rest of that time with `command`.
pub fn after_uploads(
    config: &Config,
    env: &Env,
    command: fn(Duration) -> Command,
) -> Result<Option<Status>> {
    let deadline = Instant::now() + config.upload_wait.min(LONGEST_WAIT);
    let counter = report::upload_counter(&config.dir);
    let unsent = remote::flush(config, env, deadline, counter, style::progress_callback());
    let time_left = match unsent.entries {
        0 => deadline.saturating_duration_since(Instant::now()),
        _ => Duration::ZERO,
    };
    let status = ask_if_running(config, env, &command(time_left));

    let in_server = status.iter().flatten().map(|it| it.waiting_uploads).sum();
    let entries = unsent.entries.max(in_server) as u64;
    if entries > 0 {
        let entries = style::count(entries, "entry was", "entries were");
        let cause = unsent.fault.unwrap_or("upload_wait is over".into());
        shim::warn(&format!(
            "{entries} not sent, and will be by a later build: {cause}"
        ));
    } else if let Some(fault) = unsent.fault {
        shim::warn(&fault);
    }
    status
}

/// Sends a command to the server. Returns `None` if no server is running, and starts none.
pub fn ask_if_running(config: &Config, env: &Env, command: &Command) -> Result<Option<Status>> {
    let client = ServerClient::connect(config, env)?;
    Ok(client.map(|client| client.ask(command)).transpose()?)
}
