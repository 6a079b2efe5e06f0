//! The record of a whole call, which lets the next one finish without starting a process.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::call::{Call, Compiler, Delivery, Messages, Output, Placement, Request};
use super::graph::Build;
use crate::codec;
use crate::digest::Digest;
use crate::fields::{Fields, Label};
use crate::inputs::condition::Condition;
use crate::key;
use crate::nvcc::depfile::Depfile;
use crate::nvcc::plan::Tool;
use crate::os::{as_path, file_name};
use crate::report::history::{History, Snapshot};
use crate::report::{Event, Outcome};
use crate::store::{Blob, Entry, EntryId};

const KIND: &str = "call";

/// The entry's first part. The outputs follow in this order.
#[derive(Serialize, Deserialize)]
struct Layout {
    messages: Messages,
    outputs: Vec<(BString, Tool)>,
}

pub struct CallRecord<'a> {
    call: &'a Call<'a>,
    fields: Fields,
}

impl<'a> CallRecord<'a> {
    pub fn new(call: &'a Call<'a>, event: &mut Event) -> Self {
        let mut fields = call.common.clone();
        if call.request.compiler == Compiler::Nvcc {
            call.add_directory(&mut fields);
            key::call::add_fields(
                &mut fields,
                &call.request.program,
                &call.invocation,
                &call.request.env,
                &call.bases,
            );
            event.source = call
                .invocation
                .source()
                .map(|source| call.absolute(source).to_string())
                .unwrap_or_default();
            event.output = call.absolute(&call.invocation.likely_output()).to_string();
        }
        Self { call, fields }
    }

    /// For calls whose plan can change though no file does. Their records are found only after planning.
    pub fn narrow(&mut self, signature: Digest) {
        self.fields.content(
            Label::Tool,
            "the GPU, the CPU or the wrapped compiler",
            signature,
        );
    }

    pub fn find(&self, event: &mut Event) -> Option<Delivery> {
        let (call, key) = (self.call, self.fields.key(KIND));
        if call.config.recache || call.invocation.links {
            return None;
        }
        let applies = |_: &Entry, bytes: &[u8]| {
            codec::decode(bytes).filter(|condition| call.view().satisfies(condition))
        };
        let found = call.store.find(key, applies)?;
        let delivery = self.unpack(found.parts)?;
        let id = EntryId {
            key,
            variant: found.entry.variant,
        };
        (event.outcome, event.direct, event.saved_millis) =
            (Outcome::Hit, true, found.entry.millis);
        event.entries.push(id.to_text());
        History::of(&call.config.dir, event)
            .note_hit(id, || self.snapshot(&found.verdict, Vec::new()));
        Some(delivery)
    }

    fn unpack(&self, parts: Vec<Vec<u8>>) -> Option<Delivery> {
        let (bases, mut parts) = (&self.call.bases, parts.into_iter());
        let layout: Layout = codec::decode(&parts.next()?)?;
        let output = |(path, tool): (BString, Tool)| {
            let path =
                Some(bases.local(&path)).filter(|path| self.call.invocation.may_write(path))?;
            to_output(self.call, path, tool, parts.next()?)
        };
        let outputs = layout
            .outputs
            .into_iter()
            .map(output)
            .collect::<Option<_>>()?;
        Some(Delivery {
            messages: layout.messages.map(|text| bases.local(&text)),
            outputs,
            ..Delivery::default()
        })
    }

    /// Stores the record if it can be trusted, and fills in the report of a call that ran stages.
    pub fn finish(&self, build: &Build, event: &mut Event, was_verified: bool) {
        let (call, log) = (self.call, build.take_log());
        log.describe(event);
        if call.request.compiler == Compiler::Ptxas {
            // JIT compilers name their files at random, so the kernel's name stands for both.
            event.source = build.kernel_name();
            event.output = event.source.clone();
        }
        if build.failed() {
            event.outcome = Outcome::Failed;
            return;
        }
        build.hints.save(call);
        let (mut stored, mut condition) = (log.stored.clone(), Condition::default());
        if call.request.compiler == Compiler::Nvcc {
            let trust;
            (condition, trust) = build.observe(&log);
            match trust
                .and_then(|()| self.store(build, &condition, log.total_millis, log.entries.clone()))
            {
                Ok(id) => stored.extend(id),
                Err(why) => event
                    .causes
                    .push(format!("the next call will have to preprocess: {why}")),
            }
        }
        event.entries = log
            .entries
            .iter()
            .chain(stored.last())
            .map(|id| id.to_text())
            .collect();
        if was_verified {
            (event.outcome, event.saved_millis) = (
                if event.verify_mismatch {
                    Outcome::Miss
                } else {
                    Outcome::Hit
                },
                0,
            );
            event.causes.push("NVCACHE_VERIFY is set".into());
        } else if call.config.recache {
            event.causes.push("NVCACHE_RECACHE is set".into());
        } else if call.config.readonly {
            event
                .causes
                .push("NVCACHE_READONLY is set, so nothing is stored".into());
        }
        History::of(&call.config.dir, event).explain(
            event,
            self.snapshot(&condition, log.fields),
            stored,
            &call.store.disk,
        );
    }

