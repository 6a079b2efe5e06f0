//! This file turns stored or fresh results into the files and messages that the caller gets.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use tempfile::TempDir;

use super::driver::{Driver, Ended, StoredOutput};
use super::execution::Execution;
use crate::base::bypass::{Bypass, Reason};
use crate::base::content::Content;
use crate::base::os::{as_path, concat, file_name, normalized};
use crate::inputs::stamp::Stamp;
use crate::plan::{
    Artifact, Call, Delivery, File, FileId, Form, Link, LinkPlan, Messages, OLD_OUTPUT, Output,
    Placement, Plan, Stage, Stream, WORKSPACE_TOKEN,
};

/// A file that a finished stage wrote.
pub struct Written<'a> {
    pub id: FileId,
    pub file: &'a File,
    pub artifact: &'a Arc<Artifact>,
    pub placeholder: Option<&'a BString>,
}

pub fn written_files<'a>(
    plan: &'a Plan,
    execution: &'a Execution,
) -> impl Iterator<Item = Written<'a>> {
    execution.outcomes().flat_map(|outcome| {
        let written = outcome
            .files
            .iter()
            .filter(|(_, artifact)| artifact.bytes() != OLD_OUTPUT);
        written.map(|(id, artifact)| Written {
            id: *id,
            file: &plan.files[*id],
            artifact,
            placeholder: outcome.placeholder.as_ref(),
        })
    })
}

pub fn of_execution(
    call: &Call,
    driver: &dyn Driver,
    plan: &Plan,
    execution: &Execution,
) -> Result<Delivery, Bypass> {
    let fresh_output = |file: &File, artifact: &Artifact, placeholder| {
        let stored = StoredOutput {
            form: file.format.form,
            placeholder,
            content: artifact.content().clone(),
        };
        let output = output(call, driver, file.path.clone(), stored);
        output.ok_or_else(|| Reason::Fault.because(format!("cannot prepare {}", file.path)))
    };
    let mut outputs = Vec::new();
    for written in written_files(plan, execution) {
        let is_linked = |link: &LinkPlan| link.inputs.contains(&written.id);
        if written.file.is_output || plan.link.as_ref().is_some_and(is_linked) {
            let output = fresh_output(written.file, written.artifact, written.placeholder)?;
            outputs.push(output);
        }
    }
    let errors = execution.ended.iter().filter_map(Ended::error);
    for (file, left) in errors.flat_map(|error| &error.changed_outputs) {
        let file = &plan.files[*file];
        outputs.push(match left {
            Some(artifact) => fresh_output(file, artifact, None)?,
            None => removal(file),
        });
    }
    let mut delivery = assemble(call, messages(call, plan, execution), outputs)?;
    delivery.status = execution.status();
    Ok(delivery)
}

/// An output as the caller gets it. `None` if its stored form is not understood.
pub fn output(
    call: &Call,
    driver: &dyn Driver,
    path: BString,
    stored: StoredOutput,
) -> Option<Output> {
    let placement = match stored.form {
        Form::Object => Placement::Replace,
        Form::Plain | Form::Depfile => Placement::Overwrite,
    };
    Some(Output {
        path,
        placement,
        content: driver.render(call, stored)?,
    })
}

fn removal(file: &File) -> Output {
    Output {
        path: file.path.clone(),
        placement: Placement::Remove,
        content: Content::from(Vec::new()),
    }
}

/// `messages` are in their portable form. An output with no path is printed after them.
pub fn assemble(call: &Call, messages: Messages, mut outputs: Vec<Output>) -> io::Result<Delivery> {
    let mut messages = messages.map(|text| call.bases.local(&text));
    for printed in outputs.extract_if(.., |output| output.path.is_empty()) {
        let text = printed.content.bytes()?.into_owned();
        messages.0.push((Stream::Stdout, text.into()));
    }
    Ok(Delivery {
        messages,
        outputs,
        ..Delivery::default()
    })
}

/// Refuses a call that would write over one of its operands, or write one file twice. Some tools
/// fail in that case, and others go on with what is left of the file.
pub fn check_destinations(call: &Call, delivery: &Delivery) -> Result<(), Bypass> {
    let regular_file = |path: &[u8]| {
        let stamp = Stamp::of(&call.cwd().join(as_path(path)));
        stamp.filter(Stamp::is_file).map(|stamp| stamp.identity())
    };
    let operands = call.command_line.operands.iter();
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

/// All that the plain compiler would have printed, in its order and in portable form.
pub fn messages(call: &Call, plan: &Plan, execution: &Execution) -> Messages {
    let own_warnings = plan.warnings.clone();
    let mut all = own_warnings.map(|text| call.bases.portable(&text));
    for ended in &execution.ended {
        let messages = match &ended.result {
            Ok(outcome) => &outcome.messages,
            Err(error) => &error.messages,
        };
        let renamed = |text| with_planned_names(text, call, plan, &plan.stages[ended.stage]);
        all.0.extend(messages.clone().map(renamed).0);
    }
    if let Some(failure) = &execution.failure {
        all.0.extend(failure.messages.0.iter().cloned());
    }
    all
}

/// Makes a message name the stage's files as this call's own plan does.
fn with_planned_names(mut text: BString, call: &Call, plan: &Plan, stage: &Stage) -> BString {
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

/// The commands that follow the stages. They take over the scratch directory, which holds their inputs.
pub fn link(plan: Plan, scratch: TempDir) -> Option<Link> {
    let link = plan.link?;
    Some(Link {
        commands: link.commands,
        env: plan.env,
        status_of_failure: link.status_of_failure,
        _scratch: scratch,
    })
}
