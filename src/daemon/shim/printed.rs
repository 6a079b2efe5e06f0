//! This file decides whether a call can still fall back to the real compiler. Once the build has
//! been shown some of the call's text, it cannot: the compiler would print that text again.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Write};

#[derive(PartialEq, Debug)]
pub enum Outcome {
    /// The call is done, with this exit status.
    Finished(u8),
    /// The compiler has to run without the cache.
    RunCompiler,
}

/// Whether a message, an output on a pipe or a command of the link may have reached the build.
#[derive(Default)]
pub struct Printed(Cell<bool>);

impl Printed {
    pub fn note(&self) {
        self.0.set(true);
    }

    /// Returns how a call ends that nvcache cannot finish.
    pub fn give_up(&self, cause: impl Display) -> Outcome {
        if !self.0.get() {
            return Outcome::RunCompiler;
        }
        let _ = writeln!(io::stderr(), "nvcache: {cause}");
        Outcome::Finished(1)
    }
}
