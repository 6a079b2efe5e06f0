//! `device-fingerprint`: cicc is skipped when an edit has left the device code alone.
//!
//! cicc's front end drops all that the device code does not use, and is the cheap part of cicc. The
//! *probe* runs only that part, and the *fingerprint* is a digest of what it writes. A *baseline* is
//! an earlier text of the same source on which the whole of cicc ran. If a baseline has the
//! fingerprint of the new text, its result is reused.
//!
//! This is sound because the rest of cicc sees nothing but its flags, the module id and the front
//! end's output. The flags and the id must be the baseline's, and the fingerprint covers the output
//! in both of its forms, since each hides something:
//!
//! - The IR has been cleaned up, and lacks hints such as `__builtin_unreachable()`.
//! - The C lacks some attributes, such as `__maxnreg__`.
//!
//! The fingerprint also holds the stub and the messages, so a new warning changes it. The probe sees
//! the true positions wherever they can reach the result: everywhere under `-lineinfo`, and else in
//! the *exact* files. Those are the *asking* files, whose code can ask for its position, and the
//! *quoted* files, which a message of the baseline names.
//!
//! Each real run of cicc leaves a baseline, so a cold build probes nothing. When cicc misses, the new
//! text is probed, and so is the latest baseline unless its fingerprint is known.
//!
//! `tests/suite/fingerprint` tries all this on each toolkit.

mod baselines;
mod device_source;
mod edit;
mod probe_text;
mod rules;

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::BString;

use super::draft::Draft;
use super::tools::{CICC, CUDAFE, MODULE_ID};
use super::{module_id, probe};
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::cpp::{markers, positions};
use crate::drivers::gcc::tools::{PREPROCESS, PREPROCESSED};
use crate::engine::Task;
use crate::plan::{Action, Artifact, Outcome, Setback, Stop, Tool};
use baselines::{Baseline, Baselines};
use device_source::DeviceSource;
use edit::Edit;
use rules::{SHORTCUT, Times};

/// cudafe++ takes about this many times as long as the preprocessor.
const PARSING_BY_PREPROCESSING: u64 = 4;

/// One keyed action of cicc, and the earlier versions of its source.
struct BaselineSearch<'a, 'b> {
    draft: &'b Draft<'a>,
    action: &'b Action,
    text: &'b Arc<Artifact>,
    baselines: Baselines<'a>,
    is_pointless: Cancelled<'b>,
}

/// Runs a front end's keyed action. If that is cicc and its text is new, this first looks for an
/// earlier text with the same device code. It gives the action up as soon as `is_pointless` says
/// so.
pub fn run<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    action: &Action,
    is_pointless: Cancelled,
) -> Result<Outcome, Stop> {
    let Some(search) = BaselineSearch::new(task, draft, action, is_pointless) else {
        return task.run_unless(action, is_pointless);
    };
    if task.mode.may_reuse {
        if let Some(outcome) = task.find(action, None) {
            search.baselines.count_use(search.result_key(), task);
            return Ok(outcome);
        }
        let earlier = search.baselines.list();
        if !earlier.is_empty() {
            let found = search.among(task, earlier);
            if let Some(outcome) = task.conclude(SHORTCUT, found)? {
                return Ok(outcome);
            }
        }
    }
    let action = probe::keeping_device_source(draft.context.plan, action.clone());
    let outcome = task.run_unless(&action, is_pointless)?;
    search.add_baseline(task, &outcome);
    Ok(outcome)
}

/// Makes a baseline of a run that has been stored under `action`'s key.
pub fn add_baseline<'a>(
    task: &mut Task<'a>,
    draft: &Draft<'a>,
    action: &Action,
    outcome: &Outcome,
) {
    if let Some(search) = BaselineSearch::new(task, draft, action, &|| false) {
        search.add_baseline(task, outcome);
    }
}

/// The module id of the latest baseline. A fresh machine has no other way to predict the id.
pub fn last_module_id<'a>(task: &mut Task<'a>, draft: &Draft<'a>) -> Option<BString> {
    let search = BaselineSearch::new(task, draft, &draft.action, &|| false)?;
    search.baselines.list().into_iter().next()?.module_id
}

impl<'a, 'b> BaselineSearch<'a, 'b> {
    /// `None` if the shortcut does not apply to this stage.
    fn new(
        task: &mut Task<'a>,
        draft: &'b Draft<'a>,
        action: &'b Action,
        is_pointless: Cancelled<'b>,
    ) -> Option<Self> {
        if action.command.tool != CICC {
            return None;
        }
        let decision = rules::decide(draft.context, draft.line_numbers, task.mode.shortcuts);
        if decision.is_err() {
            task.consider(SHORTCUT, decision)?;
        }
        Some(Self {
            draft,
            action,
            text: action.input_in(draft.context.plan, PREPROCESSED)?,
            baselines: Baselines {
                entries: task.entries,
                key: draft.key_of_all_versions(action),
            },
            is_pointless,
        })
    }

    fn result_key(&self) -> Digest {
        let key = self.action.key();
        key.map(|key| key.fields.key(self.action.name))
            .unwrap_or_default()
    }

    /// Names the text for its fingerprint. Like the key, it leaves out lines that cannot matter.
    fn version(&self, exact_files: &BTreeSet<BString>) -> Digest {
        let exact_lines = positions::code_of_files(self.text.bytes(), exact_files);
        Digest::of_parts([&self.result_key().0[..], &exact_lines])
    }

    fn module_id(&self) -> Option<BString> {
        let plan = self.draft.context.plan;
        let id = self.action.input_in(plan, MODULE_ID)?;
        Some(id.bytes().into())
    }

