//! This file finds and stores the *record* of a whole call, which lets the next such call finish
//! without starting a process.
//!
//! Only a process can say which headers and tools a call uses, so their contents are not in the
//! record's key. The condition of each entry under the key covers them.

use std::collections::BTreeSet;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::driver::{Driver, StoredOutput};
use super::entries::Entries;
use super::execution::Execution;
use super::{delivery, snapshot, stored_inputs};
use crate::base::codec;
use crate::base::content::Content;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::file_name;
use crate::inputs::bases::Pin;
use crate::inputs::condition::CallCondition;
use crate::inputs::includes::{self, Retraced};
use crate::inputs::observer::Observer;
use crate::plan::{
    Artifact, Call, Delivery, Evidence, File, Form, HeaderSearch, Messages, Pass, Plan, variables,
};
use crate::store::{Entry, EntryId, Store};

const KIND: &str = "call";
/// Records under any other domain have unsound conditions, and are not read.
const KEY_DOMAIN: &str = "call 5";

pub struct Record<'a> {
    call: &'a Call<'a>,
    pub driver: &'a dyn Driver,
    pub store: &'a Store,
    pub fields: Fields,
}

/// The first part of a record's entry. The contents of the outputs follow it, in the same order.
#[derive(Serialize, Deserialize)]
struct Manifest {
    messages: Messages,
    /// Each output's portable path, its form, and the placeholder that it holds.
    outputs: Vec<(BString, Form, Option<BString>)>,
}

/// Which checkouts a record is for. A record's stored condition is this, the digests of the loose
/// words that have mattered (a word may be a secret), and a [`CallCondition`].
#[derive(Serialize, Deserialize)]
enum Checkouts {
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
    pub snapshot: Fields,
    /// The entry that tells other machines of those inputs.
    pub inputs: Option<EntryId>,
    pub id: Option<EntryId>,
    pub why_no_record: Option<String>,
}

impl<'a> Record<'a> {
    pub fn new(call: &'a Call<'a>, driver: &'a dyn Driver, store: &'a Store) -> Self {
        let mut fields = call.common_fields();
        if call.command_line.has_record {
            add_command_line(&mut fields, call);
        }
        // A user who turns a shortcut off must not get a record that was made with it.
        if let Some(names) = call.config.shortcuts.turned_off() {
            fields.text(Label::Setting, "NVCACHE_SHORTCUTS", names);
        }
        Self {
            call,
            driver,
            store,
            fields,
        }
    }

    /// Adds the plan to the key, for a call whose plan can change though no file does. Such a
    /// call's record is found only after planning.
    pub fn narrow(&mut self, signature: Digest) {
        let name = "the GPU, the CPU or the wrapped compiler";
        self.fields.content(Label::Tool, name, signature);
    }

    fn key(&self) -> Digest {
        let loose_words = &self.call.command_line.loose_words;
        let mut fields = self.fields.clone();
        for flag in fields.0.iter_mut().filter(|it| it.label == Label::Flag) {
            if let Some(stand_in) = loose_words.get(&flag.name) {
                flag.name = stand_in.clone();
            }
        }
        fields.key(KEY_DOMAIN)
    }

    pub fn find(&self) -> Option<Hit> {
        let call = self.call;
        if call.config.recache || call.command_line.links || !call.command_line.has_record {
            return None;
        }
        let key = self.key();
        let loose_words = call.command_line.loose_words.keys();
        let loose_words = BTreeSet::from_iter(loose_words.map(|word| Digest::of(word)));
        let applies = |_: &Entry, encoded: &[u8]| {
            let (checkouts, words, condition): (_, Vec<Digest>, _) = codec::decode(encoded)?;
            if !words.iter().all(|word| loose_words.contains(word)) {
                return None;
            }
            let holds = match checkouts {
                Checkouts::Shared(pins) => {
                    pins.iter().all(|pin| call.bases.has_in_place(pin))
                        && call.view().satisfies_call(&condition)
                }
                Checkouts::TruePaths(checkout) => {
                    checkout == call.bases.identity()
                        && call.with_true_paths().view().satisfies_call(&condition)
                }
            };
            holds.then_some(condition)
        };
        let Some(found) = self.store.find(key, applies) else {
            tracing::debug!(key = %key.short(), "no record applies");
            return None;
        };
        tracing::debug!(key = %key.short(), "a record applies");
        Some(Hit {
            delivery: self.unpack(found.parts)?,
            id: found.entry.id_under(key),
            related: found.entry.related,
            condition: found.verdict,
            saved_millis: found.entry.millis,
        })
    }

