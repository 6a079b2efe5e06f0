//! This file defines a call: its request, its settings, and what follows from them without a process.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::BString;
use nix::unistd::{Pid, SysconfVar, sysconf};

use super::command_line::CommandLine;
use super::graph::Plan;
use super::request::Request;
use super::variables;
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::{as_bytes, as_path, concat};
use crate::config::Config;
use crate::inputs::bases::Bases;
use crate::inputs::bases::roots::Places;
use crate::inputs::digests::Digests;
use crate::inputs::stamp::Stamp;
use crate::inputs::view::View;

/// Bazel sets `PWD` to this, to keep its sandbox's path out of debug information.
pub const OWN_CWD: &str = "/proc/self/cwd";

#[derive(Clone)]
pub struct Call<'a> {
    pub request: &'a Request,
    pub command_line: &'a CommandLine,
    pub config: &'a Config,
    /// The process that made the request.
    pub caller: Pid,
    pub cancelled: Cancelled<'a>,
    pub bases: Bases,
    /// A number that no other call has, for names that a compiler would make from a process id.
    pub serial: u64,
    /// `PWD`'s name for the working directory, if it is another. Compilers prefer it.
    logical_cwd: Option<BString>,
    digests: &'a Digests,
    presentation: OnceLock<Digest>,
}

impl<'a> Call<'a> {
    pub fn new(
        request: &'a Request,
        command_line: &'a CommandLine,
        config: &'a Config,
        digests: &'a Digests,
        caller: Pid,
        cancelled: Cancelled<'a>,
    ) -> Self {
        let logical_cwd = logical_cwd(request);
        let through_link = logical_cwd.as_ref().filter(|name| *name != OWN_CWD);
        let places = Places {
            cwd: as_path(&request.cwd),
            cwd_name: as_path(through_link.unwrap_or(&request.cwd)),
            program: as_path(&request.program),
            source: command_line.source.as_ref().map(|source| as_path(source)),
            output: command_line.output.as_ref().map(|output| as_path(output)),
            words: &command_line.words,
            env: &request.env,
        };
        let basedirs = if command_line.takes_bases {
            &config.basedirs[..]
        } else {
            &[]
        };
        Self {
            request,
            command_line,
            config,
            caller,
            cancelled,
            bases: Bases::new(basedirs, &places),
            serial: RandomState::new().hash_one(()),
            logical_cwd,
            digests,
            presentation: OnceLock::new(),
        }
    }

    /// The same call as it would be without bases.
    pub fn with_true_paths(&self) -> Self {
        Self {
            bases: Bases::default(),
            presentation: OnceLock::new(),
            ..self.clone()
        }
    }

    pub fn is_in_server(&self) -> bool {
        self.caller != Pid::this()
    }

    /// How many threads the compiler would run the stages in.
    pub fn threads(&self) -> usize {
        match self.command_line.threads {
            None => 1,
            // nvcc counts the machine's CPUs, whatever its affinity.
            Some(0) => {
                let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
                online.map_or(1, |count| count as usize)
            }
            Some(count) => count,
        }
    }

    /// The width of the terminal that the tools would write to, if there is one. A compiler with
    /// several threads collects their messages in files.
    pub fn terminal(&self) -> Option<u16> {
        self.request.terminal.filter(|_| self.threads() == 1)
    }

    /// What every key of this call starts with.
    pub fn common_fields(&self) -> Fields {
        let bases = &self.bases;
        let mut fields = variables::of_tools(&self.request.env, &self.config.extra_env);
        if !bases.is_empty() {
            fields.text(Label::Setting, "NVCACHE_BASEDIRS", "on");
        }
        let is_escaped = |byte: &u8| self.command_line.escaped_bytes.contains(byte);
        if bases.paths().any(|path| path.iter().any(is_escaped)) {
            let name = "the bases, whose paths a depfile must escape,";
            fields.content(Label::Path, name, bases.identity());
        }
        if self.command_line.needs_jobserver {
            fields.text(Label::Setting, "the jobserver", "works");
        }
        if bases.can_be_garbled() {
            let name = "which bases have characters outside ASCII";
            fields.text(Label::Path, name, bases.garbled_tokens());
        }
        fields
    }

    /// A digest of all that decides how messages look to this caller.
    fn presentation(&self) -> Digest {
        let presentation = variables::presentation(&self.request.env, self.terminal());
        if !self.bases.can_be_garbled() {
            return presentation;
        }
        // Tools garble such a path in many ways, so their messages are for this checkout alone.
        Digest::of_parts([presentation, self.bases.identity()])
    }

    /// Where the call's temporary files go. The path passes through shell lines and into generated
    /// C, so it must need no escapes.
    pub fn temporary_directory(&self) -> PathBuf {
        let is_plain_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        match self.request.env.get("TMPDIR") {
            Some(path)
                if path.starts_with(b"/")
                    && path.len() < 1000
                    && path.iter().all(is_plain_byte) =>
            {
                as_path(path).components().collect()
            }
            _ => "/tmp".into(),
        }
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
        let source = self.command_line.source.as_ref()?;
        Some(self.absolute(source))
    }

    /// The same for each call that writes this call's output.
    pub fn output_identity(&self) -> Digest {
        Digest::of_parts([&self.request.cwd, &self.command_line.likely_output])
    }

    /// What the call compiles, for reports and for `clear --source`.
    pub fn title(&self, plan: &Plan) -> BString {
        plan.title
            .clone()
            .or_else(|| self.source())
            .unwrap_or_default()
    }

    pub fn view(&self) -> View<'_> {
        View {
            digests: self.digests,
            cwd: self.cwd(),
            env: &self.request.env,
            bases: &self.bases,
            presentation: *self.presentation.get_or_init(|| self.presentation()),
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

/// Tokens and names such as `<built-in>` start with `<`.
pub fn is_relative_to_cwd(portable: &[u8]) -> bool {
    !portable.starts_with(b"/") && !portable.starts_with(b"<")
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
