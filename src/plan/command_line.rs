//! This file defines what the engine needs to know of any compiler's command line. A driver works
//! that out without starting a process, so that a direct hit starts none.

use std::collections::BTreeMap;

use bstr::BString;

use crate::base::digest::Digest;

#[derive(Clone, Default, Debug)]
pub struct CommandLine {
    /// The compiler that the statistics count the call for.
    pub counted_as: &'static str,
    /// Every word that the compiler acts on, wherever it came from.
    pub words: Vec<BString>,
    /// Words whose values may turn out not to matter, each with what stands for it in the record's key.
    pub loose_words: BTreeMap<BString, BString>,
    /// The path and the content of each option file.
    pub option_files: Vec<(BString, Vec<u8>)>,
    /// The words that are not options.
    pub operands: Vec<BString>,
    pub source: Option<BString>,
    pub output: Option<BString>,
    pub depfile: Option<BString>,
    /// A guess at the main output's path, which is good enough only for reports.
    pub likely_output: BString,
    /// The compiler goes on to link or archive what it compiles.
    pub links: bool,
    /// How many threads the compiler is told to use. Zero means one for each CPU.
    pub threads: Option<usize>,
    /// The tools are told to take tokens from make's jobserver.
    pub needs_jobserver: bool,
    /// The words describe the call well enough to be the key of a record.
    pub has_record: bool,
    /// Other checkouts can use the outputs, if their paths are changed.
    pub takes_bases: bool,
    /// The bytes that an output spells with an escape. A base with one of them cannot be replaced.
    pub escaped_bytes: &'static [u8],
    /// Further variables that belong in the key of the record.
    pub variables: &'static [&'static str],
    /// The identity of this machine's CPU, if the output depends on it.
    pub cpu: Option<Digest>,
}

impl CommandLine {
    /// The paths of the outputs that the words name.
    pub fn outputs(&self) -> impl Iterator<Item = &BString> {
        self.output.iter().chain(&self.depfile)
    }
}