    fn store(
        &self,
        build: &Build,
        condition: &Condition,
        millis: u64,
        related: Vec<EntryId>,
    ) -> Result<Option<EntryId>, String> {
        let (call, outputs) = (self.call, build.outputs());
        if call.invocation.links {
            return Err("the call links".into());
        }
        if let Some((file, ..)) = outputs
            .iter()
            .find(|(file, ..)| !call.invocation.may_write(&file.path))
        {
            return Err(format!("the name {} was not expected", file.path));
        }
        let paths = outputs
            .iter()
            .map(|(file, tool, _)| (call.bases.portable(&file.path), *tool))
            .collect();
        let layout = Layout {
            messages: build.messages(),
            outputs: paths,
        };
        let (layout, variant, condition) = (
            codec::encode(&layout),
            condition.identity(),
            codec::encode(condition),
        );
        let named = outputs
            .iter()
            .map(|(file, _, artifact)| (file_name(&file.path).to_string(), artifact.blob()));
        let entry = Entry {
            variant,
            kind: KIND.into(),
            source: build.source(),
            millis,
            condition: Some(Blob::of(&condition)),
            parts: [("layout".into(), Blob::of(&layout))]
                .into_iter()
                .chain(named)
                .collect(),
            related,
        };
        let parts: Vec<&[u8]> = [&layout[..]]
            .into_iter()
            .chain(outputs.iter().map(|(.., artifact)| &artifact.bytes[..]))
            .collect();
        Ok(call
            .store
            .put(self.fields.key(KIND), &entry, &condition, &parts))
    }

    fn snapshot(&self, condition: &Condition, stages: Vec<(String, Fields)>) -> Snapshot {
        let mut call = self.fields.clone();
        for (path, digest) in condition.files() {
            let is_tool = condition.tools.contains(&path);
            call.content(
                if is_tool { Label::Tool } else { Label::File },
                path,
                digest,
            );
        }
        for timestamp in &condition.timestamps {
            let name = format!("the timestamp of {}, which ptxas records,", timestamp.path);
            call.content(Label::Input, name, Digest::of(&codec::encode(timestamp)));
        }
        for twins in &condition.twins {
            let name = format!(
                "whether `#pragma once` joins {}",
                bstr::join(" and ", &twins.paths).as_bstr()
            );
            call.content(
                Label::Input,
                name,
                Digest::of(&codec::encode(&twins.likeness)),
            );
        }
        if let Some(presentation) = condition.presentation {
            call.content(
                Label::Input,
                "the terminal or the locale of the messages",
                presentation,
            );
        }
        Snapshot { call, stages }
    }
}

/// An output as the caller gets it, from its stored form.
pub fn to_output(call: &Call, path: BString, tool: Tool, stored: Vec<u8>) -> Option<Output> {
    let bytes = match tool {
        Tool::Depfile => codec::decode::<Depfile>(&stored)?.render(|path| call.bases.local(path)),
        _ => stored,
    };
    Some(Output {
        path,
        placement: if tool == Tool::Host {
            Placement::Replace
        } else {
            Placement::Overwrite
        },
        bytes,
    })
}

/// What differs between two results, other than temporary names and timings in messages.
pub fn difference(cached: &Delivery, fresh: &Delivery) -> Option<String> {
    let steady_lines = |delivery: &Delivery| -> Vec<BString> {
        let lines = delivery
            .messages
            .0
            .iter()
            .flat_map(|(_, text)| text.lines());
        lines
            .filter(|line| !line.contains_str("tmpxft_") && !line.contains_str("Compile time"))
            .map(Into::into)
            .collect()
    };
    let output = cached
        .outputs
        .iter()
        .find(|output| !fresh.outputs.contains(output))
        .map(|output| output.path.to_string());
    output.or_else(|| {
        (cached.status != fresh.status || steady_lines(cached) != steady_lines(fresh))
            .then(|| "the text".into())
    })
}

/// A call may be bypassed before its command line is understood; `explain` still needs its output.
pub fn name_bypassed(request: &Request, event: &mut Event) {
    let after_flag = request.args.iter().skip_while(|arg| *arg != "-o").nth(1);
    if let Some(output) = after_flag
        .or(request.args.last())
        .filter(|_| event.output.is_empty())
    {
        event.output = as_path(&request.cwd)
            .join(as_path(output))
            .components()
            .collect::<std::path::PathBuf>()
            .display()
            .to_string();
    }
}
