//! Runs a plan: one thread for each stage, each starting when its files are there.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use bstr::{BString, ByteSlice};

use super::board::{Artifact, Board, State};
use super::call::{Call, Delivery, Messages, Output, Placement, Stop};
use super::execute::Product;
use super::hints::Hints;
use super::planned::Planned;
use super::workspace::{self, Job};
use super::{device, front_end, host, record};
use crate::bypass::Reason;
use crate::codec;
use crate::exec::Cancelled;
use crate::exec::slots::Share;
use crate::fields::Fields;
use crate::host::{markers, text};
use crate::inputs::condition::{Condition, Timestamp};
use crate::inputs::includes::{self, Before, Pass};
use crate::inputs::observer::Observer;
use crate::nvcc::depfile::Depfile;
use crate::nvcc::plan::{File, FileId, Kind, Plan, Stage, Tool};
use crate::os::{as_path, lock};
use crate::report::{self, Event, Outcome, StageEvent, StageOutcome};
use crate::store::EntryId;

#[derive(Clone, Copy)]
pub struct Mode {
    /// Stored results may be used.
    pub reuse: bool,
    /// Work may be reused or started on less than its exact inputs.
    pub shortcuts: bool,
}

/// What the stages note as they go.
#[derive(Default)]
pub struct Log {
    pub events: Vec<StageEvent>,
    pub fields: Vec<(String, Fields)>,
    /// The entries used or made, and those made.
    pub entries: Vec<EntryId>,
    pub stored: Vec<EntryId>,
    /// What plain nvcc would have taken.
    pub total_millis: u64,
    /// The files that each stage's run of the preprocessor read.
    pub read: Vec<(usize, BTreeSet<BString>)>,
    /// Files that messages quote. After `#line`, the preprocessor need not have read them.
    pub quoted: Vec<(BString, crate::digest::Digest)>,
    pub timestamps: Vec<Timestamp>,
    /// Why the call can have no record.
    pub doubt: Option<String>,
    pub names_checkout: bool,
    pub executor_fault: Option<String>,
}

pub struct Build<'a> {
    pub planned: &'a Planned<'a>,
    pub mode: Mode,
    pub board: Board,
    pub share: Share<'a>,
    pub hints: Hints,
    pub log: Mutex<Log>,
    before: Before,
    /// The messages of the stages that nvcc would have finished, and how the next one failed, if one did.
    finished: Vec<Messages>,
    failure: Option<(u8, Messages, bool)>,
}

/// One stage, as its thread sees it.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub build: &'a Build<'a>,
    pub call: &'a Call<'a>,
    pub plan: &'a Plan,
    pub index: usize,
    pub stage: &'a Stage,
    pub cancelled: Cancelled<'a>,
}

