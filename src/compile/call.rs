//! A call as it arrives, what goes back, and what its handling shares.

use std::path::Path;
use std::sync::Mutex;

use bstr::{BString, ByteSlice};

use super::Engine;
use crate::bypass::{Bypass, Reason};
use crate::config::Config;
use crate::digest::Digest;
use crate::exec::Cancelled;
use crate::fields::{Fields, Label};
use crate::inputs::condition::View;
use crate::inputs::digests::Stamp;
use crate::key;
use crate::key::bases::Bases;
use crate::nvcc::invocation::Invocation;
use crate::os::{as_bytes, as_path, lock};
use crate::store::Store;
pub use crate::wire::{
    Answer, Compiler, Delivery, Link, Messages, Output, Placement, Request, Response,
};

/// Why a call or a stage ends without a result.
pub enum Stop {
    /// The source does not compile. Only this can fail a build.
    Failed {
        status: u8,
        messages: Messages,
        removes_outputs: bool,
    },
    Bypass(Bypass),
    Cancelled,
    /// A shortcut turned out not to apply: the stages must run again without any.
    Inexact,
    InProcess,
}

impl<E: Into<Bypass>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Bypass(error.into())
    }
}

pub struct Call<'a> {
    pub engine: &'a Engine,
    pub request: &'a Request,
    pub config: &'a Config,
    pub store: &'a Store,
    pub cancelled: Cancelled<'a>,
    pub invocation: Invocation,
    pub bases: Bases,
    /// What every key of this call holds.
    pub common: Fields,
    /// The working directory and, if it differs, `PWD`'s name for it, which compilers prefer.
    pub directories: Vec<BString>,
    presentation: Digest,
    warning: Mutex<Option<String>>,
}

impl<'a> Call<'a> {
    pub fn new(
        engine: &'a Engine,
        request: &'a Request,
        config: &'a Config,
        store: &'a Store,
        cancelled: Cancelled<'a>,
    ) -> Result<Self, Bypass> {
        let (env, cwd) = (&request.env, as_path(&request.cwd));
        key::env::check(env)?;
        let (invocation, bases) = match request.compiler {
            Compiler::Nvcc => {
                let invocation =
                    Invocation::parse(&request.args, env, &|path| read_regular_file(cwd, path))?;
                let source = invocation.source().map(|source| &source[..]);
                let bases = Bases::new(
                    &config.basedirs,
                    cwd,
                    as_path(&request.program),
                    source,
                    &invocation.words,
                );
                (invocation, bases)
            }
            Compiler::Ptxas => (Invocation::default(), Bases::default()),
        };
        let mut common = key::env::of_tools(env, &config.extra_env);
        if !bases.is_empty() {
            common.text(Label::Setting, "NVCACHE_BASEDIRS", "on");
        }
        let logical = env
            .get("PWD")
            .filter(|pwd| pwd.starts_with(b"/") && *pwd != request.cwd);
        let logical = logical.filter(|pwd| {
            Stamp::of(as_path(pwd))
                .zip(Stamp::of(cwd))
                .is_some_and(|(a, b)| a.is_same_file(&b))
        });
        let directories = [request.cwd.clone()]
            .into_iter()
            .chain(logical.map(ToOwned::to_owned))
            .collect();
        let presentation = key::env::presentation(env, request.terminal);
        Ok(Self {
            engine,
            request,
            config,
            store,
            cancelled,
            invocation,
            bases,
            common,
            directories,
            presentation,
            warning: Mutex::default(),
        })
    }

    pub fn cwd(&self) -> &'a Path {
        as_path(&self.request.cwd)
    }

    pub fn absolute(&self, path: &[u8]) -> BString {
        as_bytes(
            &self
                .cwd()
                .join(as_path(path))
                .components()
                .collect::<std::path::PathBuf>(),
        )
        .into()
    }

    pub fn view(&self) -> View<'_> {
        View {
            digests: &self.engine.digests,
            cwd: self.cwd(),
            env: &self.request.env,
            bases: &self.bases,
            presentation: self.presentation,
        }
    }

    /// For keys of outputs that can hold the working directory.
    pub fn add_directory(&self, fields: &mut Fields) {
        fields.text(
            Label::Path,
            "the working directory",
            bstr::join(
                " = ",
                self.directories
                    .iter()
                    .map(|path| self.bases.portable(path)),
            ),
        );
    }

    pub fn warn(&self, warning: String) {
        tracing::warn!("{warning}");
        lock(&self.warning).get_or_insert(warning);
    }

    pub fn take_warning(&self) -> Option<String> {
        lock(&self.warning).take()
    }
}

/// Reading a pipe would take its content away from the real compiler.
pub fn read_regular_file(cwd: &Path, path: &[u8]) -> Result<Vec<u8>, Bypass> {
    let resolved = cwd.join(as_path(path));
    let content = resolved
        .is_file()
        .then(|| std::fs::read(resolved).ok())
        .flatten();
    content.ok_or_else(|| {
        Reason::SpecialFile.because(format_args!(
            "{} is no readable regular file",
            path.as_bstr()
        ))
    })
}
