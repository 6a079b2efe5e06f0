//! This file makes a precompiled header, and tries it on the source that has asked for it. The header is
//! stored only if that gives the bytes which the call has got without it.
//!
//! On an idle CPU this goes on beside the call, and after it. Otherwise the call does it when it has its result.

use std::fs;
use std::sync::mpsc::{self, Receiver, Sender};

use bstr::ByteSlice;
use tempfile::{TempDir, TempPath};

use super::demand::{self, Urgency, Wanted};
use super::headers::{self, Headers};
use crate::base::digest::Digest;
use crate::cpp::markers;
use crate::cpp::outline::Border;
use crate::engine::Task;
use crate::plan::{Action, Caching, Decision, Outcome, Stop};
use crate::store::Disk;

/// The call's part in a trial. Dropping it gives the trial up.
pub struct Trial {
    expected: Sender<Digest>,
    /// `None` if this is being done in the background.
    work: Option<([Action; 2], Candidate)>,
}

/// A precompiled header on its way into the store.
struct Candidate {
    disk: Disk,
    /// The last of these is its cut.
    borders: Vec<Border>,
    header: TempPath,
    /// The output of the compile that tries it, and what that must be.
    output: TempPath,
    expected: Receiver<Digest>,
    _link: TempDir,
}

impl Trial {
    /// A stored header covers the first `covered_bytes` of the text already.
    pub fn start(
        task: &Task,
        headers: &Headers,
        wanted: Wanted,
        covered_bytes: usize,
    ) -> Decision<Self> {
        if task.entries.store.disk.room_for_precompiled() == 0 {
            demand::withdraw(wanted);
            return Err("the cache is read-only".into());
        }
        let cut = headers
            .cut_up_to(wanted.border)
            .filter(|cut| cut.offset > covered_bytes);
        let cut = cut.ok_or("the headers have a pragma or an attribute that gcc may not save")?;

        if !task.mode.shortcuts.are_forced() {
            let (actions, candidate, expected) = prepare(task, headers, cut)?;
            let on_success = Box::new(|millis: &[u64]| candidate.store_if_right(millis[0]));
            if task.runner.start_in_background(&actions, on_success) {
                return Ok(Self {
                    expected,
                    work: None,
                });
            }
        }
        if wanted.urgency == Urgency::OnlyIfIdle {
            demand::withdraw(wanted);
            return Err("no CPU is idle to precompile the headers".into());
        }
        let (actions, candidate, expected) = prepare(task, headers, cut)?;
        let work = Some((actions, candidate));
        Ok(Self { expected, work })
    }

    /// `result` is what the call has got without the new header.
    pub fn finish(self, task: &mut Task, result: &Outcome) -> Result<(), Stop> {
        let _ = self
            .expected
            .send(without_markers(result.only_file().bytes()));
        let Some((actions, candidate)) = self.work else {
            return Ok(());
        };
        let mut millis = Vec::new();
        for action in &actions {
            let outcome = task.try_unless(action, &|| false)?;
            let Some(run) = outcome
                .filter(|it| it.messages.is_empty())
                .and_then(|it| it.run)
            else {
                return Ok(());
            };
            millis.push(run.cpu_millis);
        }
        candidate.store_if_right(millis[0]);
        Ok(())
    }
}

/// The first action makes the header, and the second tries it.
fn prepare(
    task: &Task,
    headers: &Headers,
    cut: Border,
) -> Decision<([Action; 2], Candidate, Sender<Digest>)> {
    let disk = &task.entries.store.disk;
    let stage = || {
        disk.stage_precompiled()
            .map_err(|error| format!("the cache cannot be written: {error}"))
    };
    let (header, output) = (stage()?, stage()?);
    let precompiling = headers.precompiling(cut, &header);
    let (rest, link) = headers.compiling_rest(task.context, cut, &header)?;
    let trying = Action {
        name: precompiling.name,
        caching: Caching::Never,
        ..headers::writing_to(rest, &output)
    };

    let (sender, expected) = mpsc::channel();
    let covered = headers.borders.iter().filter(|it| it.offset <= cut.offset);
    let candidate = Candidate {
        disk: disk.clone(),
        borders: covered.copied().collect(),
        header,
        output,
        expected,
        _link: link,
    };
    Ok(([precompiling, trying], candidate, sender))
}

impl Candidate {
    /// `millis` is the CPU time that it took to make. A header that is not stored is not made again.
    fn store_if_right(self, millis: u64) {
        let got = fs::read(&self.output).ok().map(|it| without_markers(&it));
        let (Some(cut), Ok(expected)) = (self.borders.last(), self.expected.recv()) else {
            return;
        };
        if got != Some(expected) {
            return tracing::debug!("a precompiled header gives another result, and is dropped");
        }
        match self.disk.add_precompiled(cut.name, self.header, millis) {
            Ok(_) => demand::reset(&self.borders),
            Err(error) => tracing::debug!("a precompiled header cannot be stored: {error}"),
        }
    }
}

/// In assembly, line markers name the workspace, which is another for each run.
fn without_markers(output: &[u8]) -> Digest {
    let lines = output.lines_with_terminator();
    Digest::of_joined(lines.filter(|line| markers::at(line, 0).is_none()))
}
