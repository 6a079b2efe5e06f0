//! This file compares what a compile reads with what the preprocessor has read for its key.
//!
//! If both write the same depfile, the preprocessor's can serve any later call. The depfile and the flags
//! that name its targets then stay out of the key, so an object with another name hits.
//!
//! With gcc, the comparison also guards the key. A condition such as `#ifdef __AVX2__` after
//! `#pragma GCC target` can come out differently in the compile, and lead to headers that the key lacks.

use std::sync::Arc;

use bstr::BString;

use super::job::{Job, Text};
use crate::base::os::as_path;
use crate::drivers::gcc::{compiler, depfile};
use crate::engine::Task;
use crate::inputs::stamp::Stamp;
use crate::plan::{
    Action, Artifact, Aside, Caching, Evidence, NewEntry, Outcome, Stop, WORKSPACE_TOKEN,
    is_intermediate,
};

const OWN_LIST: &str = "reads.d";

#[derive(Clone, Default)]
pub struct DepfileCheck {
    /// The depfile that the user gets, if that is the preprocessor's.
    users: Option<Arc<Artifact>>,
    /// The depfile that the compile must write, to be stored.
    expected: Option<Arc<Artifact>>,
    /// The compile as the user gave it, if it runs with `-MD` in place of `-MMD`.
    original: Option<Action>,
}

impl DepfileCheck {
    /// Gives the compile the flags that the check needs.
    pub fn new(
        task: &mut Task,
        job: &mut Job,
        preprocessed: &Outcome,
        may_read_more: bool,
        uses_precompiled: bool,
    ) -> Result<Self, Stop> {
        let compile = &mut job.compile;
        let Text::Preprocessed(preprocessing) = &job.text else {
            return Ok(Self::default());
        };
        if compile.writes_in_place || (uses_precompiled && !may_read_more) {
            return Ok(Self::default());
        }
        let Some((_, users)) = preprocessed.files.get(1) else {
            if !compiler::require(task.context)?.is_clang {
                list_reads(compile);
            }
            return Ok(Self::default());
        };

        let mut check = Self {
            users: Some(users.clone()),
            expected: Some(users.clone()),
            original: None,
        };
        // `-MMD` would hide a system header that only the compile reads.
        if may_read_more && compile.command.has("-MMD") {
            check.original = Some(compile.clone());
            let mut preprocessing = preprocessing.clone();
            compile.replace_arg("-MMD", "-MD");
            preprocessing.replace_arg("-MMD", "-MD");
            check.expected = Some(task.run(&preprocessing)?.files[1].1.clone());
        }
        Ok(check)
    }

    pub fn is_replaced(&self) -> bool {
        self.users.is_some()
    }

    pub fn flags_without_effect(&self) -> &'static [&'static str] {
        if self.is_replaced() {
            &["-MT", "-MQ"]
        } else {
            &[]
        }
    }

    /// The error says why the outcome of a run must not be stored.
    pub fn confirm(&self, entry: &NewEntry) -> Result<(), String> {
        if !self.is_as_expected(entry.outcome) {
            return Err("the compile read other files than preprocessing alone does".into());
        }
        let Some(list) = &entry.outcome.aside else {
            return Ok(());
        };
        let listed = depfile::prerequisites(list).ok_or("the host compiler ignores -MD")?;
        let watched = entry.key.watched.identities();
        let is_in_key = |path: &BString| {
            let file = Stamp::of(&entry.view.cwd.join(as_path(path)));
            file.is_some_and(|file| watched.contains(&file.identity()))
        };
        let mut users_files = listed.iter().filter(|path| !is_intermediate(path));
        match users_files.find(|path| !is_in_key(path)) {
            Some(path) => Err(format!(
                "the compile read {path}, which preprocessing alone does not"
            )),
            None => Ok(()),
        }
    }

    fn is_as_expected(&self, outcome: &Outcome) -> bool {
        let is_written = |expected: &Arc<Artifact>| expected.bytes() == outcome.files[1].1.bytes();
        self.expected.as_ref().is_none_or(is_written)
    }

    /// Finds or runs the compile, and gives its outcome the user's depfile.
    pub fn run(self, task: &mut Task, compile: &Action) -> Result<Outcome, Stop> {
        match (task.run(compile), &self.users) {
            (Ok(mut outcome), Some(users))
                if outcome.run.is_none() || self.is_as_expected(&outcome) =>
            {
                outcome.evidence.names_checkout |=
                    task.context.call.bases.is_named_in(users.bytes());
                outcome.files[1].1 = users.clone();
                Ok(outcome)
            }
            (result @ (Ok(_) | Err(Stop::CompileError(_))), _) => match self.original {
                Some(original) => run_unkeyed(task, original),
                None => result,
            },
            (stopped, _) => stopped,
        }
    }
}

fn run_unkeyed(task: &mut Task, compile: Action) -> Result<Outcome, Stop> {
    let caching = Caching::Unkeyed;
    let mut outcome = task.run(&Action { caching, ..compile })?;
    outcome.evidence =
        Evidence::against_record("the compile reads other files than preprocessing alone does");
    Ok(outcome)
}

/// Has gcc list what it reads, in a call that asks for no depfile.
fn list_reads(compile: &mut Action) {
    let list = format!("{WORKSPACE_TOKEN}/{OWN_LIST}");
    compile
        .leading_args
        .extend(["-MD", "-MF", &list].map(BString::from));
    compile.aside = Some(Aside {
        name: OWN_LIST.into(),
        has_line_markers: false,
    });
}
