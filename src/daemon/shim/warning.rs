//! This file prints nvcache's own warnings.

use std::cell::OnceCell;
use std::io::{self, Write};

/// Prints a warning with a single write, so that parallel calls do not mix their lines.
pub fn warn(warning: &str) {
    let line = format!("nvcache: warning: {warning}\n");
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A call prints at most one warning, however much goes wrong. The log gets all of them.
#[derive(Default)]
pub struct OneWarning {
    pub given: OnceCell<String>,
}

impl OneWarning {
    pub fn give(&self, warning: &str) {
        tracing::warn!("warning for the user: {warning}");
        if self.given.set(warning.into()).is_ok() {
            warn(warning);
        }
    }
}
