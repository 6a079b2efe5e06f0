//! This file tells the statistics, the journal and the user how a call went.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::execution::Execution;
use super::record::{Hit, Kept, Record};
use super::verify::Verdict;
use super::wording::without_temporary_names;
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::{Env, as_path, file_name};
use crate::config::Config;
use crate::inputs::condition::CallCondition;
use crate::plan::{Answer, Call, Delivery, Detour, Plan, Receipt, Request, Response};
use crate::report::causes::Wording;
use crate::report::history::{History, Snapshot};
use crate::report::{self, Base, CallOutcome, Event};
use crate::run::Activity;
use crate::store::{Store, Usage};

pub struct Report<'a> {
    request: &'a Request,
    event: Event,
    warning: Option<String>,
}

impl<'a> Report<'a> {
    pub fn begin(request: &'a Request) -> Self {
        Self {
            request,
            event: Event {
                stand_in: request.stand_in.clone(),
                ..Event::begin(request.counted_as(), &request.env)
            },
            warning: None,
        }
    }

    pub fn name_files(&mut self, call: &Call) {
        let command_line = call.command_line;
        self.event.compiler = command_line.counted_as.into();
        if !command_line.likely_output.is_empty() {
            self.event.source = call.source().unwrap_or_default().to_string();
            self.event.output = call.absolute(&command_line.likely_output).to_string();
        }
        let bases = call.bases.list().iter().map(|(role, path)| Base {
            role: (*role).into(),
            path: path.to_string(),
        });
        self.event.bases = bases.collect();
    }

    /// Reports a hit on the call's record, and returns what the record delivers.
    pub fn direct_hit(&mut self, record: &Record, hit: Hit) -> Delivery {
        self.event.outcome = CallOutcome::Hit;
        self.event.direct = true;
        self.event.saved_millis = hit.saved_millis;
        self.event.entries.push(hit.id.to_text());
        let snapshot = || snapshot(&record.fields, &hit.condition, Vec::new());
        History::of(&record.store.disk, &self.event).save_hit(hit.id, snapshot);
        hit.delivery
    }

    /// Reports what the stages did, and works out why the call was no direct hit.
    pub fn ran_stages(
        &mut self,
        call: &Call,
        plan: &Plan,
        record: &Record,
        execution: Execution,
        kept: Kept,
        verdict: Option<Verdict>,
    ) {
        let activity = execution.activity;
        self.describe_stages(&activity);
        if let Some(title) = &plan.title {
            self.event.source = title.to_string();
            self.event.output = self.event.source.clone();
        }
        self.describe_switches(call.config, verdict);
        if execution.failure.is_some() {
            self.event.outcome = CallOutcome::Failed;
            self.give_each_stage_a_cause(call.config);
            return;
        }

        let entries = activity.entries.iter().chain(&kept.id);
        self.event.entries = entries.map(|id| id.to_text()).collect();
        let stored = activity.stored.into_iter().chain(kept.id).collect();
        let snapshot = snapshot(&record.fields, &kept.condition, activity.keys);

        // These causes held for the last call too, so they come first only if no input has changed.
        let mut lasting_causes = Vec::new();
        if call.config.readonly {
            lasting_causes.push("the cache is read-only, so nothing is stored".to_owned());
        }
        if let Some(why) = kept.why_no_record {
            let why = call.plain(why.as_bytes());
            lasting_causes.push(format!("{why}, so the next call will have to preprocess"));
        }
        let likely_cause = lasting_causes.first().map(String::as_str);
        let history = History::of(&record.store.disk, &self.event);
        history.explain(&mut self.event, snapshot, stored, call, likely_cause);
        lasting_causes.retain(|cause| !self.event.causes.contains(cause));
        self.event.causes.extend(lasting_causes);

        self.give_each_stage_a_cause(call.config);
        for refusal in &mut self.event.refused_shortcuts {
            refusal.reason = call.plain(refusal.reason.as_bytes()).to_string();
        }
    }

