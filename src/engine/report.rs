//! This file tells the statistics, the journal and the user how a call went.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::execution::Execution;
use super::record::{Hit, Kept, Record};
use super::verify::Verdict;
use super::wording::without_temporary_names;
use super::{snapshot, stored_inputs};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{Env, as_path, file_name};
use crate::config::Config;
use crate::plan::{
    Answer, Call, Delivery, Detour, Plan, Receipt, Request, Response, configure_checks,
};
use crate::report::causes::Wording;
use crate::report::history::{History, Precedent, Snapshot};
use crate::report::{self, Base, CallOutcome, Event, OpenQuestion, StageOutcome};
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

    /// Reports a hit on a record that was found without a plan, and returns what it delivers.
    pub fn direct_hit(&mut self, record: &Record, hit: Hit) -> Delivery {
        self.event.direct = true;
        self.hit_on_record(record, hit)
    }

    /// Reports a hit on a record whose key holds the plan, and returns what it delivers.
    pub fn hit_after_planning(&mut self, record: &Record, hit: Hit) -> Delivery {
        let cause = "the GPU, the CPU or a wrapper decides what runs, so every call has to ask";
        self.event.causes.push(cause.into());
        self.hit_on_record(record, hit)
    }

    fn hit_on_record(&mut self, record: &Record, hit: Hit) -> Delivery {
        self.event.outcome = CallOutcome::Hit;
        self.event.saved_millis = hit.saved_millis;
        self.event.entries.push(hit.id.to_text());
        let snapshot = || Snapshot {
            call: snapshot::of_call(&record.fields, &hit.condition),
            stages: Vec::new(),
        };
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
        self.describe_stages(call, &activity);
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

        let entries = activity.entries.iter().chain(&kept.inputs).chain(&kept.id);
        self.event.entries = entries.map(|id| id.to_text()).collect();
        let stored = activity.stored.into_iter().chain(kept.id).collect();
        let snapshot = Snapshot {
            call: kept.snapshot,
            stages: activity.keys,
        };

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
        let first_guess = self.event.causes.len();
        let precedent = history.explain(&mut self.event, snapshot, stored, call, likely_cause);
        if precedent != Precedent::SameOutput && call.command_line.has_record {
            self.event.open_question = Some(OpenQuestion {
                key: stored_inputs::key(call).to_string(),
                guesses: first_guess..self.event.causes.len(),
                is_first_of_its_name: precedent == Precedent::None,
            });
        }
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

    fn describe_stages(&mut self, call: &Call, activity: &Activity) {
        let event = &mut self.event;
        event.outcome = match (activity.reused_anything(), activity.compiled_anything()) {
            (true, false) => CallOutcome::Hit,
            (true, true) => CallOutcome::Partial,
            (false, _) => CallOutcome::Miss,
        };
        // A call that has no use for a record is one action, and is planned without a process.
        let is_own_record = !call.command_line.has_record && activity.events.len() == 1;
        event.direct = event.outcome == CallOutcome::Hit && is_own_record;
        let runs = activity
            .events
            .iter()
            .filter(|it| it.outcome != StageOutcome::Hit);
        let run_millis = runs.map(|stage| stage.micros / 1000).sum();
        event.saved_millis = activity.plain_millis.saturating_sub(run_millis);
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
                let bypass = configure_checks::relabel(self.request, bypass);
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
