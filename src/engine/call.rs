//! A call: its request, its settings, and what can be read from them without starting a process.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use nix::unistd::{Pid, SysconfVar, sysconf};

use super::command_line::{self, CommandLine};
use super::stop::Detour;
use crate::base::bypass::{Bypass, Reason};
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::{as_bytes, as_path, concat};
use crate::config::Config;
use crate::host::command_line::Compile;
use crate::host::dependencies;
use crate::inputs::bases::Bases;
use crate::inputs::digests::Digests;
use crate::inputs::per_process;
use crate::inputs::stamp::Stamp;
use crate::inputs::view::View;
use crate::nvcc::invocation::Invocation;
use crate::plan::Request;
use crate::plan::variables;
use crate::run::process::jobserver;

/// Bazel sets `PWD` to this, to keep its sandbox's path out of debug information.
const OWN_CWD: &str = "/proc/self/cwd";

pub struct Call<'a> {
    pub request: &'a Request,
    pub config: &'a Config,
    /// The process that made the request.
    pub caller: Pid,
    pub cancelled: Cancelled<'a>,
    pub invocation: Invocation,
    /// This is there if the build calls gcc or clang itself.
    pub host_compile: Option<Compile>,
    pub bases: Bases,
    /// The width of the terminal that nvcc's tools would write to, if there is one.
    pub terminal: Option<u16>,
    /// What every key of this call starts with.
    pub common_fields: Fields,
    /// `PWD`'s name for the working directory, if it is another. Compilers prefer it.
    logical_cwd: Option<BString>,
    presentation: Digest,
    /// A number that no other call has, for the module ids that nvcc would make from a process id.
    pub serial: u64,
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
        Self::with_basedirs(
            request,
            config,
            &config.basedirs,
            digests,
            caller,
            cancelled,
        )
    }

    /// The same call as it would be without bases.
    pub fn with_true_paths(&self) -> Result<Self, Detour> {
        let Self {
            request,
            config,
            digests,
            caller,
            cancelled,
            serial,
            ..
        } = *self;
        let call = Self::with_basedirs(request, config, &[], digests, caller, cancelled)?;
        Ok(Self { serial, ..call })
    }

    fn with_basedirs(
        request: &'a Request,
        config: &'a Config,
        basedirs: &[BString],
        digests: &'a Digests,
        caller: Pid,
        cancelled: Cancelled<'a>,
    ) -> Result<Self, Detour> {
        let is_in_server = caller != Pid::this();
        if is_in_server && names_per_process_paths(request) {
            return Err(Detour::ToCallersProcess);
        }
        variables::check(&request.env)?;
        let logical_cwd = logical_cwd(request);
        let through_link = logical_cwd.as_ref().filter(|name| *name != OWN_CWD);
        let cwd_name = as_path(through_link.unwrap_or(&request.cwd));
        let CommandLine {
            invocation,
            host_compile,
            bases,
        } = command_line::read(request, basedirs, cwd_name)?;
        // The linker writes the output itself, so it must be the caller's child.
        let has_per_process_path = invocation
            .words
            .iter()
            .any(|word| per_process::is_named_in(word));
        if is_in_server && (invocation.links || has_per_process_path) {
            return Err(Detour::ToCallersProcess);
        }
        check_descriptors(&invocation, request)?;

        let mut common_fields = variables::of_tools(&request.env, &config.extra_env);
        if !bases.is_empty() {
            common_fields.text(Label::Setting, "NVCACHE_BASEDIRS", "on");
        }
        let has_host_depfile = host_compile.is_some() && invocation.depfile.is_some();
        if has_host_depfile && bases.paths().any(|path| dependencies::needs_escapes(path)) {
            let name = "the bases, whose paths a depfile must escape,";
            common_fields.content(Label::Path, name, bases.identity());
        }
        if jobserver::is_requested(&invocation.words) || jobserver::is_requested(&request.args) {
            // Without one, the tools warn or fail, and no key says which.
            if !jobserver::works_for_tools(caller, &request.env) {
                let detail = "--jobserver, but the build gives no jobserver";
                return Err(Reason::UnsupportedOption.because(detail).into());
            }
            common_fields.text(Label::Setting, "the jobserver", "works");
        }
        // With several threads, nvcc collects its tools' messages in files.
        let terminal = request.terminal.filter(|_| threads(&invocation) == 1);
        let mut presentation = variables::presentation(&request.env, terminal);
        if bases.can_be_garbled() {
            // A message can garble a path in more ways than we know, so it is for this checkout alone.
            presentation = Digest::of_parts([presentation, bases.identity()]);
            let name = "which bases have characters outside ASCII";
            common_fields.text(Label::Path, name, bases.garbled_tokens());
        }
        Ok(Self {
            request,
            config,
            caller,
            cancelled,
            invocation,
            host_compile,
            bases,
            terminal,
            common_fields,
            logical_cwd,
            presentation,
            serial: RandomState::new().hash_one(()),
            digests,
        })
    }

    pub fn is_in_server(&self) -> bool {
        self.caller != Pid::this()
    }

    /// How many threads nvcc would run the stages in.
    pub fn threads(&self) -> usize {
        threads(&self.invocation)
    }

    pub fn cwd(&self) -> &'a Path {
        as_path(&self.request.cwd)
    }

    /// The working directory as a compiler would name it.
    pub fn cwd_name(&self) -> &BString {
        self.logical_cwd.as_ref().unwrap_or(&self.request.cwd)
    }

    /// What goes before a path that is relative to the working directory, to make it relative to
    /// the base instead. It is empty in a base itself, and otherwise ends in a slash.
    pub fn cwd_from_base(&self) -> BString {
        let relative = self.bases.relative(&self.bases.portable(&self.request.cwd));
        if relative == "." {
            return BString::default();
        }
        concat(&[&relative, b"/"])
    }

    /// A portable name as a tool sees it that must not learn where the base is.
    pub fn relative_to_base(&self, portable: &[u8]) -> BString {
        if is_relative_to_cwd(portable) {
            return concat(&[&self.cwd_from_base(), portable]);
        }
        self.bases.relative(portable)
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

/// For `--threads 0`, nvcc counts the machine's CPUs, whatever its affinity.
fn threads(invocation: &Invocation) -> usize {
    match invocation.threads.last() {
        None => 1,
        Some(0) => {
            let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
            online.map_or(1, |count| count as usize)
        }
        Some(&count) => count,
    }
}

/// Tokens and names such as `<built-in>` start with `<`.
pub fn is_relative_to_cwd(portable: &[u8]) -> bool {
    !portable.starts_with(b"/") && !portable.starts_with(b"<")
}

/// The values of the variables that can name a tool or an input.
fn paths_in_variables(request: &Request) -> impl Iterator<Item = &BStr> {
    let names = variables::OF_THE_PLAN.iter().chain(variables::OF_TOOLS);
    let names = names.chain(&["PATH", "LD_LIBRARY_PATH", "TMPDIR"]);
    names.filter_map(|name| request.env.get(name))
}

fn names_per_process_paths(request: &Request) -> bool {
    let pwd = request
        .env
        .get("PWD")
        .filter(|pwd| as_path(pwd) != Path::new(OWN_CWD));
    let words = request
        .args
        .iter()
        .chain([&request.program])
        .map(|word| word.as_bstr());
    let mut texts = words.chain(paths_in_variables(request)).chain(pwd);
    texts.any(|text| per_process::is_named_in(text)) || !as_path(&request.cwd).is_absolute()
}

/// A descriptor can be a pipe, whose content goes to whichever program reads it first, and stages
/// have no standard input. So a descriptor is accepted only as an output, which the shim writes.
fn check_descriptors(invocation: &Invocation, request: &Request) -> Result<(), Bypass> {
    let outputs = [&invocation.output, &invocation.depfile];
    let is_output = |word: &BStr| {
        outputs
            .into_iter()
            .flatten()
            .any(|output| word.ends_with(output))
    };
    let words = invocation.words.iter().map(|word| word.as_bstr());
    let mut inputs = words
        .filter(|word| !is_output(word))
        .chain(paths_in_variables(request));
    match inputs.find(|text| per_process::names_descriptor(text)) {
        Some(text) => Err(Reason::SpecialFile.at(text)),
        None => Ok(()),
    }
}

fn logical_cwd(request: &Request) -> Option<BString> {
    let pwd = request.env.get("PWD")?;
    if !pwd.starts_with(b"/") || pwd == request.cwd {
        return None;
    }
    // This is right for every tool that runs in the caller's directory, though not for the server.
    if as_path(pwd) == Path::new(OWN_CWD) {
        return Some(pwd.to_owned());
    }
    let named = Stamp::of(as_path(pwd))?;
    let real = Stamp::of(as_path(&request.cwd))?;
    named.is_same_file(&real).then(|| pwd.to_owned())
}
