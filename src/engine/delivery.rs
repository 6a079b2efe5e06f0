//! Turns stored or freshly built results into the files and messages that the caller gets.

use std::collections::HashSet;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::artifact::{Artifact, WORKSPACE_TOKEN};
use super::build::Build;
use super::call::Call;
use super::planned::Planned;
use super::stages;
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::content::Content;
use crate::base::os::{as_path, concat, file_name, normalized};
use crate::host::dependencies;
use crate::inputs::stamp::Stamp;
use crate::nvcc::depfile::Depfile;
use crate::nvcc::dryrun::Line;
use crate::nvcc::host_names;
use crate::nvcc::order::STATUS_WITH_THREADS;
use crate::nvcc::plan::{File, Kind, Plan, Stage, Tool};
use crate::plan::{Delivery, Link, LinkCommand, Messages, Output, Placement, Stream};

/// A file that a finished stage wrote.
pub struct Written<'a> {
    pub file: &'a File,
    pub form: Form,
    pub artifact: &'a Arc<Artifact>,
    pub working_id: Option<&'a BString>,
}

/// How an output is stored and put in place. Records store this type, so the order of its variants
/// must not change.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Form {
    Plain,
    Object,
    NvccDepfile,
    HostDepfile,
}

impl Form {
    fn of(file: &File, writer: &Stage) -> Self {
        match (writer.tool, file.kind) {
            (_, Kind::HostDepfile(_)) => Self::HostDepfile,
            (Tool::Depfile, _) => Self::NvccDepfile,
            (Tool::Host, _) => Self::Object,
            _ => Self::Plain,
        }
    }
}

pub fn of_build(call: &Call, planned: &Planned, build: &Build) -> Result<Delivery, Bypass> {
    let plan = &planned.plan;
    let mut outputs = Vec::new();
    for written in written_files(plan, build) {
        // The link's commands look for their inputs under nvcc's temporary names.
        let is_linked = !plan.link.is_empty() && written.file.kind == Kind::Other;
        if written.file.is_output || is_linked {
            outputs.push(fresh_output(call, &written)?);
        }
    }

    for ended in &build.ended {
        let Err(error) = &ended.result else { continue };
        for (file, left) in &error.changed_outputs {
            let file = &plan.files[*file];
            let form = Form::of(file, &plan.stages[ended.stage]);
            outputs.push(match left {
                Some(artifact) => fresh_output(
                    call,
                    &Written {
                        file,
                        form,
                        artifact,
                        working_id: None,
                    },
                )?,
                None => removal(file),
            });
        }
    }
    let mut delivery = assemble(call, messages(call, planned, build), outputs);
    delivery.status = build.failure.as_ref().map_or(0, |failure| failure.status);
    Ok(delivery)
}

/// `messages` are in their portable form. An output with no path is printed after them.
pub fn assemble(call: &Call, messages: Messages, mut outputs: Vec<Output>) -> Delivery {
    let mut messages = messages.map(|text| call.bases.local(&text));
    for printed in outputs.extract_if(.., |output| output.path.is_empty()) {
        let text = printed.content.bytes().unwrap_or_default().into_owned();
        messages.0.push((Stream::Stdout, text.into()));
    }
    Delivery {
        messages,
        outputs,
        ..Delivery::default()
    }
}

/// Refuses a call that would write over one of its operands, or write one file twice. Each tool has
/// its own rule for that: gcc refuses, and others go on with what is left of the file.
pub fn check_destinations(call: &Call, delivery: &Delivery) -> Result<(), Bypass> {
    let regular_file = |path: &[u8]| {
        let stamp = Stamp::of(&call.cwd().join(as_path(path)));
        stamp.filter(Stamp::is_file).map(|stamp| stamp.identity())
    };
    let operands = call.invocation.operands.iter();
    let mut files: HashSet<_> = operands.filter_map(|path| regular_file(path)).collect();
    let mut paths = HashSet::new();
    for output in &delivery.outputs {
        let path = normalized(&call.cwd().join(as_path(&output.path)));
        let is_taken = match regular_file(&output.path) {
            Some(file) => !files.insert(file),
            None => !path.exists() && !paths.insert(path),
        };
        if is_taken {
            let detail = format!(
                "the output {} is also an input or another output",
                output.path
            );
            return Err(Reason::Rejected.because(detail));
        }
    }
    Ok(())
}

fn fresh_output(call: &Call, written: &Written) -> Result<Output, Bypass> {
    let content = Content::from(written.artifact.bytes.clone());
    let content = with_own_id(call, written.form, written.working_id, content);
    let output = content.and_then(|it| output(call, written.file.path.clone(), written.form, it));
    output.ok_or_else(|| Reason::Fault.because("internal error in an output"))
}

