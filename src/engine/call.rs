//! A call: its request, its settings, and what can be read from them without starting a process.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nix::unistd::Pid;

use super::stop::Detour;
use crate::bypass::Reason;
use crate::config::Config;
use crate::digest::Digest;
use crate::exec::{Cancelled, jobserver};
use crate::fields::{Fields, Label};
use crate::inputs::digests::Digests;
use crate::inputs::read_regular_file;
use crate::inputs::stamp::Stamp;
use crate::inputs::view::View;
use crate::key;
use crate::key::bases::Bases;
use crate::nvcc::invocation::Invocation;
use crate::os::{as_bytes, as_path};
use crate::wire::{Compiler, Request};

/// These paths lead to other files in the server than in the caller.
const PER_PROCESS_PATHS: &[&str] = &[
    "/dev/fd/",
    "/dev/stdin",
    "/proc/self/",
    "/proc/thread-self/",
];
const LINKER_INPUTS: &[&str] = &[".o", ".a", ".so", ".obj"];

pub struct Call<'a> {
    pub request: &'a Request,
    pub config: &'a Config,
    /// The process that made the request.
    pub caller: Pid,
    pub cancelled: Cancelled<'a>,
    pub invocation: Invocation,
    pub bases: Bases,
    /// What every key of this call starts with.
    pub common_fields: Fields,
    /// `PWD`'s name for the working directory, if it is another. Compilers prefer it.
    logical_cwd: Option<BString>,
    presentation: Digest,
    digests: &'a Digests,
}

impl<'a> Call<'a> {
    /// Refuses the calls that this engine cannot answer even if they have a record.
    pub fn new(
        request: &'a Request,
        config: &'a Config,
        digests: &'a Digests,
        caller: Pid,
        cancelled: Cancelled<'a>,
    ) -> Result<Self, Detour> {
        let is_in_server = caller != Pid::this();
        if is_in_server && names_per_process_paths(request) {
            return Err(Detour::ToCallersProcess);
        }
        key::env::check(&request.env)?;
        let (invocation, bases) = match request.compiler {
            Compiler::Nvcc => read_nvcc_command_line(request, config)?,
            Compiler::Ptxas => Default::default(),
        };
        // The linker writes the output itself, so it must be the caller's child.
        if is_in_server && invocation.links {
            return Err(Detour::ToCallersProcess);
        }

        let mut common_fields = key::env::of_tools(&request.env, &config.extra_env);
        if !bases.is_empty() {
            common_fields.text(Label::Setting, "NVCACHE_BASEDIRS", "on");
        }
        if jobserver::is_requested(&invocation.words) || jobserver::is_requested(&request.args) {
            // Without one, the tools warn or fail, and no key says which.
            if !jobserver::works_for_tools(caller, &request.env) {
                let detail = "--jobserver, but the build gives no jobserver";
                return Err(Reason::UnsupportedOption.because(detail).into());
            }
            common_fields.text(Label::Setting, "the jobserver", "works");
        }
        Ok(Self {
            request,
            config,
            caller,
            cancelled,
            invocation,
            bases,
            common_fields,
            logical_cwd: logical_cwd(request),
            presentation: key::env::presentation(&request.env, request.terminal),
            digests,
        })
    }

    pub fn cwd(&self) -> &'a Path {
        as_path(&self.request.cwd)
    }

    /// The working directory as a compiler would name it.
    pub fn cwd_name(&self) -> &BString {
        self.logical_cwd.as_ref().unwrap_or(&self.request.cwd)
    }

    pub fn absolute(&self, path: &[u8]) -> BString {
        let absolute: PathBuf = self.cwd().join(as_path(path)).components().collect();
        as_bytes(&absolute).into()
    }

    /// The source's absolute path, for reports and hints.
    pub fn source(&self) -> Option<BString> {
        self.invocation.source().map(|source| self.absolute(source))
    }

    pub fn view(&self) -> View<'_> {
        View {
            digests: self.digests,
            cwd: self.cwd(),
            env: &self.request.env,
            bases: &self.bases,
            presentation: self.presentation,
        }
    }

    /// Adds the working directory to the key of an output that can hold it.
    pub fn add_cwd(&self, fields: &mut Fields) {
        let names = [&self.request.cwd].into_iter().chain(&self.logical_cwd);
        let portable = names.map(|name| self.bases.portable(name));
        let value = bstr::join(" = ", portable);
        fields.text(Label::Path, "the working directory", value);
    }
}

fn names_per_process_paths(request: &Request) -> bool {
    let is_per_process =
        |word: &BString| PER_PROCESS_PATHS.iter().any(|path| word.contains_str(path));
    let mut words = request.args.iter().chain([&request.program]);
    words.any(is_per_process) || !as_path(&request.cwd).is_absolute()
}

fn read_nvcc_command_line(
    request: &Request,
    config: &Config,
) -> Result<(Invocation, Bases), Detour> {
    let cwd = as_path(&request.cwd);
    let read_option_file = |path: &[u8]| read_regular_file(cwd, path);
    let invocation = Invocation::parse(&request.args, &request.env, &read_option_file)?;

    // Plain nvcc fails without its temporary directory, so a hit must not hide that.
    if let Some(directory) = request.env.non_empty("TMPDIR")
        && !cwd.join(as_path(directory)).is_dir()
    {
        let detail = format!("TMPDIR is no directory: {directory}");
        return Err(Reason::Rejected.because(detail).into());
    }
    let is_linker_input =
        |operand: &BString| LINKER_INPUTS.iter().any(|end| operand.ends_with_str(end));
    if invocation.links && invocation.operands.iter().all(is_linker_input) {
        return Err(Reason::NotACompile.because("there is no source").into());
    }

    let source = invocation.source().map(|source| &source[..]);
    let program = as_path(&request.program);
    let bases = Bases::new(&config.basedirs, cwd, program, source, &invocation.words);
    Ok((invocation, bases))
}

fn logical_cwd(request: &Request) -> Option<BString> {
    let pwd = request.env.get("PWD")?;
    if !pwd.starts_with(b"/") || pwd == request.cwd {
        return None;
    }
    let named = Stamp::of(as_path(pwd))?;
    let real = Stamp::of(as_path(&request.cwd))?;
    named.is_same_file(&real).then(|| pwd.to_owned())
}