impl<'a> Build<'a> {
    pub fn run(planned: &'a Planned<'a>, mode: Mode) -> Result<Self, Stop> {
        let mut build = Self::new(planned, mode);
        let results: Vec<_> = std::thread::scope(|scope| {
            let build = &build;
            let threads: Vec<_> = (0..planned.plan.stages.len())
                .map(|index| {
                    let span = tracing::Span::current();
                    scope.spawn(move || span.in_scope(|| build.run_stage(index)))
                })
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or(Err(Stop::Cancelled)))
                .collect()
        });
        if (planned.call.cancelled)() {
            return Err(Stop::Cancelled);
        }
        // The first stage in nvcc's order that did not finish decides, as it would have for nvcc.
        for result in results {
            match result {
                Ok(messages) => build.finished.push(messages),
                Err(Stop::Inexact) if mode.shortcuts => {
                    return Self::run(
                        planned,
                        Mode {
                            shortcuts: false,
                            ..mode
                        },
                    );
                }
                Err(Stop::Failed {
                    status,
                    messages,
                    removes_outputs,
                }) => {
                    build.failure = Some((status, messages, removes_outputs));
                    break;
                }
                Err(Stop::Cancelled | Stop::Inexact) => {
                    return Err(Reason::Fault.because("internal error in a stage").into());
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(build)
    }

    fn new(planned: &'a Planned<'a>, mode: Mode) -> Self {
        let (call, plan) = (planned.call, &planned.plan);
        let source = call
            .invocation
            .source()
            .map(|source| call.absolute(source))
            .unwrap_or_default();
        let hints = Hints::load(call, &call.bases.portable(&source));
        let board = Board::new(plan, ranks(plan, &hints));
        if let Some(given) = &planned.given {
            board.publish(0, &Artifact::new(given.clone()));
        }
        let hosts = planned
            .identities
            .iter()
            .filter_map(|identity| identity.host.as_ref());
        let searched = hosts
            .flat_map(|host| host.search.quoted.iter().chain(&host.search.angled))
            .map(|path| call.cwd().join(as_path(path)));
        let before = Before::take(
            searched
                .chain(as_path(&source).parent().map(Into::into))
                .chain([call.cwd().into()]),
        );
        let threads = call.invocation.threads.last().copied().unwrap_or(1);
        let share = call.engine.slots.share(
            &planned.caller,
            &call.request.env,
            threads,
            call.config.jobs,
        );
        Self {
            planned,
            mode,
            board,
            share,
            hints,
            log: Mutex::default(),
            before,
            finished: Vec::new(),
            failure: None,
        }
    }

    fn run_stage(&self, index: usize) -> Result<Messages, Stop> {
        let (call, plan) = (self.planned.call, &self.planned.plan);
        let cancelled = || (call.cancelled)() || self.board.is_cut_off(index);
        let step = Step {
            build: self,
            call,
            plan,
            index,
            stage: &plan.stages[index],
            cancelled: &cancelled,
        };
        let run = || match step.stage.tool {
            Tool::Preprocess => step.preprocess(),
            Tool::Depfile => step.depfile(),
            Tool::Cudafe | Tool::Cicc => front_end::run(step),
            Tool::Ptxas | Tool::Tileiras => device::assemble(step),
            Tool::Fatbinary => device::pack(step),
            Tool::Host => host::run(step),
        };
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run))
            .unwrap_or(Err(Stop::Cancelled));
        match &result {
            Ok(product) => step.publish(product),
            Err(_) => self.board.cut_off_from(index),
        }
        step.set_state(State::Away);
        let shown = |messages| workspace::with_nvccs_names(messages, plan, step.stage);
        match result {
            Ok(product) => Ok(shown(product.messages)),
            Err(Stop::Failed {
                status,
                messages,
                removes_outputs,
            }) if call.bases.is_empty()
                && call.invocation.threads.iter().all(|&count| count == 1) =>
            {
                Err(Stop::Failed {
                    status,
                    messages: shown(messages),
                    removes_outputs,
                })
            }
            // The error might come from the flags that make paths relative; and with threads, nvcc fails differently.
            Err(Stop::Failed { .. }) => Err(Reason::Rejected
                .because(format_args!("{} failed", step.stage.tool.name()))
                .into()),
            Err(stop) => Err(stop),
        }
    }

    pub fn failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn reused_anything(&self) -> bool {
        lock(&self.log)
            .events
            .iter()
            .any(|event| event.outcome == StageOutcome::Hit)
    }

    pub fn take_log(&self) -> Log {
        std::mem::take(&mut lock(&self.log))
    }

    /// For reports, and for `clear --source`.
    pub fn source(&self) -> BString {
        let call = self.planned.call;
        call.invocation
            .source()
            .map_or_else(|| self.kernel_name().into(), |source| call.absolute(source))
    }

    pub fn kernel_name(&self) -> String {
        let after_entry = self
            .planned
            .given
            .as_ref()
            .and_then(|ptx| ptx.split_once_str(".entry "))
            .map_or(&b"ptx"[..], |(_, rest)| rest);
        after_entry[..after_entry
            .find_byteset("( \t\r\n")
            .unwrap_or(after_entry.len())]
            .to_str_lossy()
            .into()
    }

    /// In their portable form.
    pub fn messages(&self) -> Messages {
        let own = self
            .planned
            .warnings
            .clone()
            .map(|text| self.planned.call.bases.portable(&text));
        let of_stages = self
            .finished
            .iter()
            .chain(self.failure.iter().map(|(_, messages, _)| messages));
        Messages(
            [&own]
                .into_iter()
                .chain(of_stages)
                .flat_map(|messages| messages.0.clone())
                .collect(),
        )
    }

    fn finished_files(&self) -> impl Iterator<Item = (&File, Tool, &Arc<Artifact>)> {
        let plan = &self.planned.plan;
        let writes = plan.stages[..self.finished.len()]
            .iter()
            .flat_map(|stage| stage.writes.iter().map(move |&file| (file, stage.tool)));
        writes.filter_map(|(file, tool)| Some((&plan.files[file], tool, self.board.file(file)?)))
    }

    pub fn outputs(&self) -> Vec<(&File, Tool, &Arc<Artifact>)> {
        self.finished_files()
            .filter(|(file, ..)| file.is_output)
            .collect()
    }