    fn unpack(&self, parts: Vec<Content>) -> Option<Delivery> {
        let call = self.call;
        let mut parts = parts.into_iter();
        let manifest: Manifest = codec::decode(&parts.next()?.bytes().ok()?)?;
        let mut outputs = Vec::new();
        for (portable_path, form, placeholder) in manifest.outputs {
            // A record may come from a remote, which must not choose the files that are written.
            let path = call.bases.local(&portable_path);
            if !self.driver.may_write(&path) {
                return None;
            }
            let stored = StoredOutput {
                form,
                placeholder: placeholder.as_ref(),
                content: parts.next()?,
            };
            outputs.push(delivery::output(call, self.driver, path, stored)?);
        }
        let delivery = delivery::assemble(call, manifest.messages, outputs).ok()?;
        delivery::check_destinations(call, &delivery).ok()?;
        Some(delivery)
    }

    /// Stores the record of an execution, unless its inputs changed meanwhile or cannot be checked.
    /// `call` is the one that the stages ran for, and has no bases if they needed the true paths.
    pub fn store(&self, call: &Call, plan: &Plan, execution: &Execution) -> Kept {
        if execution.failure.is_some() || !call.command_line.has_record {
            return Kept::default();
        }
        let mut evidence = Evidence::default();
        for outcome in execution.outcomes() {
            evidence.merge(outcome.evidence.clone());
        }
        let messages = delivery::messages(call, plan, execution);
        let mut observer = observe(call, plan, execution, &evidence);
        let mut condition = observer.call_condition();
        condition.files.checkout = evidence.names_checkout.then(|| call.bases.identity());
        condition.files.presentation = (!messages.is_empty()).then_some(observer.view.presentation);

        let checkouts = if call.bases.is_empty() && !self.call.bases.is_empty() {
            Checkouts::TruePaths(self.call.bases.identity())
        } else {
            Checkouts::Shared(observer.pins())
        };

        let loose_words = call.command_line.loose_words.keys();
        // A message may quote a word, or advise on it.
        let matters =
            |word: &&BString| !messages.is_empty() || !evidence.idle_words.contains(*word);
        let words = Vec::from_iter(loose_words.filter(matters).map(|word| Digest::of(word)));
        let terms = (&checkouts, &words[..], &condition);

        let may_be_stored = match evidence.why_no_record {
            Some(why) => Err(why),
            None if call.command_line.links => Err("the call links".into()),
            None => observer.confirm(),
        };
        let snapshot = snapshot::of_call(&self.fields, &condition);
        let is_news = may_be_stored.is_ok() || !execution.activity.stored.is_empty();
        let inputs = is_news.then(|| stored_inputs::put(self.store, call, plan, &snapshot));
        let inputs = inputs.flatten();
        let stored =
            may_be_stored.and_then(|()| self.put(call, plan, execution, messages, terms, inputs));
        match &stored {
            Ok(Some(id)) => tracing::debug!(key = %id.key.short(), "stored the record"),
            Ok(None) => tracing::debug!("the store did not take the record"),
            Err(why) => tracing::debug!("the call gets no record: {why}"),
        }
        Kept {
            snapshot,
            inputs,
            id: stored.clone().ok().flatten(),
            why_no_record: stored.err(),
        }
    }

