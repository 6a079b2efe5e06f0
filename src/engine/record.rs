//! The record of a whole call, which lets the next such call finish without starting a process.

use std::collections::BTreeSet;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::build::Build;
use super::call::Call;
use super::delivery::{self, Form};
use super::outcome::Evidence;
use super::planned::Planned;
use super::runner::Cache;
use crate::base::codec;
use crate::base::digest::{Blob, Digest};
use crate::base::fields::{Fields, Label};
use crate::base::os::file_name;
use crate::inputs::bases::Pin;
use crate::inputs::condition::CallCondition;
use crate::inputs::includes::{self, Pass, Purpose};
use crate::inputs::observer::Observer;
use crate::key;
use crate::nvcc::plan::Tool;
use crate::plan::{Compiler, Delivery, Messages};
use crate::store::{Entry, EntryId};
use crate::toolchain::HostCompiler;

const KIND: &str = "call";
/// The records of earlier releases have other domains. Their conditions were unsound, so they are
/// not read.
const KEY_DOMAIN: &str = "call 4";

pub struct Record<'a> {
    call: &'a Call<'a>,
    pub cache: &'a Cache,
    pub fields: Fields,
}

/// The first part of a record's entry. The contents of the outputs follow it, in the same order.
#[derive(Serialize, Deserialize)]
struct Layout {
    messages: Messages,
    /// Each output's portable path, its form, and the working module id that it holds.
    outputs: Vec<(BString, Form, Option<BString>)>,
}

/// Which checkouts a record is for. A record's stored condition is this and a [`CallCondition`].
#[derive(Serialize, Deserialize)]
enum Scope {
    /// Every checkout that has these bases in the same place.
    Shared(BTreeSet<Pin>),
    /// The checkout with this identity. The stages ran without bases, so no path is portable.
    TruePaths(Digest),
}

/// A record whose condition holds.
pub struct Hit {
    pub delivery: Delivery,
    pub id: EntryId,
    /// The entries of the stages that it was made from.
    pub related: Vec<EntryId>,
    pub condition: CallCondition,
    pub saved_millis: u64,
}

/// What became of the record of a call that ran its stages.
#[derive(Default)]
pub struct Kept {
    /// What the call depends on. It explains the next miss even if there is no record.
    pub condition: CallCondition,
    pub id: Option<EntryId>,
    pub why_no_record: Option<String>,
}

impl<'a> Record<'a> {
    pub fn new(call: &'a Call<'a>, cache: &'a Cache) -> Self {
        let request = call.request;
        let mut fields = call.common_fields.clone();
        if request.compiler != Compiler::Ptxas {
            call.add_cwd(&mut fields);
            key::call::add_fields(&mut fields, request, &call.invocation, &call.bases);
        }
        // Whoever turns a shortcut off must not get a record that was made with it.
        if let Some(names) = call.config.shortcuts.turned_off() {
            fields.text(Label::Setting, "NVCACHE_SHORTCUTS", names);
        }
        Self {
            call,
            cache,
            fields,
        }
    }

    /// Adds the plan to the key, for a call whose plan can change though no file does. Such a
    /// call's record is found only after planning.
    pub fn narrow(&mut self, signature: Digest) {
        let name = "the GPU, the CPU or the wrapped compiler";
        self.fields.content(Label::Tool, name, signature);
    }

    pub fn find(&self) -> Option<Hit> {
        let call = self.call;
        // A direct call of ptxas has one stage, whose entry is as good as a record.
        if call.config.recache || call.invocation.links || call.request.compiler == Compiler::Ptxas
        {
            return None;
        }
        let key = self.fields.key(KEY_DOMAIN);
        let applies = |_: &Entry, encoded: &[u8]| {
            let (scope, condition) = codec::decode(encoded)?;
            let holds = match scope {
                Scope::Shared(pins) => {
                    pins.iter().all(|pin| call.bases.has_in_place(pin))
                        && call.view().satisfies_call(&condition)
                }
                Scope::TruePaths(checkout) => {
                    checkout == call.bases.identity()
                        && call
                            .with_true_paths()
                            .ok()?
                            .view()
                            .satisfies_call(&condition)
                }
            };
            holds.then_some(condition)
        };
        let Some(found) = self.cache.find_parts(key, applies) else {
            tracing::debug!(key = %key.short(), "no record applies");
            return None;
        };
        tracing::debug!(key = %key.short(), "a record applies");
        Some(Hit {
            delivery: self.unpack(found.parts)?,
            id: EntryId {
                key,
                variant: found.entry.variant,
            },
            related: found.entry.related,
            condition: found.verdict,
            saved_millis: found.entry.millis,
        })
    }

    fn unpack(&self, parts: Vec<crate::base::content::Content>) -> Option<Delivery> {
        let call = self.call;
        let mut parts = parts.into_iter();
        let layout: Layout = codec::decode(&parts.next()?.bytes().ok()?)?;
        let mut outputs = Vec::new();
        for (portable_path, form, working_id) in layout.outputs {
            // A record may come from a remote, which must not choose the files that are written.
            let path = call.bases.local(&portable_path);
            if !call.invocation.may_write(&path) {
                return None;
            }
            let content = delivery::with_own_id(call, form, working_id.as_ref(), parts.next()?)?;
            outputs.push(delivery::output(call, path, form, content)?);
        }
        let delivery = delivery::assemble(call, layout.messages, outputs);
        delivery::check_destinations(call, &delivery).ok()?;
        Some(delivery)
    }

