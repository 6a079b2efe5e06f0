//! A stage's own directory. Files go in under canonical names, and what comes out is made portable again.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use tempfile::TempDir;

use super::board::Artifact;
use super::call::Messages;
use super::execute::Product;
use super::graph::Step;
use crate::bypass::{Bypass, Reason};
use crate::host::markers;
use crate::key::bases::{self, Bases};
use crate::nvcc::plan::{Arg, FileId, Kind, Plan, Stage, Tool};
use crate::os::{Env, as_bytes, as_path, concat, file_name};

/// Stands for the workspace in stored text.
const TOKEN: &str = "<nvcache-scratch>";
/// What a tool takes for its directory when it must not learn the real one.
const NO_DIRECTORY: &str = "/proc/self/cwd";
const SENTINEL: &[u8] = b"not yet written";

/// One run of a program: a stage, or a variation of one.
#[derive(Clone)]
pub struct Job {
    /// What reports call it.
    pub name: &'static str,
    pub stage: Stage,
    pub inputs: Vec<(FileId, Arc<Artifact>)>,
    /// An input that another stage is still making.
    pub awaited: Option<FileId>,
    /// Our own flags. They come first, so that the user's win.
    pub leading_args: Vec<BString>,
    /// The output is text with line markers, whatever its name says.
    pub output_has_markers: bool,
    /// The tool sees relative paths and no directory, because it writes them where they cannot be changed afterwards.
    pub is_anonymous: bool,
    /// The tool needs only its arguments and inputs.
    pub can_run_remotely: bool,
}

impl Job {
    pub fn new(stage: &Stage, inputs: Vec<(FileId, Arc<Artifact>)>) -> Self {
        Self {
            name: stage.tool.name(),
            stage: stage.clone(),
            inputs,
            awaited: None,
            leading_args: Vec::new(),
            output_has_markers: false,
            is_anonymous: false,
            can_run_remotely: false,
        }
    }

    pub fn replace_arg(&mut self, old: &str, new: &str) {
        self.stage
            .args
            .iter_mut()
            .filter(|arg| **arg == Arg::Text(old.into()))
            .for_each(|arg| *arg = Arg::Text(new.into()));
    }

    pub fn input_of_kind(&self, plan: &Plan, kind: Kind) -> Option<&Arc<Artifact>> {
        self.inputs
            .iter()
            .find(|(file, _)| plan.files[*file].kind == kind)
            .map(|(_, artifact)| artifact)
    }

    /// The files that are kept, in the order that they are stored in.
    pub fn kept(&self, plan: &Plan) -> Vec<FileId> {
        self.stage
            .writes
            .iter()
            .copied()
            .filter(|&file| plan.files[file].kind != Kind::Unused)
            .collect()
    }
}

/// How a job's files are named and translated, for a run in `directory`.
pub struct Layout<'a> {
    job: &'a Job,
    plan: &'a Plan,
    bases: &'a Bases,
    directory: BString,
}

impl<'a> Layout<'a> {
    pub fn new(step: &Step<'a>, job: &'a Job, directory: &[u8]) -> Self {
        Self {
            job,
            plan: step.plan,
            bases: &step.call.bases,
            directory: directory.into(),
        }
    }

    /// fatbinary reads files whose canonical names are the same. Those get a directory each.
    pub fn path(&self, file: FileId) -> BString {
        let name = &self.plan.files[file].name;
        let namesakes = self
            .job
            .stage
            .reads
            .iter()
            .filter(|&&other| self.plan.files[other].name == *name);
        match namesakes.take_while(|&&other| other != file).count() {
            0 => concat(&[&self.directory, b"/", name]),
            earlier => concat(&[&self.directory, format!("/{earlier}/").as_bytes(), name]),
        }
    }

    pub fn argv(&self) -> Vec<BString> {
        let spell = |arg: &Arg| match arg {
            Arg::Text(text) => text.clone(),
            Arg::Path(prefix, file) => concat(&[prefix, &self.path(*file)]),
            Arg::Name(file) => self.plan.files[*file].name.clone(),
        };
        let own = self
            .job
            .leading_args
            .iter()
            .map(|arg| arg.replace(TOKEN, &self.directory).into());
        [self.job.stage.program.clone()]
            .into_iter()
            .chain(own)
            .chain(self.job.stage.args.iter().map(spell))
            .collect()
    }