    fn put(
        &self,
        call: &Call,
        plan: &Plan,
        execution: &Execution,
        messages: Messages,
        terms @ (checkouts, words, condition): (&Checkouts, &[Digest], &CallCondition),
        inputs: Option<EntryId>,
    ) -> Result<Option<EntryId>, String> {
        let mut outputs = Vec::new();
        let mut parts = Vec::new();
        let written = delivery::written_files(plan, execution);
        for written in written.filter(|written| written.file.is_output) {
            let File { path, format, .. } = written.file;
            if !self.driver.may_write(path) {
                return Err(format!("the name {path} was not expected"));
            }
            let placeholder = written.placeholder.cloned();
            outputs.push((call.bases.portable(path), format.form, placeholder));
            parts.push((file_name(path).to_string(), written.artifact.clone()));
        }
        let manifest = codec::encode(&Manifest { messages, outputs });
        parts.insert(0, ("layout".to_owned(), Artifact::new(manifest)));

        let store = self.store;
        let entries = Entries { store, call, plan };
        let variant = Digest::of_parts([
            &condition.identity().0[..],
            &codec::encode(&(checkouts, words)),
        ]);
        let entry = Entry {
            millis: execution.activity.plain_millis,
            related: Vec::from_iter(execution.activity.entries.iter().copied().chain(inputs)),
            ..entries.blank(KIND, variant)
        };
        let key = self.key();
        Ok(entries.put(key, entry, &codec::encode(&terms), parts))
    }
}

fn add_command_line(fields: &mut Fields, call: &Call) {
    let (request, command_line, bases) = (call.request, call.command_line, &call.bases);
    call.add_cwd(fields);
    let location = format!("{}'s location", request.compiler.name());
    fields.text(Label::Path, location, bases.portable(&request.program));
    if let Some(cpu) = command_line.cpu {
        fields.content(Label::Tool, "the CPU", cpu);
    }
    bases.add_mapped_places(fields);
    if let Some(source) = &command_line.source {
        fields.text(Label::Path, "the source's path", bases.portable(source));
    }
    for word in &command_line.words {
        fields.flag(bases.portable(word));
    }
    // A compiler may split an option file differently than its driver does, so the exact text
    // counts too.
    for (path, text) in &command_line.option_files {
        let content = Digest::of(&bases.portable(text));
        fields.content(Label::File, bases.portable(path), content);
    }
    for name in variables::OF_THE_PLAN.iter().chain(command_line.variables) {
        if let Some(value) = request.env.get(name) {
            fields.text(Label::Variable, name, bases.portable(value));
        }
    }
}

/// Looks at everything that the execution depends on.
fn observe<'a>(
    call: &'a Call,
    plan: &Plan,
    execution: &Execution,
    evidence: &Evidence,
) -> Observer<'a> {
    let mut observer = Observer::new(call.view());
    for PassGroup { headers, pass } in group_passes(plan, evidence) {
        let pass = Retraced {
            search: &headers.path,
            read: &pass.read,
            included_names: &pass.included_names,
            forced: &headers.forced,
            purpose: pass.purpose,
            before: &execution.before,
        };
        includes::observe(&mut observer, &pass);
    }
    for (path, digest) in &evidence.files {
        observer.expect_file(&call.bases.local(path), *digest);
    }
    // The files above were hashed only after the tools had read them, so they must be older than
    // the call. The files below were hashed before the tools ran.
    observer.require_settled_by(execution.before.moment);
    observer.merge(&plan.observed);
    for tool in &plan.tools {
        observer.merge(&tool.observed);
    }
    for timestamp in &evidence.timestamps {
        observer.timestamp(timestamp.clone());
    }
    observer
}

/// Runs of the preprocessor that searched in the same way, and so can be retraced together.
struct PassGroup<'a> {
    headers: &'a HeaderSearch,
    /// What the runs have read between them.
    pass: Pass,
}

fn group_passes<'a>(plan: &'a Plan, evidence: &Evidence) -> Vec<PassGroup<'a>> {
    let mut groups: Vec<PassGroup> = Vec::new();
    for pass in &evidence.passes {
        let Some(headers) = &plan.tools[pass.stage].headers else {
            continue;
        };
        let searches_alike = |group: &&mut PassGroup| {
            group.headers.signature == headers.signature
                && group.headers.forced == headers.forced
                && group.pass.purpose == pass.purpose
        };
        if let Some(PassGroup { pass: all, .. }) = groups.iter_mut().find(searches_alike) {
            all.read.extend(pass.read.clone());
            all.included_names.extend(pass.included_names.clone());
        } else {
            let pass = pass.clone();
            groups.push(PassGroup { headers, pass });
        }
    }
    groups
}