    /// Stores the record of a build, unless something speaks against trusting it. `call` is the one
    /// that the stages ran for, which may have done without the bases.
    pub fn store(&self, call: &Call, planned: &Planned, build: &Build) -> Kept {
        if build.failure.is_some() || call.request.compiler == Compiler::Ptxas {
            return Kept::default();
        }
        let mut evidence = Evidence::default();
        for (_, outcome) in build.outcomes() {
            evidence.merge(outcome.evidence.clone());
        }
        let messages = delivery::messages(call, planned, build);
        let mut observer = observe(call, planned, build, &evidence);
        let mut condition = observer.call_condition();
        condition.files.checkout = evidence.names_checkout.then(|| call.bases.identity());
        condition.files.presentation = (!messages.is_empty()).then_some(observer.view.presentation);

        let scope = if call.bases.is_empty() && !self.call.bases.is_empty() {
            Scope::TruePaths(self.call.bases.identity())
        } else {
            Scope::Shared(observer.pins())
        };

        let stored = match evidence.why_no_record {
            Some(why) => Err(why),
            None => observer
                .confirm()
                .and_then(|()| self.put(call, planned, build, messages, (&scope, &condition))),
        };
        match &stored {
            Ok(Some(id)) => tracing::debug!(key = %id.key.short(), "stored the record"),
            Ok(None) => tracing::debug!("the store did not take the record"),
            Err(why) => tracing::debug!("the call gets no record: {why}"),
        }
        Kept {
            condition,
            id: stored.clone().ok().flatten(),
            why_no_record: stored.err(),
        }
    }

    fn put(
        &self,
        call: &Call,
        planned: &Planned,
        build: &Build,
        messages: Messages,
        (scope, condition): (&Scope, &CallCondition),
    ) -> Result<Option<EntryId>, String> {
        if call.invocation.links {
            return Err("the call links".into());
        }
        let mut outputs = delivery::written_files(&planned.plan, build);
        outputs.retain(|written| written.file.is_output);

        let mut layout = Layout {
            messages,
            outputs: Vec::new(),
        };
        for written in &outputs {
            let path = &written.file.path;
            if !call.invocation.may_write(path) {
                return Err(format!("the name {path} was not expected"));
            }
            layout.outputs.push((
                call.bases.portable(path),
                written.form,
                written.working_id.cloned(),
            ));
        }
        let layout = codec::encode(&layout);
        let mut parts = vec![("layout".to_owned(), Blob::of(&layout))];
        let mut contents = vec![&layout[..]];
        for written in &outputs {
            let name = file_name(&written.file.path).to_string();
            parts.push((name, written.artifact.blob()));
            contents.push(&written.artifact.bytes);
        }

        let encoded_condition = codec::encode(&(scope, condition));
        let entry = Entry {
            variant: Digest::of_parts([&condition.identity().0[..], &codec::encode(scope)]),
            kind: KIND.into(),
            source: planned.source(call),
            millis: build.notes.plain_millis,
            condition: Some(Blob::of(&encoded_condition)),
            parts,
            related: build.notes.entries.clone(),
        };
        let key = self.fields.key(KEY_DOMAIN);
        Ok(self.cache.put(key, &entry, &encoded_condition, &contents))
    }
}

/// Looks at everything that the build depends on.
fn observe<'a>(
    call: &'a Call,
    planned: &Planned,
    build: &Build,
    evidence: &Evidence,
) -> Observer<'a> {
    let mut observer = Observer::new(call.view());
    for group in group_passes(planned, evidence) {
        let pass = Pass {
            search: &group.host.search,
            read: &group.read,
            included_names: &group.included_names,
            forced: &group.host.forced_includes,
            purpose: group.purpose,
            before: &build.before,
        };
        includes::observe(&mut observer, &pass);
    }
    for (path, digest) in &evidence.files {
        observer.expect_file(&call.bases.local(path), *digest);
    }
    // Those files were seen only after the tools had read them. The rest were seen before.
    observer.require_settled_by(build.before.moment);
    observer.merge(&planned.observed);
    for tool in &planned.tools {
        observer.merge(&tool.observed);
    }
    for timestamp in &evidence.timestamps {
        observer.timestamp(timestamp.clone());
    }
    observer
}

/// Runs of the preprocessor that searched in the same way, and so can be retraced together.
struct PassGroup<'a> {
    host: &'a HostCompiler,
    purpose: Purpose,
    read: BTreeSet<BString>,
    included_names: BTreeSet<BString>,
}

fn group_passes<'a>(planned: &'a Planned, evidence: &Evidence) -> Vec<PassGroup<'a>> {
    let mut groups: Vec<PassGroup> = Vec::new();
    for pass in &evidence.passes {
        let Some(host) = &planned.tools[pass.stage].host else {
            continue;
        };
        let stage = &planned.plan.stages[pass.stage];
        let purpose = match (stage.tool, stage.source()) {
            (Tool::Preprocess, _) => Purpose::Preprocessing,
            (_, Some(_)) => Purpose::CompilingSource,
            (_, None) => Purpose::CompilingIntermediate,
        };
        let searches_alike = |group: &&mut PassGroup| {
            group.host.signature == host.signature
                && group.host.forced_includes == host.forced_includes
                && group.purpose == purpose
        };
        match groups.iter_mut().find(searches_alike) {
            Some(group) => {
                group.read.extend(pass.read.iter().cloned());
                group
                    .included_names
                    .extend(pass.included_names.iter().cloned());
            }
            None => groups.push(PassGroup {
                host,
                purpose,
                read: pass.read.clone(),
                included_names: pass.included_names.clone(),
            }),
        }
    }
    groups
}