    /// Each input's path, and its content as the tool must see it.
    pub fn inputs(&self) -> impl Iterator<Item = (BString, std::borrow::Cow<'a, [u8]>)> {
        self.job.inputs.iter().map(|(file, artifact)| {
            let kind = self.plan.files[*file].kind;
            let needs_renaming =
                kind == Kind::HostSource || (kind.has_line_markers() && !self.bases.is_empty());
            let rename = |name: &[u8]| {
                let name = name.replace(TOKEN, &self.directory);
                if self.job.is_anonymous {
                    self.bases.relative(&name)
                } else {
                    self.bases.local(&name)
                }
            };
            (
                self.path(*file),
                if needs_renaming {
                    markers::rename(&artifact.bytes, rename).into()
                } else {
                    artifact.bytes[..].into()
                },
            )
        })
    }

    /// `read` gives the content of an output, by its path.
    pub fn collect(
        &self,
        messages: Messages,
        mut read: impl FnMut(&BString) -> Option<Vec<u8>>,
    ) -> Result<Product, Bypass> {
        let (mut files, originals) = (Vec::new(), self.original_names());
        for file in self.job.kept(self.plan) {
            let planned = &self.plan.files[file];
            let bytes = read(&self.path(file))
                .filter(|bytes| !planned.is_output || (!bytes.is_empty() && bytes != SENTINEL));
            // cicc writes no id where it writes no stub.
            let bytes = bytes.or((planned.kind == Kind::ModuleId).then(Vec::new));
            let mut bytes = bytes.ok_or_else(|| {
                Reason::UnknownStage.because(format_args!(
                    "{} did not write {}",
                    self.job.name, planned.name
                ))
            })?;
            if planned.kind.has_line_markers() || self.job.output_has_markers {
                bytes = markers::rename(&bytes, |name| {
                    originals
                        .get(name.as_bstr())
                        .cloned()
                        .unwrap_or_else(|| self.portable(name))
                });
            } else if self.job.is_anonymous
                && crate::nvcc::ptxas::looks_like_ptx(&bytes[..bytes.len().min(4096)])
            {
                bytes = bytes.replace(format!("\"{NO_DIRECTORY}/"), "\"");
            }
            files.push((file, Artifact::new(bytes)));
        }
        Ok(Product {
            files,
            messages: self.portable_messages(messages),
        })
    }

    pub fn portable_messages(&self, messages: Messages) -> Messages {
        if messages.is_empty() {
            return messages;
        }
        let originals = self.original_names();
        messages.map(|text| {
            originals
                .iter()
                .fold(self.portable(&text), |text, (relative, portable)| {
                    bases::replace_path(text, relative, portable)
                })
        })
    }

    fn portable(&self, text: &[u8]) -> BString {
        self.bases
            .portable(&text.replace(concat(&[&self.directory, b"/"]), format!("{TOKEN}/")))
    }

    /// For an anonymous job, the way back from each relative name.
    fn original_names(&self) -> HashMap<BString, BString> {
        let Some(input) = self
            .job
            .input_of_kind(self.plan, Kind::Preprocessed)
            .filter(|_| self.job.is_anonymous)
        else {
            return HashMap::new();
        };
        let names: std::collections::BTreeSet<&[u8]> = markers::all(&input.bytes)
            .map(|marker| marker.name)
            .collect();
        let pairs = names
            .iter()
            .map(|&name| (self.bases.relative(name), BString::from(name)));
        pairs
            .filter(|(relative, _)| !names.contains(&relative[..]))
            .collect()
    }
}

pub struct Workspace<'a> {
    pub layout: Layout<'a>,
    directory: TempDir,
}

