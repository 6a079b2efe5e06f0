//! This file makes a precompiled header, and tries it on the source that has asked for it. The header is
//! stored only if that gives the bytes which the call has got without it.
//!
//! On an idle CPU this goes on beside the call, and after it. Otherwise the call does it when it has its result,
//! if the header is needed that much.

use std::fs;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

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

/// The call's own compile is the shorter one. If it is stuck, the server must still be able to stop.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A call waits for a trial only if its compile takes no longer than this many runs of cudafe++.
const LONGEST_TRIAL_IN_PARSES: u64 = 2;

/// The call's part in a trial. Dropping it gives the trial up, and a later compile may start another.
pub struct Trial<'a> {
    headers: &'a Headers<'a>,
    cut: Border,
    /// `None` once the trial has had its chance.
    wanted: Option<Wanted>,
    /// Takes the digest of the right output, if the trial goes on in the background.
    in_background: Option<Sender<Digest>>,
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

impl<'a> Trial<'a> {
    /// A stored header covers the first `covered_bytes` of the text already.
    pub fn start(
        task: &Task,
        headers: &'a Headers,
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
        let mut trial = Self {
            headers,
            cut: cut.ok_or("the headers have a pragma or an attribute that gcc may not save")?,
            wanted: Some(wanted),
            in_background: None,
        };
        trial.in_background = trial.start_in_background(task);
        Ok(trial)
    }

    fn start_in_background(&self, task: &Task) -> Option<Sender<Digest>> {
        if task.mode.shortcuts.are_forced() {
            return None;
        }
        let (actions, candidate, expected) = self.prepare(task)?;
        let on_success = Box::new(|millis: &[u64]| candidate.store_if_right(millis[0]));
        let has_started = task.runner.start_in_background(&actions, on_success);
        has_started.then_some(expected)
    }

    /// `result` is what the call has got without the new header.
    pub fn finish(
        mut self,
        task: &mut Task,
        result: &Outcome,
        front_end_millis: u64,
    ) -> Result<(), Stop> {
        if !result.messages.is_empty() {
            return Ok(());
        }
        let right_output = without_markers(result.only_file().bytes());
        // The trial repeats the compile. If that is slow for its own code, a lighter source is to do it.
        let is_cheap = task.mode.shortcuts.are_forced()
            || result
                .run
                .is_some_and(|run| run.cpu_millis <= LONGEST_TRIAL_IN_PARSES * front_end_millis);
        let in_background = self.in_background.take();
        if let Some(expected) = in_background.or_else(|| self.start_in_background(task)) {
            let _ = expected.send(right_output);
        } else if is_cheap && self.wanted.is_some_and(|it| it.urgency == Urgency::Now) {
            self.carry_out(task, right_output)?;
        } else {
            return Ok(());
        }
        self.wanted = None;
        Ok(())
    }

    fn carry_out(&self, task: &mut Task, right_output: Digest) -> Result<(), Stop> {
        let Some((actions, candidate, expected)) = self.prepare(task) else {
            return Ok(());
        };
        let _ = expected.send(right_output);
        let mut millis = Vec::new();
        for action in &actions {
            let outcome = task.try_unless(action, &|| false)?;
            let silent = outcome.filter(|it| it.messages.is_empty());
            let Some(run) = silent.and_then(|it| it.run) else {
                return Ok(());
            };
            millis.push(run.cpu_millis);
        }
        candidate.store_if_right(millis[0]);
        Ok(())
    }

    /// The first action makes the header, and the second tries it. `None` if their files cannot be made.
    fn prepare(&self, task: &Task) -> Option<([Action; 2], Candidate, Sender<Digest>)> {
        let (headers, cut) = (self.headers, self.cut);
        let disk = &task.entries.store.disk;
        let header = disk.stage_precompiled().ok()?;
        let output = disk.stage_precompiled().ok()?;
        let precompiling = headers.precompiling(cut, &header);
        let (rest, link) = headers.compiling_rest(task.context, cut, &header).ok()?;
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
        Some(([precompiling, trying], candidate, sender))
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(wanted) = self.wanted {
            demand::withdraw(wanted);
        }
    }
}

impl Candidate {
    /// `millis` is the CPU time that it took to make. A header that is not stored is not made again.
    fn store_if_right(self, millis: u64) {
        let got = fs::read(&self.output).ok().map(|it| without_markers(&it));
        let expected = self.expected.recv_timeout(LONGEST_WAIT);
        let (Some(cut), Ok(expected)) = (self.borders.last(), expected) else {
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