    pub fn delivery(&self) -> Result<Delivery, Stop> {
        let (call, plan) = (self.planned.call, &self.planned.plan);
        // The link's commands look for their inputs under nvcc's temporary names.
        let is_linked = |file: &File| !plan.link.is_empty() && file.kind == Kind::Other;
        let wanted = self
            .finished_files()
            .filter(|(file, ..)| file.is_output || is_linked(file));
        let outputs = wanted.map(|(file, tool, artifact)| {
            record::to_output(call, file.path.clone(), tool, artifact.bytes.clone())
        });
        let mut outputs: Vec<_> = outputs
            .collect::<Option<_>>()
            .ok_or_else(|| Reason::Fault.because("internal error in a depfile"))?;
        if let Some((_, _, true)) = self.failure {
            let removed = plan.stages[self.finished.len()]
                .writes
                .iter()
                .map(|&file| &plan.files[file])
                .filter(|file| file.is_output);
            outputs.extend(removed.map(|file| Output {
                path: file.path.clone(),
                placement: Placement::Remove,
                bytes: Vec::new(),
            }));
        }
        let status = self.failure.as_ref().map_or(0, |&(status, ..)| status);
        Ok(Delivery {
            messages: self.messages().map(|text| call.bases.local(&text)),
            outputs,
            status,
            link: None,
        })
    }

    /// Everything that the result depends on, and whether that list can be trusted.
    pub fn observe(&self, log: &Log) -> (Condition, Result<(), String>) {
        let planned = self.planned;
        let mut observer = Observer::new(planned.call.view());
        let mut passes: Vec<(&super::tools::Host, bool, BTreeSet<BString>)> = Vec::new();
        for (index, read) in &log.read {
            let Some(host) = &planned.identities[*index].host else {
                continue;
            };
            let is_generated = planned.plan.stages[*index].source().is_none();
            match passes.iter_mut().find(|pass| {
                (pass.0.signature, &pass.0.forced_includes, pass.1)
                    == (host.signature, &host.forced_includes, is_generated)
            }) {
                Some((.., all)) => all.extend(read.iter().cloned()),
                None => passes.push((host, is_generated, read.clone())),
            }
        }
        for (host, has_generated_source, read) in &passes {
            let pass = Pass {
                search: &host.search,
                read,
                forced: &host.forced_includes,
                has_generated_source: *has_generated_source,
                before: &self.before,
            };
            includes::observe(&mut observer, &pass);
        }
        for (path, digest) in &log.quoted {
            if observer.file(&planned.call.bases.local(path)) != Some(*digest) {
                observer.doubt(format!("{path} changed during the compile"));
            }
        }
        observer.require_settled_by(self.before.moment);
        observer.merge(&planned.observed);
        planned
            .identities
            .iter()
            .for_each(|identity| observer.merge(&identity.observed));
        observer.timestamps.extend(log.timestamps.iter().cloned());
        let mut condition = observer.condition();
        condition.checkout = log.names_checkout.then(|| planned.call.bases.identity());
        condition.presentation =
            (!self.messages().is_empty()).then_some(observer.view.presentation);
        (
            condition,
            log.doubt.clone().map_or_else(|| observer.confirm(), Err),
        )
    }
}

/// The time from each stage's start to the end, were there cores for all.
fn ranks(plan: &Plan, hints: &Hints) -> Vec<u64> {
    let mut ranks = vec![0; plan.stages.len()];
    for (index, stage) in plan.stages.iter().enumerate().rev() {
        // As a rule the host compile does not wait for the fatbin.
        let feeds = |later: &Stage| {
            stage.writes.iter().any(|&file| {
                later.reads.contains(&file) && plan.files[file].kind != Kind::FatbinSource
            })
        };
        let after = plan
            .stages
            .iter()
            .zip(&ranks)
            .filter(|(later, _)| feeds(later))
            .map(|(_, &rank)| rank)
            .max();
        ranks[index] = hints.cost(stage).millis + after.unwrap_or(0);
    }
    ranks
}

impl Log {
    /// What a stage's entry depends on, the call's record depends on too.
    pub fn inherit(&mut self, condition: &Condition) {
        self.quoted.extend(condition.files());
        self.timestamps.extend(condition.timestamps.iter().cloned());
        self.names_checkout |= condition.checkout.is_some();
    }

