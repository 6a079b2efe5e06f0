//! This file prepares the *workspace*, which is the directory of one local run. It writes the
//! inputs there under canonical names, and collects the outputs.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::TempDir;

use super::in_place::Destinations;
use super::layout::Layout;
use super::session::ProgramRunner;
use crate::base::bypass::{Bypass, Reason};
use crate::base::content::Content;
use crate::base::files;
use crate::base::os::{Env, as_bytes, as_path, concat};
use crate::inputs::bases::prefix_maps::Target;
use crate::plan::{
    Action, Artifact, FileId, Files, Form, Messages, NO_DIRECTORY, OLD_OUTPUT, Outcome, Paths,
    Piece,
};

/// A tool removes its own temporary files when it fails, and they may have taken this much.
const SPARE_BYTES: u64 = 16 << 20;

pub struct Workspace<'a> {
    pub layout: Layout<'a>,
    runner: &'a ProgramRunner<'a>,
    directory: TempDir,
    memory_files: Vec<OwnedFd>,
    destinations: Option<Destinations>,
}

impl<'a> Workspace<'a> {
    /// `for_fork` holds the inputs that a forked tool gets in place of the action's.
    pub fn new(
        runner: &'a ProgramRunner<'a>,
        action: &'a Action,
        for_fork: Option<&Files>,
    ) -> Result<Self, Bypass> {
        Self::under(runner.scratch, runner, action, for_fork).map_err(|error| {
            let scratch = runner.scratch.display();
            Reason::Fault.because(format!("cannot write to {scratch}: {error}"))
        })
    }

