//! The directory of one local run. The inputs go in under canonical names, and the outputs come out.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use tempfile::TempDir;

use super::layout::{Layout, NO_DIRECTORY, OLD_OUTPUT};
use super::memory_files::MemoryFiles;
use super::shared::Shared;
use crate::base::bypass::{Bypass, Reason};
use crate::base::files;
use crate::base::os::{Env, as_bytes, as_path, concat};
use crate::engine::action::{Action, LIST_OF_READS, Paths};
use crate::engine::artifact::Artifact;
use crate::engine::outcome::Outcome;
use crate::inputs::bases::prefix_maps::Target;
use crate::nvcc::plan::{FileId, Kind, Tool};
use crate::plan::Messages;
use crate::toolchain::Wrapper;

/// A tool removes its own temporary files when it fails, and they may have taken this much.
const SPARE_BYTES: u64 = 16 << 20;

pub struct Workspace<'a> {
    pub layout: Layout<'a>,
    shared: &'a Shared<'a>,
    directory: TempDir,
    pub memory_files: MemoryFiles,
}

impl<'a> Workspace<'a> {
    pub fn new(shared: &'a Shared<'a>, action: &'a Action) -> Result<Self, Bypass> {
        Self::fill(shared, action).map_err(|error| {
            let scratch = shared.planned.scratch.path().display();
            Reason::Fault.because(format!("cannot write to {scratch}: {error}"))
        })
    }

    fn fill(shared: &'a Shared<'a>, action: &'a Action) -> io::Result<Self> {
        let scratch = shared.planned.scratch.path();
        let directory = tempfile::Builder::new().prefix("s").tempdir_in(scratch)?;
        let plan = &shared.planned.plan;
        let layout = Layout::new(action, plan, shared.call, as_bytes(directory.path()));
        for (path, content) in layout.inputs() {
            let path = as_path(&path);
            files::creating_parent(path, || fs::write(path, &content))?;
        }
        // The host compiler notices a failed write, and may leave the writing to a cache's server.
        let mut memory_files = MemoryFiles::default();
        if !action.command.runs_host_compiler() {
            // nvlink takes a list of modules that exists for the work of another run.
            let may_exist = |file: &&FileId| plan.files[**file].kind != Kind::LinkedModules;
            for &file in action.command.writes.iter().filter(may_exist) {
                memory_files.add(as_path(&layout.path(file)))?;
            }
        }
        let workspace = Self {
            memory_files,
            layout,
            shared,
            directory,
        };
        // What a failing tool does to these is what it would have done to the user's old outputs.
        for file in workspace.user_outputs() {
            fs::write(as_path(&workspace.layout.path(file)), OLD_OUTPUT)?;
        }
        Ok(workspace)
    }

    fn user_outputs(&self) -> impl Iterator<Item = FileId> {
        let layout = &self.layout;
        let written = layout.action.command.writes.iter().copied();
        written.filter(|&file| layout.plan.files[file].is_output)
    }

    pub fn directory_and_environment(&self) -> (PathBuf, Env) {
        let Shared { call, planned, .. } = self.shared;
        let action = self.layout.action;
        let mut env = planned.env.clone();
        // What a killed tool leaves in `TMPDIR` then goes with the scratch directory. A wrapper is
        // spared this, because it may start a server that outlives the directory.
        let host = planned.tools[action.stage].host.as_ref();
        if !host.is_some_and(|host| host.wrapper != Wrapper::None) {
            env.set("TMPDIR", as_bytes(planned.scratch.path()));
        }

        if action.paths == Paths::Relative {
            env.set("PWD", NO_DIRECTORY);
            let directory = match action.command.tool {
                // cicc may ask the kernel where it is, and must get the same answer every time.
                Tool::Cicc => "/".into(),
                // ptxas looks for the sources, and must not find them.
                _ => self.directory.path().to_owned(),
            };
            return (directory, env);
        }
        let name = call.cwd_name();
        if call.bases.is_base(name) && call.bases.is_made_relative(name, Target::Debug) {
            // The compiler's prefix maps end in a slash, so that they spare a base's siblings.
            env.set("PWD", concat(&[name, b"/."]));
        } else {
            env.set("PWD", name);
        }
        (call.cwd().to_owned(), env)
    }

    /// The outcome of a run that succeeded, unless the tool wrote more than the plan says.
    pub fn collect(&self, messages: Messages) -> Result<Outcome, Bypass> {
        let Layout { action, plan, .. } = self.layout;
        for child in files::children(self.directory.path()) {
            let name = child.file_name();
            let mut known = action.command.reads.iter().chain(&action.command.writes);
            let is_known = known.any(|&file| plan.files[file].name == as_bytes(&name));
            if !is_known && name != LIST_OF_READS && !child.path().is_dir() {
                let detail = format!("{} wrote {}", action.name, name.display());
                return Err(Reason::SideOutput.because(detail));
            }
        }
        self.layout
            .collect(messages, |path| fs::read(as_path(path)).ok())
    }

    /// Whether the disk is so full that a tool may have failed for that reason, whatever it said.
    pub fn is_short_of_room(&self) -> bool {
        let inputs = self.layout.action.inputs.iter();
        let input_bytes: u64 = inputs.map(|(_, input)| input.bytes.len() as u64).sum();
        let volume = nix::sys::statvfs::statvfs(self.directory.path());
        // A file system with no limit reports no blocks at all.
        volume.is_ok_and(|volume| {
            let free = volume.blocks_available() * volume.fragment_size();
            volume.blocks() > 0 && free < SPARE_BYTES + input_bytes
        })
    }

    /// What a tool that failed did to the user's outputs. `None` if nvcache cannot do the same.
    pub fn changed_outputs(&self) -> Option<Vec<(FileId, Option<Arc<Artifact>>)>> {
        let mut changed = Vec::new();
        for file in self.user_outputs() {
            let planned = &self.layout.plan.files[file];
            let content = fs::read(as_path(&self.layout.path(file))).ok();
            match (content, planned.kind) {
                // The preprocessor prints its text as far as it gets.
                _ if planned.path.is_empty() => return None,
                (Some(content), _) if content == OLD_OUTPUT => {}
                (None, _) => changed.push((file, None)),
                (Some(content), kind @ Kind::HostDepfile(_)) => {
                    let stored = self.layout.portable_file(kind, content);
                    changed.push((file, Some(Artifact::new(stored))));
                }
                (Some(_), _) => return None,
            }
        }
        Some(changed)
    }
}
