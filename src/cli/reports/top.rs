//! This file implements `nvcache top`, a live view of the stages that the server is running, and of
//! the front ends that it keeps.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstream::{print, println};
use anyhow::Result;

use crate::base::os::Env;
use crate::cli::cache::control;
use crate::cli::style::{self, BOLD, paint, printable};
use crate::config::Config;
use crate::daemon::wire::protocol::{Command, Status};
use crate::report::KeptProcess;

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";

pub fn show(config: &Config, env: &Env, once: bool) -> Result<()> {
    loop {
        let screen = match control::ask_if_running(config, env, &Command::Status)? {
            Some(status) => render(status),
            None => "No server is running.\n".into(),
        };
        if once || !io::stdout().is_terminal() {
            print!("{screen}");
            return Ok(());
        }
        // This avoids `anstream`, which would drop the sequence under `NO_COLOR`.
        io::stdout().write_all(CLEAR_SCREEN)?;
        println!("{screen}\nCtrl-C ends this view.");
        std::thread::sleep(REFRESH_INTERVAL);
    }
}

fn render(mut status: Status) -> String {
    let summary = format!(
        "{}, {} running, {} waiting",
        style::count(status.calls as u64, "call", "calls"),
        style::count(status.running.len() as u64, "stage", "stages"),
        style::count(status.waiting_uploads as u64, "upload", "uploads"),
    );
    let heading = paint(BOLD, row("TIME", "STAGE", "SLOT", "SOURCE"));
    let mut screen = format!("{summary}\n\n{heading}\n");
    status.running.sort_by_key(|running| running.start);
    for running in status.running {
        let time = style::time_since(running.start);
        screen += &row(&time, &running.stage, &running.place, &running.source);
        screen.push('\n');
    }
    screen + &render_kept(&status.kept)
}

/// The most recently used process comes first.
fn render_kept(kept: &[KeptProcess]) -> String {
    if kept.is_empty() {
        return String::new();
    }
    let row = |size: &str, stage: &str, forks: &str, spared: &str, source: &str| {
        format!(
            "{size:>11}  {stage:<22}{forks:>5}{spared:>12}  {}",
            printable(source)
        )
    };
    let count = style::count(kept.len() as u64, "front end is", "front ends are");
    let size = style::size(kept.iter().map(|process| process.bytes).sum());
    let heading = paint(
        BOLD,
        row("MEMORY", "STAGE", "FORKS", "SPARED", "HEADERS OF"),
    );
    let mut screen = format!("\n{count} kept with parsed headers, in {size}\n\n{heading}\n");
    for process in kept.iter().rev() {
        let spared = style::millis(process.forks * process.millis);
        let (size, forks) = (style::size(process.bytes), process.forks.to_string());
        screen += &row(&size, &process.stage, &forks, &spared, &process.source);
        screen.push('\n');
    }
    screen
}

fn row(time: &str, stage: &str, slot: &str, source: &str) -> String {
    format!("{time:>11}  {stage:<24}{slot:<8}{}", printable(source))
}