    /// Reports why the call ran without its bases.
    pub fn used_true_paths(&mut self, reason: &str) {
        self.event.bases.clear();
        let cause = format!("{reason}, so the result has the true paths and is for this checkout");
        self.event.causes.push(cause);
    }

    fn give_each_stage_a_cause(&mut self, config: &Config) {
        let cause = if config.recache || config.verify {
            "the settings ask for a fresh compile"
        } else {
            "the cache had no result for its inputs"
        };
        for stage in &mut self.event.stages {
            if stage.has_missed() && stage.causes.is_empty() {
                stage.causes.push(cause.into());
            }
        }
    }

    fn describe_stages(&mut self, activity: &Activity) {
        let event = &mut self.event;
        event.outcome = match (activity.reused_anything(), activity.compiled_anything()) {
            (true, false) => CallOutcome::Hit,
            (true, true) => CallOutcome::Partial,
            (false, _) => CallOutcome::Miss,
        };
        // A hit that needs only one action, and no preprocessing, starts no process either.
        event.direct = event.outcome == CallOutcome::Hit && activity.events.len() == 1;
        event.saved_millis = activity.events.iter().map(|stage| stage.saved_millis).sum();
        event.executor_fault = activity.executor_fault.clone();
        event.failed_on_executor = activity.failed_on_executor;
        event.refused_shortcuts = activity.refused.clone();
        event.stages = activity.events.clone();
        event.stages.sort_by_key(|stage| stage.start);
        self.warning = activity.warning.clone();
    }

    fn describe_switches(&mut self, config: &Config, verdict: Option<Verdict>) {
        let event = &mut self.event;
        if let Some(verdict) = verdict {
            event.saved_millis = 0;
            event.refused_shortcuts.clear();
            event.causes.push("NVCACHE_VERIFY is set".into());
            event.outcome = CallOutcome::Hit;
            if let Verdict::Differs(what) = verdict {
                event.outcome = CallOutcome::Miss;
                event.verify_mismatch = true;
                self.warning = Some(format!(
                    "verify: {what} from the cache differed from a fresh compile, which replaces it"
                ));
            }
        } else if config.recache {
            event.causes.push("NVCACHE_RECACHE is set".into());
        }
    }

    /// Counts the call, and returns the shim's orders with at most one warning.
    pub fn respond(
        mut self,
        result: Result<Delivery, Detour>,
        config: &Config,
        store: &Store,
    ) -> Response {
        let mut bypass_reason = None;
        let answer = match result {
            Ok(mut delivery) => {
                delivery.receipt = Receipt {
                    start: self.event.start,
                    output: self.event.output.clone(),
                };
                log_delivery(&delivery);
                Answer::Deliver(delivery)
            }
            Err(Detour::Bypass(bypass)) => {
                self.bypassed(&bypass);
                bypass_reason = Some(bypass.reason.name());
                Answer::RunCompiler
            }
            Err(Detour::NeedsTruePaths(reason)) => {
                self.bypassed(&Reason::Fault.because(reason));
                Answer::RunCompiler
            }
            // The engine in the caller's process will count the call.
            Err(Detour::ToCallersProcess) => {
                tracing::debug!("the call must run in the caller's process");
                return Response::RUN_IN_PROCESS;
            }
        };
        let usage = store.usage();
        self.event.publish(config, &usage);
        let mut store_faults = usage.faults.into_iter().chain(usage.remote_faults);
        let warning = self.warning.or_else(|| store_faults.next());
        Response {
            answer,
            warning: warning.or_else(|| store.take_upload_fault()),
            bypass_reason,
        }
    }

    fn bypassed(&mut self, bypass: &Bypass) {
        let reason = bypass.reason.name();
        let detail = &bypass.detail;
        tracing::debug!("the call goes to the real compiler: {reason}: {detail}");
        if bypass.is_fault() {
            let compiler = self.request.compiler.name();
            self.warning = Some(format!("{detail}; running {compiler} without the cache"));
        }
        if self.event.output.is_empty() {
            self.event.output =
                guess_output(as_path(&self.request.cwd), &self.request.args).unwrap_or_default();
        }
        self.event.outcome = CallOutcome::Bypassed;
        self.event.bypass_reason = Some(reason.into());
        let detail = without_temporary_names(detail);
        self.event.causes = vec![format!("{reason}: {detail}")];
    }
}

