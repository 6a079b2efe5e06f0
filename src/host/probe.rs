//! Reads what the host compiler says about itself when it compiles an empty file with `-v`.

use bstr::{BString, ByteSlice};

use crate::words;

#[derive(Clone, Default, PartialEq, Debug)]
pub struct SearchPath {
    /// For `"name"` only, after the including file's directory.
    pub quoted: Vec<BString>,
    pub angled: Vec<BString>,
    /// Left out because they do not exist or repeat another. Either can change.
    pub missing: Vec<BString>,
    pub repeated: Vec<BString>,
}

#[derive(Default, Debug)]
pub struct Probe {
    pub is_clang: bool,
    /// The name that gcc's driver was started under.
    pub driver: Option<BString>,
    /// What the driver ran: the compiler proper, then the assembler if that is a program of its own.
    pub commands: Vec<Vec<BString>>,
    pub configuration_files: Vec<BString>,
    pub search: SearchPath,
}

impl Probe {
    /// `None` unless the compiler is gcc or clang.
    pub fn parse(stderr: &[u8]) -> Option<Self> {
        let (mut probe, mut list, mut is_known, mut has_search_list) =
            (Self::default(), None, false, false);
        for line in stderr.lines() {
            let after = |prefix: &str| line.strip_prefix(prefix.as_bytes()).map(BString::from);
            let directory = |prefix| {
                after(prefix).map(|quoted| BString::from(&quoted[..quoted.len().saturating_sub(1)]))
            };
            match (list, after(" ")) {
                (Some(b'"'), Some(directory)) => probe.search.quoted.push(directory),
                (Some(_), Some(directory)) => probe.search.angled.push(directory),
                (None, Some(command))
                    if !command.starts_with(b"(") && !command.starts_with(b" ") =>
                {
                    let words = words::of_option_file(&command, b"\"");
                    // Warnings are indented too.
                    if words.iter().any(|word| word == "-o") {
                        probe.commands.push(words);
                    }
                }
                _ if line.starts_with(b"#include ") => list = line.get(9).copied(),
                _ if line == b"End of search list." => (list, has_search_list) = (None, true),
                _ => {}
            }
            probe.is_clang |= line.starts_with(b"clang -cc1 version");
            is_known |= probe.is_clang || line.starts_with(b"gcc version ");
            probe.driver = probe.driver.or(after("COLLECT_GCC="));
            probe
                .configuration_files
                .extend(after("Reading specs from ").or(after("Configuration file: ")));
            probe
                .search
                .missing
                .extend(directory("ignoring nonexistent directory \""));
            probe
                .search
                .repeated
                .extend(directory("ignoring duplicate directory \""));
        }
        (is_known && has_search_list && !probe.commands.is_empty()).then_some(probe)
    }
}