    fn output(&self) -> BString {
        let call = self.draft.context.call;
        call.bases
            .portable(&call.absolute(&call.command_line.likely_output))
    }

    /// Finds a baseline with the same device code as the new text, and returns its result.
    fn among(&self, task: &mut Task<'a>, mut earlier: Vec<Baseline>) -> Result<Outcome, Setback> {
        let (id, output) = (self.module_id(), self.output());
        earlier.retain(|baseline| baseline.module_id == id);
        earlier.sort_by_key(|baseline| baseline.output != output);
        let latest = earlier.first().ok_or("the module id changed")?;
        let fingerprint = Some(self.own_fingerprint(task, latest)?);

        let mut known = |baseline: &Baseline| self.baselines.fingerprint_of(baseline.version, task);
        let mut same = earlier.iter().find(|baseline| {
            baseline.quoted_files == latest.quoted_files && known(baseline) == fingerprint
        });
        // Probing the latest baseline was put off until now. Older ones count only if they are known.
        if same.is_none()
            && known(latest).is_none()
            && let Some(content) = self.baselines.content_of(latest)
            && self.probe(task, latest.version, &content.text, &latest.exact_files())?
                == fingerprint
        {
            same = Some(latest);
        }
        let baseline = same.ok_or("the device code or its messages changed")?;
        let outcome = task
            .find(self.action, Some(baseline.result))
            .ok_or("the earlier result is gone, or its messages name a file that changed")?;
        self.baselines.count_use(baseline.result, task);
        task.activity
            .explain_last_action("the device code did not change");
        Ok(outcome)
    }

    /// The fingerprint of the new text, if it is known or worth a probe.
    fn own_fingerprint(&self, task: &mut Task<'a>, latest: &Baseline) -> Result<Digest, Setback> {
        let version = self.version(&latest.quoted_files);
        if let Some(known) = self.baselines.fingerprint_of(version, task) {
            return Ok(known);
        }
        let content = self.baselines.content_of(latest);
        let edit = content.as_ref().map_or(Edit::Other, |old| {
            edit::between(&old.text, self.text.bytes(), &old.used_lines)
        });
        rules::pays(edit, latest.times, task.mode.shortcuts)?;
        if content.is_none() {
            return Err("the earlier text is gone".into());
        }
        let exact_files = &latest.quoted_files | &self.draft.asking_files;
        let fingerprint = self.probe(task, version, self.text.bytes(), &exact_files)?;
        Ok(fingerprint.ok_or("the probe failed")?)
    }

    /// Works out the fingerprint of a text, and stores it. `None` if the probe fails, which the real
    /// cicc will then explain.
    fn probe(
        &self,
        task: &mut Task<'a>,
        version: Digest,
        text: &[u8],
        exact_files: &BTreeSet<BString>,
    ) -> Result<Option<Digest>, Stop> {
        let context = self.draft.context;
        let positions = rules::positions_for(self.draft.line_numbers, exact_files);
        let mut probe = rules::probe_of(context, self.action, text, positions);
        let mut probed = task.try_unless(&probe, self.is_pointless)?;
        // A cicc that makes the id itself shows whether that has changed, unless it has a process id.
        if let Some(id_file) = context.plan.file_in(&probe.command.writes, MODULE_ID)
            && probed
                .as_ref()
                .is_some_and(|probed| module_id::is_unstable(context, probed, id_file))
        {
            module_id::read_instead(&mut probe, id_file, Artifact::new(rules::FIXED_ID));
            probed = task.try_unless(&probe, self.is_pointless)?;
        }
        let Some(probed) =
            probed.filter(|probed| probed.aside.as_ref().is_some_and(|it| !it.is_empty()))
        else {
            return Ok(None);
        };
        let fingerprint = rules::fingerprint(context, &probed, text, positions);
        tracing::debug!(version = %version.short(), "the fingerprint is {}", fingerprint.short());
        self.baselines.keep_fingerprint(version, fingerprint, task);
        Ok(Some(fingerprint))
    }

    fn add_baseline(&self, task: &mut Task<'a>, outcome: &Outcome) {
        // Without a run, another call has stored both the result and its baseline meanwhile.
        if let Some(run) = outcome.run.filter(|_| rules::can_be_baseline(outcome)) {
            let mut quoted_files = BTreeSet::new();
            if !outcome.messages.is_empty() {
                let names = markers::names(self.text.bytes());
                quoted_files.extend(outcome.maybe_mentioned(names).map(BString::from));
            }
            let baseline = Baseline {
                result: self.result_key(),
                version: self.version(&quoted_files),
                quoted_files,
                asking_files: self.draft.asking_files.clone(),
                module_id: self.module_id(),
                output: self.output(),
                times: Times {
                    cicc_millis: run.cpu_millis,
                    parsing_millis: self.parsing_millis(task),
                },
            };
            let could_pay =
                rules::pays(Edit::HostCodeInSource, baseline.times, task.mode.shortcuts);
            let content = could_pay.is_ok().then(|| {
                let device_source =
                    DeviceSource::parse(outcome.aside.as_deref().unwrap_or_default());
                (self.text, edit::used_lines(&device_source))
            });
            self.baselines.add(&baseline, content, task);
        }
        self.baselines.count_use(self.result_key(), task);
    }

    /// cudafe++ parses the same source as cicc's front end does, so its time is the best measure.
    fn parsing_millis(&self, task: &Task) -> u64 {
        let last_millis = |tool: Tool| {
            let stage = self.draft.context.plan.stages_of(tool).next()?;
            Some(task.hints.last_cost(stage)?.millis)
        };
        let estimate = || last_millis(PREPROCESS).unwrap_or(0) * PARSING_BY_PREPROCESSING;
        last_millis(CUDAFE).unwrap_or_else(estimate)
    }
}
