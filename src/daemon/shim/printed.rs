//! This file prints nvcache's own warnings, and keeps track of what a call has printed.
//!
//! Once the build has been shown some of the call's text, the call cannot fall back to the real
//! compiler, because that would print the text again.

use std::cell::{Cell, OnceCell};
use std::fmt::Display;
use std::io::{self, Write};

#[derive(PartialEq, Debug)]
pub enum NextStep {
    /// The call is done, with this exit status.
    Exit(u8),
    /// The compiler has to run without the cache.
    RunCompiler,
}

/// What a call has shown to the build so far.
#[derive(Default)]
pub struct Printed {
    /// Whether a message, an output on a pipe or a command of the link may have reached the build.
    has_output: Cell<bool>,
    pub warning: OnceCell<String>,
}

impl Printed {
    pub fn note(&self) {
        self.has_output.set(true);
    }

    /// A call prints at most one warning, however much goes wrong. The log gets all of them.
    pub fn warn_once(&self, warning: &str) {
        tracing::warn!("warning for the user: {warning}");
        if self.warning.set(warning.into()).is_ok() {
            warn(warning);
        }
    }

    /// Returns how a call ends that nvcache cannot finish.
    pub fn give_up(&self, cause: impl Display) -> NextStep {
        if !self.has_output.get() {
            return NextStep::RunCompiler;
        }
        let _ = writeln!(io::stderr(), "nvcache: {cause}");
        NextStep::Exit(1)
    }
}

/// Prints a warning with a single write, so that parallel calls do not mix their lines.
pub fn warn(warning: &str) {
    let line = format!("nvcache: warning: {warning}\n");
    let _ = io::stderr().write_all(line.as_bytes());
}