    pub fn describe(&self, event: &mut Event) {
        let any = |outcomes: &[StageOutcome]| {
            self.events
                .iter()
                .any(|stage| outcomes.contains(&stage.outcome))
        };
        event.outcome = match (
            any(&[StageOutcome::Hit]),
            any(&[StageOutcome::Miss, StageOutcome::Remote]),
        ) {
            (true, false) => Outcome::Hit,
            (true, true) => Outcome::Partial,
            (false, _) => Outcome::Miss,
        };
        event.direct = event.outcome == Outcome::Hit && self.events.len() == 1;
        event.saved_millis = self.events.iter().map(|stage| stage.saved_millis).sum();
        event.executor_fault = self.executor_fault.clone();
        event.stages = self.events.clone();
        event.stages.sort_by_key(|stage| stage.start);
    }
}

impl Step<'_> {
    pub fn set_state(&self, state: State) {
        self.build.board.set_state(self.index, state);
        self.build.share.wake();
    }

    pub fn wait_for(&self, files: &[FileId]) -> Result<Vec<(FileId, Arc<Artifact>)>, Stop> {
        let board = &self.build.board;
        self.set_state(State::Needs(files.to_vec()));
        board.wait_until(
            |_| files.iter().all(|&file| board.file(file).is_some()),
            self.cancelled,
        );
        files
            .iter()
            .map(|&file| Some((file, board.file(file)?.clone())))
            .collect::<Option<_>>()
            .ok_or(Stop::Cancelled)
    }

    /// The stage as nvcc would run it, once its files are there.
    pub fn job(&self) -> Result<Job, Stop> {
        Ok(Job::new(self.stage, self.wait_for(&self.stage.reads)?))
    }

    /// Hands the files on. The stage wants no slot after this.
    pub fn publish(&self, product: &Product) {
        product
            .files
            .iter()
            .for_each(|(file, artifact)| self.build.board.publish(*file, artifact));
        self.set_state(State::Away);
    }

    fn preprocess(&self) -> Result<Product, Stop> {
        let mut job = self.job()?;
        job.leading_args = self.call.bases.prefix_maps("macro");
        let product = self
            .execute(&job, StageOutcome::Uncached, &|product| {
                self.publish(product)
            })?
            .product;
        self.note_preprocessed(&product.files[0].1.bytes);
        Ok(product)
    }

    /// Notes, for the call's record, what a run of the preprocessor read. Returns those files.
    pub fn note_preprocessed(&self, text: &[u8]) -> BTreeSet<BString> {
        let (bases, started) = (
            &self.call.bases,
            self.build
                .before
                .moment
                .duration_since(std::time::UNIX_EPOCH)
                .unwrap_or_default(),
        );
        let names: BTreeSet<&[u8]> = markers::entered(text)
            .map(|marker| marker.name)
            .filter(|name| !workspace::is_intermediate(name))
            .collect();
        let read: BTreeSet<BString> = names
            .iter()
            .map(|name| markers::unescape(&bases.local(name)))
            .collect();
        let reads_clock = text::has_clock_reading(
            text,
            started.as_secs().saturating_sub(1)..=report::now() / 1_000_000 + 1,
        );
        // An escaped name would not be recognised as under a base.
        let names_checkout = bases.is_named_in(text)
            || (!bases.is_empty() && names.iter().any(|name| name.contains(&b'\\')));
        let mut log = lock(&self.build.log);
        if reads_clock {
            log.doubt = Some("the source uses __DATE__, __TIME__ or __TIMESTAMP__".into());
        }
        log.names_checkout |= names_checkout;
        log.read.push((self.index, read.clone()));
        read
    }

    fn depfile(&self) -> Result<Product, Stop> {
        let (passes, bases) = (self.wait_for(&self.stage.reads)?, &self.call.bases);
        let texts: Vec<&[u8]> = passes.iter().map(|(_, pass)| &pass.bytes[..]).collect();
        let mut depfile = Depfile::new(
            &self.call.invocation,
            self.stage.texts().next().map_or(b"", |source| source),
            &texts,
        )?;
        // nvcc drops names from false markers, by a rule of its own.
        if let Some(absent) = depfile
            .files
            .iter()
            .find(|file| !self.call.cwd().join(as_path(&bases.local(file))).exists())
        {
            return Err(Reason::DepfileName.at(absent).into());
        }
        depfile.target = bases.portable(&depfile.target);
        Ok(Product {
            files: vec![(self.stage.writes[0], Artifact::new(codec::encode(&depfile)))],
            messages: Messages::default(),
        })
    }
}