impl<'a> Workspace<'a> {
    pub fn new(step: &Step<'a>, job: &'a Job) -> Result<Self, Bypass> {
        let scratch = step.build.planned.scratch.path();
        let make = || -> std::io::Result<Self> {
            let directory = tempfile::Builder::new().prefix("s").tempdir_in(scratch)?;
            let layout = Layout::new(step, job, as_bytes(directory.path()));
            for (path, bytes) in layout.inputs() {
                crate::files::creating_parent(as_path(&path), || {
                    fs::write(as_path(&path), &bytes)
                })?;
            }
            let this = Self { layout, directory };
            // What a failing tool does to these is what it would have done to the user's old output.
            this.user_outputs()
                .try_for_each(|path| fs::write(as_path(&path), SENTINEL))?;
            Ok(this)
        };
        make().map_err(|error| {
            Reason::Fault.because(format_args!(
                "cannot write to {}: {error}",
                scratch.display()
            ))
        })
    }

    fn user_outputs(&self) -> impl Iterator<Item = BString> {
        let layout = &self.layout;
        layout
            .job
            .stage
            .writes
            .iter()
            .filter(|&&file| layout.plan.files[file].is_output)
            .map(|&file| layout.path(file))
    }

    /// The directory and environment to run in.
    pub fn place(&self, step: &Step) -> (PathBuf, Env) {
        let (job, mut env) = (self.layout.job, step.build.planned.env.clone());
        // What a killed tool leaves goes with the scratch directory. A wrapper's server would outlive that.
        if step.build.planned.identities[step.index]
            .host
            .as_ref()
            .is_none_or(|host| !host.is_wrapped)
        {
            env.set("TMPDIR", as_bytes(step.build.planned.scratch.path()));
        }
        if job.is_anonymous {
            env.set("PWD", NO_DIRECTORY);
            // ptxas looks for the sources, which must not be found; cicc only asks where it is.
            return (
                if job.stage.tool == Tool::Cicc {
                    Path::new("/")
                } else {
                    self.directory.path()
                }
                .into(),
                env,
            );
        }
        let named = step.call.directories.last().cloned().unwrap_or_default();
        // The compiler's prefix maps end in a slash, so that they spare a base's siblings.
        env.set(
            "PWD",
            if step.call.bases.is_base(&named) {
                concat(&[&named, b"/."])
            } else {
                named
            },
        );
        (step.call.cwd().into(), env)
    }

    pub fn collect(&self, messages: Messages) -> Result<Product, Bypass> {
        let layout = &self.layout;
        let is_known = |name: &[u8]| {
            layout
                .job
                .stage
                .reads
                .iter()
                .chain(&layout.job.stage.writes)
                .any(|&file| layout.plan.files[file].name == name)
        };
        let is_stray = |child: &fs::DirEntry| {
            !child.path().is_dir() && !is_known(as_bytes(&child.file_name()))
        };
        if let Some(stray) = crate::files::children(self.directory.path()).find(is_stray) {
            return Err(Reason::SideOutput.because(format_args!(
                "{} wrote {}",
                layout.job.name,
                stray.file_name().display()
            )));
        }
        layout.collect(messages, |path| fs::read(as_path(path)).ok())
    }

    /// Whether a failed tool removed its outputs or left them alone. `None` if it did anything else.
    pub fn removed_outputs(&self) -> Option<bool> {
        let contents: Vec<_> = self
            .user_outputs()
            .map(|path| fs::read(as_path(&path)).ok())
            .collect();
        let untouched = contents
            .iter()
            .all(|content| content.as_deref() == Some(SENTINEL));
        (untouched || contents.iter().all(Option::is_none)).then_some(!untouched)
    }
}

pub fn is_intermediate(portable_name: &[u8]) -> bool {
    portable_name.starts_with(TOKEN.as_bytes())
}

/// The flag that keeps the workspace's random name out of debug information.
pub fn debug_prefix_map() -> BString {
    format!("-fdebug-prefix-map={TOKEN}=/tmp").into()
}

/// Messages name the files as this call's own dry run does.
pub fn with_nvccs_names(messages: Messages, plan: &Plan, stage: &Stage) -> Messages {
    messages.map(|mut text| {
        for file in stage
            .reads
            .iter()
            .chain(&stage.writes)
            .map(|&file| &plan.files[file])
        {
            text = text
                .replace(concat(&[TOKEN.as_bytes(), b"/", &file.name]), &file.path)
                .into();
            if !file.is_output {
                text = text.replace(&file.name, file_name(&file.path)).into();
            }
        }
        text.replace(TOKEN, "/tmp").into()
    })
}
