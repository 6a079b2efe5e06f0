//! This file starts and stops the server, and sends it the commands that other subcommands need.

use anstream::println;
use anyhow::{Context, Result, bail};

use crate::config::Config;
use crate::os::Env;
use crate::wire::client::Client;
use crate::wire::protocol::{Command, Reply, Status};

pub fn start_server(config: &Config, env: &Env) -> Result<()> {
    let client = Client::connect_or_start(config, env).context("cannot start the server")?;
    let status = ask(client, &Command::Status)?;
    println!("The server is running, as process {}.", status.pid);
    Ok(())
}

pub fn stop_server(config: &Config, env: &Env) -> Result<()> {
    match ask_if_running(config, env, &Command::Stop)? {
        Some(_) => eprintln!("The server has stopped."),
        None => eprintln!("No server is running."),
    }
    Ok(())
}

/// Sends a command to the server. Returns `None` if no server is running, and starts none.
pub fn ask_if_running(config: &Config, env: &Env, command: &Command) -> Result<Option<Status>> {
    match Client::connect(config, env)? {
        Some(client) => Ok(Some(ask(client, command)?)),
        None => Ok(None),
    }
}

/// Sends a command that the server answers with its status.
pub fn ask(client: Client, command: &Command) -> Result<Status> {
    match client.ask(command)? {
        Reply::Status(status) => Ok(status),
        _ => bail!("the server's answer is not understood"),
    }
}
