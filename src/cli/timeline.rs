//! Where the time goes: `nvcache trace` afterwards, and `nvcache top` meanwhile.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anstream::{print, println};
use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::style::{self, BOLD, PLAIN, paint};
use crate::config::Config;
use crate::os::Env;
use crate::report::{self, journal};
use crate::wire::protocol::{Command, Status};

/// Slices on one track must not overlap, so each takes the first track that is free.
#[derive(Default)]
struct Tracks(Vec<u64>);

impl Tracks {
    fn place(&mut self, start: u64, micros: u64) -> usize {
        let track = self
            .0
            .iter()
            .position(|&busy_until| busy_until <= start)
            .unwrap_or(self.0.len());
        self.0.resize(self.0.len().max(track + 1), 0);
        self.0[track] = start + micros;
        track + 1
    }
}

/// Writes the Trace Event format.
pub fn trace(config: &Config, file: &Path) -> Result<()> {
    let calls = journal::last_build(&config.dir);
    ensure!(
        !calls.is_empty(),
        "no call has reached the cache in {}",
        config.dir.display()
    );
    let mut slices = Vec::new();
    for call in &calls {
        let source = call.source.rsplit('/').next().unwrap_or_default();
        slices.push((
            call.start,
            call.micros,
            0,
            source.to_owned(),
            json!({ "output": call.output, "outcome": call.outcome, "causes": call.causes }),
        ));
        for stage in &call.stages {
            slices.push((
                stage.start,
                stage.micros,
                1,
                stage.name(),
                json!({ "source": call.source, "outcome": stage.outcome }),
            ));
        }
    }
    slices.sort_by_key(|slice| slice.0);
    let (origin, mut tracks) = (slices[0].0, [Tracks::default(), Tracks::default()]);
    let group = |(group, name)| json!({ "ph": "M", "name": "process_name", "pid": group, "args": { "name": name } });
    let slices = slices.into_iter().map(|(start, micros, group, name, args)| {
        let track = tracks[group].place(start, micros) + group * 10_000;
        json!({ "ph": "X", "name": name, "ts": start - origin, "dur": micros, "pid": group + 1, "tid": track, "args": args })
    });
    let events: Vec<_> = [(1, "calls"), (2, "stages")]
        .into_iter()
        .map(group)
        .chain(slices)
        .collect();
    std::fs::write(file, json!({ "traceEvents": events }).to_string())
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!(
        "Wrote {} to {}. Open it at https://ui.perfetto.dev.",
        style::count(calls.len() as u64, "call", "calls"),
        file.display()
    );
    Ok(())
}

pub fn top(config: &Config, env: &Env, once: bool) -> Result<()> {
    loop {
        let screen = super::ask_server(config, env, &Command::Status)?
            .map_or("No server is running.\n".into(), render);
        if once || !std::io::stdout().is_terminal() {
            print!("{screen}");
            return Ok(());
        }
        // Past the colour filter, which would take the cursor's movement for a colour.
        std::io::Write::write_all(&mut std::io::stdout(), b"\x1b[H\x1b[J")?;
        println!("{screen}\nCtrl-C ends this view.");
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn render(mut status: Status) -> String {
    status.running.sort_by_key(|stage| stage.start);
    let mut screen = format!(
        "{} calls, {} stages running, {} uploads waiting\n\n",
        status.calls,
        status.running.len(),
        status.waiting_uploads
    );
    screen += &(paint(
        BOLD,
        format_args!("{:>11}  {:<22}{:<8}SOURCE", "TIME", "STAGE", "SLOT"),
    ) + "\n");
    for stage in status.running {
        let time = style::duration(report::now().saturating_sub(stage.start) / 1000);
        screen += &format!(
            "{time:>11}  {:<22}{:<8}{}\n",
            stage.stage,
            stage.place,
            paint(PLAIN, stage.source)
        );
    }
    screen
}
