//! A job through the cache: its key, the stored result if there is one, and storing it otherwise.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use bstr::BString;

use super::board::{Artifact, State};
use super::call::{Messages, Stop};
use super::execute::{Product, Ran};
use super::graph::Step;
use super::workspace::{self, Job};
use crate::codec;
use crate::digest::Digest;
use crate::fields::{Fields, Label};
use crate::host::markers;
use crate::inputs::condition::{Condition, Timestamp};
use crate::inputs::observer::Observer;
use crate::nvcc::plan::{Arg, Kind, Tool};
use crate::nvcc::{positions, ptxas};
use crate::os::{concat, file_name, lock};
use crate::report::{self, StageEvent, StageOutcome};
use crate::store::{Blob, Entry, EntryId};

const WORTH_STORING_MILLIS: u64 = 200;
const MESSAGES: &str = "messages";

pub struct Keyed<'a> {
    pub fields: Fields,
    /// Set if the fields leave out line numbers: a digest of the inputs with them.
    pub positions: Option<Digest>,
    /// A result made from other line numbers will do.
    pub may_displace: bool,
    /// The inputs' own line numbers are wrong, so a result must not depend on them.
    pub has_displaced_input: bool,
    /// Files that are in the key. If one changes during the run, nothing is stored.
    pub watched: Observer<'a>,
    /// The text whose line markers name the files that messages may quote.
    pub quotable: Option<Arc<Artifact>>,
    /// The tool copies lines from any of those files into its output.
    pub quotes_all: bool,
    /// Sources whose timestamps the output may hold, taken before the run.
    pub timestamps: Vec<Timestamp>,
    /// The output may name this checkout in a form that cannot be searched for.
    pub is_pinned: bool,
    /// The tool is no compiler: running it is no miss, and its result is stored only if it was slow.
    pub is_minor: bool,
}