/// Corrects the report of a call that the shim could not finish, which is then no hit or miss.
pub fn note_undelivered(cache_dir: &Path, receipt: &Receipt, cause: &str) {
    let bypass = Reason::Undelivered.because(cause);
    let reason = bypass.reason.name();
    let Receipt { start, output } = receipt;
    let corrected = report::correct_to_bypass(cache_dir, *start, output, reason, &bypass.detail);
    if let Err(error) = corrected {
        tracing::warn!("cannot correct the statistics: {error}");
    }
}

/// Counts a call that goes to its program without reaching an engine.
pub fn note_passing(config: &Config, env: &Env, program: &[u8], args: &[BString], bypass: &Bypass) {
    let cwd = std::env::current_dir().unwrap_or_default();
    let reason = bypass.reason.name();
    let event = Event {
        output: guess_output(&cwd, args).unwrap_or_default(),
        outcome: CallOutcome::Bypassed,
        bypass_reason: Some(reason.into()),
        causes: vec![format!("{reason}: {}", bypass.detail)],
        ..Event::begin(&file_name(program).to_str_lossy(), env)
    };
    event.publish(config, &Usage::default());
}

fn log_delivery(delivery: &Delivery) {
    for output in &delivery.outputs {
        tracing::debug!(bytes = output.content.size(), "delivering {}", output.path);
    }
    let texts = delivery.messages.0.iter();
    let message_bytes: usize = texts.map(|(_, text)| text.len()).sum();
    tracing::debug!(status = delivery.status, message_bytes, "delivering");
}

/// A call may be bypassed before its command line is understood, and `explain` still needs a name.
fn guess_output(cwd: &Path, args: &[BString]) -> Option<String> {
    let after_flag = args.iter().skip_while(|arg| *arg != "-o").nth(1);
    // The last word of an unknown program may be anything, a password too.
    let last_file = || args.iter().rfind(|arg| cwd.join(as_path(arg)).is_file());
    let joined = cwd.join(as_path(after_flag.or_else(last_file)?));
    let plain: PathBuf = joined.components().collect();
    Some(plain.display().to_string())
}

/// Everything that the call depends on, as fields that the next call's can be compared with.
fn snapshot(key: &Fields, condition: &CallCondition, stages: Vec<(String, Fields)>) -> Snapshot {
    let mut call = key.clone();
    for link in &condition.links {
        call.text(
            Label::File,
            format!("{}, by where it leads,", link.path),
            &link.target,
        );
    }
    for directory in condition
        .scans
        .iter()
        .flat_map(|scan| scan.existing_directories())
    {
        call.text(
            Label::File,
            format!("{directory}, a directory that is searched,"),
            "",
        );
    }
    for contents in &condition.contents {
        let name = format!("{}, among whose entries a tool chooses,", contents.path);
        call.content(Label::File, name, contents.names.unwrap_or_default());
    }
    let condition = &condition.files;
    for (path, digest) in condition.files() {
        let is_tool = condition.tools.contains(&path);
        let label = if is_tool { Label::Tool } else { Label::File };
        call.content(label, path, digest);
    }
    for timestamp in &condition.timestamps {
        let name = format!(
            "the timestamp of {}, which line tables hold unless NVCACHE_BASEDIRS covers the file,",
            timestamp.path
        );
        call.content(Label::Input, name, Digest::of(&codec::encode(timestamp)));
    }
    for twins in &condition.twins {
        let paths = bstr::join(" and ", &twins.paths);
        let name = format!("whether `#pragma once` joins {}", paths.as_bstr());
        let likeness = Digest::of(&codec::encode(&twins.likeness));
        call.content(Label::Input, name, likeness);
    }
    if let Some(presentation) = condition.presentation {
        let name = "the terminal or the locale of the messages";
        call.content(Label::Input, name, presentation);
    }
    Snapshot { call, stages }
}