    pub fn under(
        parent: &Path,
        runner: &'a ProgramRunner<'a>,
        action: &'a Action,
        for_fork: Option<&Files>,
    ) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("s").tempdir_in(parent)?;
        let plan = runner.plan;
        let layout = Layout::new(action, plan, runner.call, as_bytes(directory.path()));
        let mut inputs = for_fork.cloned().unwrap_or_default();
        for (file, input) in &action.inputs {
            if inputs.iter().all(|(replaced, _)| replaced != file) {
                inputs.push((*file, layout.as_tool_sees(*file, input)));
            }
        }
        for (file, input) in inputs {
            let path = layout.path(file);
            let path = as_path(&path);
            let mut file = files::creating_parent(path, || fs::File::create(path))?;
            input.content().write_to(&mut file)?;
        }
        // A fork inherits no descriptor from this process.
        let holder = for_fork.map_or("self".into(), |_| Pid::this().to_string());
        let mut memory_files = Vec::new();
        if action.command.tool.ignores_write_errors {
            let may_exist = |file: &&FileId| !plan.files[**file].format.must_be_new;
            for &file in action.command.writes.iter().filter(may_exist) {
                memory_files.push(link_to_memory(as_path(&layout.path(file)), &holder)?);
            }
        }
        let workspace = Self {
            memory_files,
            destinations: action
                .writes_in_place
                .then(|| Destinations::look_at(&layout, runner.call.cwd())),
            layout,
            runner,
            directory,
        };
        // What a failing tool does to these is what it would have done to the user's old outputs.
        for file in workspace.user_outputs() {
            fs::write(as_path(&workspace.layout.path(file)), OLD_OUTPUT)?;
        }
        Ok(workspace)
    }

    /// The descriptors that the tool must inherit, for the links to its outputs to work.
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.memory_files.iter().map(AsRawFd::as_raw_fd).collect()
    }

    /// Lets the files stay until the directory above them is removed.
    pub fn leave_to_its_parent(self) {
        let _ = self.directory.keep();
    }

    /// Makes a directory for files that are neither inputs nor outputs.
    pub fn make_directory(&self) -> io::Result<PathBuf> {
        Ok(tempfile::tempdir_in(&self.directory)?.keep())
    }

    fn user_outputs(&self) -> impl Iterator<Item = FileId> {
        let layout = &self.layout;
        let written = layout.action.command.writes.iter().copied();
        written.filter(|&file| layout.plan.files[file].is_output)
    }

    pub fn directory_and_environment(&self) -> (PathBuf, Env) {
        let Layout { action, plan, .. } = self.layout;
        let call = self.runner.call;
        let mut env = plan.env.clone();
        // The files that a killed tool leaves in `TMPDIR` are then removed with the scratch
        // directory. A wrapper keeps its `TMPDIR`, because it may start a server that outlives the
        // directory.
        if !plan.tools[action.stage].is_wrapped {
            env.set("TMPDIR", as_bytes(self.runner.scratch));
        }

        if action.paths == Paths::Relative {
            env.set("PWD", NO_DIRECTORY);
            if action.command.tool.records_directory {
                // The tool must get the same answer from the kernel every time.
                return ("/".into(), env);
            }
            // A tool that looks for the sources must not find them.
            return (self.directory.path().to_owned(), env);
        }
        let name = call.cwd_name();
        if call.bases.is_base(name) && call.bases.is_made_relative(name, Target::Debug) {
            // A prefix map ends in a slash, so that it does not match a base's siblings. It
            // therefore matches the base itself only in this spelling.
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
            let planned = action.command.reads.iter().chain(&action.command.writes);
            let mut known = planned
                .map(|&file| &plan.files[file].name)
                .chain(action.aside.iter().map(|it| &it.name));
            if !known.any(|known| known == as_bytes(&name)) && !child.path().is_dir() {
                let detail = format!("{} wrote {}", action.name, name.display());
                return Err(Reason::SideOutput.because(detail));
            }
        }
        if let Some(destinations) = &self.destinations {
            destinations.copy_written(&self.runner.call.view().digests.clocks)?;
        }
        let mut outcome = self.layout.collect(messages, |path| self.read(path))?;
        if action.command.tool.ignores_write_errors {
            for (_, artifact) in &mut outcome.files {
                self.move_to_disk_if_large(artifact)?;
            }
        }
        Ok(outcome)
    }

    /// `None` if the tool has left no such file.
    fn read(&self, path: &[u8]) -> io::Result<Option<Artifact>> {
        match fs::File::open(as_path(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Artifact::of_content(Content::of_file(file?)?, self.runner.scratch).map(Some),
        }
    }

    fn move_to_disk_if_large(&self, in_memory: &mut Arc<Artifact>) -> io::Result<()> {
        if let Content::InFile { .. } = in_memory.content() {
            let whole = Piece::Old(0..in_memory.bytes().len());
            *in_memory = in_memory.spliced(&[whole], self.runner.scratch)?.into();
        }
        Ok(())
    }

    /// Whether the disk is so full that a tool may have failed for that reason, whatever it said.
    pub fn is_short_of_room(&self) -> bool {
        let inputs = self.layout.action.inputs.iter();
        let input_bytes: u64 = inputs.map(|(_, input)| input.content().size()).sum();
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
            match self.read(&self.layout.path(file)).ok()? {
                // A tool prints its output as far as it gets.
                _ if planned.path.is_empty() => return None,
                Some(left) if left.bytes() == OLD_OUTPUT => {}
                None => changed.push((file, None)),
                Some(left) if planned.format.form == Form::Depfile => {
                    let stored = self.layout.portable_file(planned.format, left).ok()?;
                    changed.push((file, Some(stored)));
                }
                Some(_) => return None,
            }
        }
        Some(changed)
    }
}

/// Makes `path` a link to a new, empty file in memory.
///
/// Some programs ignore a write that fails. On a disk that is full, even for a moment, they report
/// success and leave a file that lacks its end or a piece of its middle. No check afterwards can
/// find every such file, but a write into memory cannot fail in that way.
///
/// `holder` names the process whose descriptor the link leads to.
fn link_to_memory(path: &Path, holder: &str) -> io::Result<OwnedFd> {
    // nix would call the C library, which has this function only since glibc 2.27.
    let file = memfd_create("nvcache", MemfdFlags::CLOEXEC)?;
    symlink(format!("/proc/{holder}/fd/{}", file.as_raw_fd()), path)?;
    Ok(file)
}