/// Puts a module id of the output's own in place of the working one, as `tasks/own_id.rs` describes.
pub fn with_own_id(
    call: &Call,
    form: Form,
    working_id: Option<&BString>,
    stored: Content,
) -> Option<Content> {
    let Some(working) = working_id else {
        return Some(stored);
    };
    let bytes = stored.bytes().ok()?.into_owned();
    let own = stages::module_id::own(call, working);
    Some(Content::from(match form {
        Form::Object => host_names::rename(&bytes, working, &own)?,
        Form::Plain => bytes.replace(working, own),
        Form::NvccDepfile | Form::HostDepfile => bytes,
    }))
}

pub fn written_files<'a>(plan: &'a Plan, build: &'a Build) -> Vec<Written<'a>> {
    let mut written = Vec::new();
    for (stage, outcome) in build.outcomes() {
        written.extend(outcome.files.iter().map(|(file, artifact)| Written {
            file: &plan.files[*file],
            form: Form::of(&plan.files[*file], &plan.stages[stage]),
            artifact,
            working_id: outcome.working_id.as_ref(),
        }));
    }
    written
}

/// An output as the caller gets it, from its stored form. `None` if that form is not understood.
pub fn output(call: &Call, path: BString, form: Form, stored: Content) -> Option<Output> {
    let local = |text: &[u8]| call.bases.local(text);
    let content = match form {
        Form::NvccDepfile => {
            let depfile: Depfile = codec::decode(&stored.bytes().ok()?.into_owned())?;
            Content::from(depfile.render(local))
        }
        Form::HostDepfile => {
            let depfile: dependencies::Stored = codec::decode(&stored.bytes().ok()?.into_owned())?;
            Content::from(depfile.render(local))
        }
        Form::Plain if path.is_empty() => Content::from(stored.bytes().ok()?.into_owned()),
        Form::Plain | Form::Object => stored,
    };
    let placement = match form {
        Form::Object => Placement::Replace,
        _ => Placement::Overwrite,
    };
    Some(Output {
        path,
        placement,
        content,
    })
}

fn removal(file: &File) -> Output {
    Output {
        path: file.path.clone(),
        placement: Placement::Remove,
        content: Content::from(Vec::new()),
    }
}

/// All that nvcc would have printed, in its order and in portable form.
pub fn messages(call: &Call, planned: &Planned, build: &Build) -> Messages {
    let own_warnings = planned.warnings.clone();
    let mut all = own_warnings.map(|text| call.bases.portable(&text));
    for ended in &build.ended {
        let messages = match &ended.result {
            Ok(outcome) => &outcome.messages,
            Err(error) => &error.messages,
        };
        let plan = &planned.plan;
        let renamed = |text| with_nvccs_names(text, call, plan, &plan.stages[ended.stage]);
        all.0.extend(messages.clone().map(renamed).0);
    }
    if let Some(failure) = &build.failure {
        all.0.extend(failure.messages.0.iter().cloned());
    }
    all
}

/// Makes a message name the stage's files as this call's own dry run does.
fn with_nvccs_names(mut text: BString, call: &Call, plan: &Plan, stage: &Stage) -> BString {
    for &file in stage.reads.iter().chain(&stage.writes) {
        let file = &plan.files[file];
        let in_workspace = concat(&[WORKSPACE_TOKEN.as_bytes(), b"/", &file.name]);
        text = text
            .replace(in_workspace, call.bases.portable(&file.path))
            .into();
        if !file.is_output {
            text = text.replace(&file.name, file_name(&file.path)).into();
        }
    }
    text.replace(WORKSPACE_TOKEN, "/tmp").into()
}

/// The commands that follow the compiles, in a call that links or archives. They take over the
/// scratch directory, which holds their inputs.
pub fn link(call: &Call, planned: Planned) -> Option<Link> {
    let command = |line| match line {
        Line::Command(argv) => Some(LinkCommand::Run(argv)),
        Line::Archive { compiler, args } => Some(LinkCommand::Archive { compiler, args }),
        Line::Depfile(_) => None,
    };
    let mut commands: Vec<_> = planned.plan.link.into_iter().filter_map(command).collect();
    let last = commands.len().checked_sub(1)?;
    // `ar` adds to an archive that exists. nvcc deletes the archive just before it runs `ar`, which
    // is its last command, though its dry run does not say so.
    let invocation = &call.invocation;
    if invocation.archives {
        let by_default = || invocation.in_output_directory(b"a.a");
        let archive = invocation.output.clone().unwrap_or_else(by_default);
        commands.insert(last, LinkCommand::RemoveArchive(archive));
    }
    Some(Link {
        commands,
        env: planned.env,
        status_of_failure: (call.threads() > 1).then_some(STATUS_WITH_THREADS),
        _scratch: planned.scratch,
    })
}