impl<'a> Step<'a> {
    /// The key of a job, but for its inputs. `is_in_key` can leave arguments out.
    pub fn keyed(&self, job: &Job, is_in_key: impl Fn(usize) -> bool) -> Keyed<'a> {
        let identity = &self.build.planned.identities[self.index];
        let mut fields = self.call.common.clone();
        fields.0.extend(identity.fields.0.iter().cloned());
        for (_, arg) in job
            .stage
            .args
            .iter()
            .enumerate()
            .filter(|&(index, _)| is_in_key(index))
        {
            fields.flag(match arg {
                Arg::Text(text) => self.call.bases.portable(text),
                Arg::Path(prefix, file) => concat(&[prefix, b"./", &self.plan.files[*file].name]),
                Arg::Name(file) => self.plan.files[*file].name.clone(),
            });
        }
        let watched = identity.observed.only_files();
        Keyed {
            fields,
            positions: None,
            may_displace: false,
            has_displaced_input: job.inputs.iter().any(|(_, input)| input.is_displaced),
            watched,
            quotable: None,
            quotes_all: false,
            timestamps: Vec::new(),
            is_pinned: false,
            is_minor: false,
        }
    }

    /// Adds the job's inputs to its key, all but `except`.
    pub fn add_inputs(&self, job: &Job, fields: &mut Fields, except: Option<Kind>) {
        for (file, artifact) in job
            .inputs
            .iter()
            .filter(|(file, _)| Some(self.plan.files[*file].kind) != except)
        {
            match self.plan.files[*file].kind {
                Kind::ModuleId => fields.text(Label::Input, "the module id", &artifact.bytes),
                Kind::Preprocessed => {
                    fields.content(Label::Input, "the preprocessed source", artifact.digest)
                }
                Kind::Ptx => fields.content(Label::Input, "the PTX", artifact.digest),
                _ => fields.content(Label::Input, &self.plan.files[*file].name, artifact.digest),
            }
        }
    }

    pub fn run_cached(
        &self,
        job: &Job,
        keyed: Keyed,
        early: &dyn Fn(&Product),
    ) -> Result<Product, Stop> {
        let (key, in_flight) = (keyed.fields.key(job.name), &self.call.engine.in_flight);
        let wait = || {
            self.set_state(State::Away);
            in_flight.wait_for_turn(key, self.cancelled)
        };
        let _turn = in_flight
            .try_turn(key)
            .or_else(wait)
            .ok_or(Stop::Cancelled)?;
        if let Some(product) = self.find(job, &keyed, key) {
            self.note_fields(job, keyed.fields);
            return Ok(product);
        }
        let started = SystemTime::now();
        let ran = self.execute(
            job,
            if keyed.is_minor {
                StageOutcome::Uncached
            } else {
                StageOutcome::Miss
            },
            early,
        )?;
        if keyed.has_displaced_input && !ran.product.messages.is_empty() {
            return Err(Stop::Inexact);
        }
        if !keyed.is_minor || ran.millis >= WORTH_STORING_MILLIS {
            self.save(job, keyed, &ran, started);
        }
        Ok(ran.product)
    }

    fn note_fields(&self, job: &Job, fields: Fields) {
        let name = StageEvent {
            tool: job.name.into(),
            target: job.stage.target(),
            ..StageEvent::default()
        }
        .name();
        lock(&self.build.log).fields.push((name, fields));
    }

    fn find(&self, job: &Job, keyed: &Keyed, key: Digest) -> Option<Product> {
        let (start, kept) = (report::now(), job.kept(self.plan));
        let applies = |entry: &Entry, bytes: &[u8]| {
            let condition: Condition = if bytes.is_empty() {
                Condition::default()
            } else {
                codec::decode(bytes)?
            };
            let is_displaced = condition.positions.map(|(digest, _)| digest) != keyed.positions;
            let is_exact = !is_displaced && !keyed.has_displaced_input;
            let positions_do = is_exact
                || (keyed.may_displace && condition.positions.is_some_and(|(_, matter)| !matter));
            let is_whole = entry
                .parts
                .iter()
                .filter(|(name, _)| name != MESSAGES)
                .count()
                == kept.len();
            (is_whole && positions_do && self.call.view().satisfies(&condition))
                .then_some((condition, is_displaced))
        };
        let found = self
            .build
            .mode
            .reuse
            .then(|| self.call.store.find(key, applies))??;
        let (condition, is_displaced) = found.verdict;
        let mut parts = found.parts.into_iter().zip(&found.entry.parts);
        let files = kept
            .iter()
            .zip(parts.by_ref())
            .map(|(&file, (bytes, (_, blob)))| {
                let is_displaced = is_displaced && self.plan.files[file].kind == Kind::HostSource;
                (
                    file,
                    Arc::new(Artifact {
                        bytes,
                        digest: blob.digest,
                        is_displaced,
                    }),
                )
            });
        let files = files.collect();
        let messages = parts
            .next()
            .map_or(Some(Messages::default()), |(bytes, _)| {
                codec::decode(&bytes)
            })?;

        let (tool, target, saved_millis) =
            (job.name.into(), job.stage.target(), found.entry.millis);
        let micros = report::now().saturating_sub(start);
        let mut log = lock(&self.build.log);
        log.events.push(StageEvent {
            tool,
            target,
            outcome: StageOutcome::Hit,
            start,
            micros,
            saved_millis,
            causes: Vec::new(),
        });
        log.total_millis += saved_millis;
        log.entries.push(EntryId {
            key,
            variant: found.entry.variant,
        });
        log.inherit(&condition);
        Some(Product { files, messages })
    }

    /// Stores a result, unless something that it depends on changed since `started`.
    pub fn save(&self, job: &Job, keyed: Keyed, ran: &Ran, started: SystemTime) {
        let (product, key) = (&ran.product, keyed.fields.key(job.name));
        let condition = self.condition(&keyed, product, started);
        self.note_fields(job, keyed.fields);
        let condition = match condition {
            Ok(condition) => condition,
            Err(why) => return lock(&self.build.log).doubt = Some(why),
        };
        lock(&self.build.log).inherit(&condition);
        let messages = (!product.messages.is_empty()).then(|| codec::encode(&product.messages));
        let encoded = if condition == Condition::default() {
            Vec::new()
        } else {
            codec::encode(&condition)
        };
        let named = product.files.iter().map(|(file, artifact)| {
            (
                format!("{:?}", self.plan.files[*file].kind),
                artifact.blob(),
            )
        });
        let entry = Entry {
            variant: condition.identity(),
            kind: job.name.into(),
            source: self.build.source(),
            millis: ran.millis,
            condition: (!encoded.is_empty()).then(|| Blob::of(&encoded)),
            parts: named
                .chain(
                    messages
                        .iter()
                        .map(|bytes| (MESSAGES.into(), Blob::of(bytes))),
                )
                .collect(),
            related: Vec::new(),
        };
        let parts: Vec<&Vec<u8>> = product
            .files
            .iter()
            .map(|(_, artifact)| &artifact.bytes)
            .chain(&messages)
            .collect();
        let stored = self.call.store.put(key, &entry, &encoded, &parts);
        let mut log = lock(&self.build.log);
        log.entries.extend(stored);
        log.stored.extend(stored);
    }

    fn entered_files(&self) -> HashSet<BString> {
        let passes = (0..self.plan.files.len())
            .filter(|&file| self.plan.files[file].kind == Kind::Preprocessed);
        let texts = passes.filter_map(|file| self.build.board.file(file));
        texts
            .flat_map(|text| markers::entered(&text.bytes))
            .map(|marker| markers::unescape(marker.name))
            .collect()
    }

    fn condition(
        &self,
        keyed: &Keyed,
        product: &Product,
        started: SystemTime,
    ) -> Result<Condition, String> {
        let (view, bases) = (self.call.view(), &self.call.bases);
        let outputs = || {
            product
                .files
                .iter()
                .map(|(_, artifact)| &artifact.bytes[..])
        };
        keyed.watched.confirm()?;

        let mut quoted = Observer::new(view);
        let mut messages_can_move = !product.messages.is_empty();
        if let Some(text) = keyed
            .quotable
            .as_ref()
            .filter(|_| keyed.quotes_all || messages_can_move)
        {
            let mut names = markers::named_files(&text.bytes);
            // Compilers garble other characters when they print a name.
            let is_plain = |name: &BString| {
                name.iter()
                    .all(|byte| (b' '..=b'~').contains(byte) && *byte != b'\\')
            };
            let is_mentioned =
                |name: &BString| !is_plain(name) || product.messages.mention(file_name(name));
            names.retain(|name| {
                !workspace::is_intermediate(name) && (keyed.quotes_all || is_mentioned(name))
            });
            names
                .iter()
                .for_each(|name| _ = quoted.file(&bases.local(name)));
            // Lines stay put in a file that stays the same, unless another file's `#line` made them up.
            messages_can_move =
                product.messages.mention(b"tmpxft_") || !names.is_subset(&self.entered_files());
        }
        quoted.require_settled_by(started);
        quoted.confirm()?;
        for timestamp in &keyed.timestamps {
            if *timestamp != view.timestamp(&timestamp.path) {
                return Err(format!("{} changed during the compile", timestamp.path));
            }
            if timestamp.found.is_none_or(|(mtime, size)| {
                outputs().any(|cubin| ptxas::records_timestamp(cubin, mtime, size))
            }) {
                quoted.timestamps.insert(timestamp.clone());
            }
        }
        let has_positions =
            || self.stage.tool != Tool::Host && outputs().any(positions::output_has_positions);
        let names_checkout = !bases.is_empty()
            && (keyed.is_pinned || outputs().any(|bytes| bases.is_named_in(bytes)));
        Ok(Condition {
            presentation: (!product.messages.is_empty()).then_some(view.presentation),
            checkout: names_checkout.then(|| bases.identity()),
            positions: keyed
                .positions
                .map(|digest| (digest, messages_can_move || has_positions())),
            ..quoted.condition()
        })
    }
}
