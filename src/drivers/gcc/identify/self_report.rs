//! This file reads what the host compiler says about itself when it compiles an empty file with
//! `-v`: which programs it runs, and where it looks for headers.

use bstr::{BString, ByteSlice};

use crate::base::words;
use crate::inputs::search_path::SearchPath;

/// Where gcc or clang looks for its own parts, as `-print-search-dirs` lists them.
#[derive(Default, PartialEq, Debug)]
pub struct OwnDirectories {
    pub programs: Vec<BString>,
    pub libraries: Vec<BString>,
    /// Where it looks below each directory of `LIBRARY_PATH`. Each is empty or ends in a slash.
    pub below_library_path: Vec<BString>,
}

impl OwnDirectories {
    /// `library_path` is the one directory that the compiler was given in `LIBRARY_PATH`.
    pub fn parse(stdout: &[u8], library_path: &[u8]) -> Option<Self> {
        let list = |label: &str| {
            let mut lines = stdout.lines();
            let list = lines.find_map(|line| line.strip_prefix(label.as_bytes()))?;
            Some(list.split_str(":").map(BString::from).collect())
        };
        let mut own = Self {
            programs: list("programs: =")?,
            ..Self::default()
        };
        let libraries: Vec<BString> = list("libraries: =")?;
        for directory in libraries {
            match directory.strip_prefix(library_path) {
                Some(below) => own
                    .below_library_path
                    .push(below.trim_start_with(|c| c == '/').into()),
                None => own.libraries.push(directory),
            }
        }
        Some(own)
    }
}

#[derive(Default, Debug)]
pub struct SelfReport {
    pub is_clang: bool,
    /// The name that gcc itself was started under.
    pub front_program: Option<BString>,
    /// The commands that the front program ran: the compiler proper, and then any other program, such
    /// as the assembler.
    pub commands: Vec<Vec<BString>>,
    /// gcc's spec files and clang's configuration files.
    pub configuration_files: Vec<BString>,
    pub search: SearchPath,
    pub target: BString,
    /// The directory that clang was started from.
    pub installed_directory: BString,
}

/// The part of the output that a line is in. It decides what an indented line means.
#[derive(Clone, Copy)]
enum Section {
    Commands,
    QuotedDirectories,
    AngledDirectories,
}

impl SelfReport {
    /// Returns `None` unless the output is whole, and comes from gcc or clang.
    pub fn parse(stderr: &[u8]) -> Option<Self> {
        let mut report = Self::default();
        let mut section = Section::Commands;
        let mut is_gcc = false;
        let mut searches: Vec<SearchPath> = Vec::new();
        for line in stderr.lines() {
            if let Some(indented) = line.strip_prefix(b" ") {
                report.add_indented_line(section, indented);
            } else if let Some(heading) = line.strip_prefix(b"#include ") {
                section = match heading.first() {
                    Some(b'"') => Section::QuotedDirectories,
                    Some(_) => Section::AngledDirectories,
                    None => Section::Commands,
                };
            } else if line == b"End of search list." {
                section = Section::Commands;
                searches.push(std::mem::take(&mut report.search));
            } else if line.starts_with(b"gcc version ") {
                is_gcc = true;
            } else if line.starts_with(b"clang -cc1 version") {
                report.is_clang = true;
            } else {
                report.add_labelled_line(line);
            }
        }
        report.search = searches.into_iter().reduce(of_both_passes)?;
        (!report.commands.is_empty() && (is_gcc || report.is_clang)).then_some(report)
    }

    /// The name that the front program gives for itself. clang is its own compiler proper.
    pub fn front_program(&self) -> &BString {
        self.front_program.as_ref().unwrap_or(&self.commands[0][0])
    }

    fn add_indented_line(&mut self, section: Section, text: &[u8]) {
        match section {
            Section::QuotedDirectories => self.search.quoted.push(text.into()),
            Section::AngledDirectories => self.search.angled.push(text.into()),
            Section::Commands => self.commands.extend(parse_command(text)),
        }
    }

    fn add_labelled_line(&mut self, line: &[u8]) {
        let after = |label: &str| line.strip_prefix(label.as_bytes());
        if let Some(front_program) = after("COLLECT_GCC=") {
            self.front_program
                .get_or_insert_with(|| front_program.into());
        } else if let Some(target) = after("Target: ") {
            self.target = target.into();
        } else if let Some(directory) = after("InstalledDir: ") {
            self.installed_directory = directory.into();
        } else if let Some(file) = after("Reading specs from ").or(after("Configuration file: ")) {
            self.configuration_files.push(file.into());
        } else if let Some(directory) = after("ignoring nonexistent directory \"") {
            self.search.missing.push(without_closing_quote(directory));
        } else if let Some(directory) = after("ignoring duplicate directory \"") {
            self.search.repeated.push(without_closing_quote(directory));
        }
    }
}

/// The passes for GPUs may search in other orders. A record assumes no order among the quoted directories.
fn of_both_passes(mut first: SearchPath, second: SearchPath) -> SearchPath {
    if first != second {
        first
            .quoted
            .extend(second.quoted.into_iter().chain(second.angled));
        first.missing.extend(second.missing);
        first.repeated.extend(second.repeated);
    }
    first
}

/// Remarks such as `(in-process)` and parts of warnings are indented too. Each of gcc's commands has `-o`,
/// and clang puts each program in quotes.
fn parse_command(text: &[u8]) -> Option<Vec<BString>> {
    if text.starts_with(b"(") || text.starts_with(b" ") {
        return None;
    }
    let words = words::of_option_file(text, b"\"");
    let is_command = text.starts_with(b"\"") || words.iter().any(|word| word == "-o");
    is_command.then_some(words)
}

fn without_closing_quote(text: &[u8]) -> BString {
    text[..text.len().saturating_sub(1)].into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GCC: &str = r#"Reading specs from /etc/my.specs
COLLECT_GCC=gcc
gcc version 12.2.0 (Debian 12.2.0-14)
 /usr/lib/gcc/cc1plus -quiet -v /dev/null -o /tmp/cc.s
ignoring duplicate directory "/usr/include"
  as it is a non-system directory that duplicates a system directory
ignoring nonexistent directory "/no such"
#include "..." search starts here:
 quoted
#include <...> search starts here:
 /usr/include
End of search list.
 as -v --64 -o /dev/null /tmp/cc.s
"#;

    const CLANG: &str = r#"Debian clang version 14.0.6
Configuration file: /etc/clang.cfg
 (in-process)
 "/opt/my llvm/clang" -cc1 -o /dev/null -x c++ /dev/null
clang -cc1 version 14.0.6 based upon LLVM 14.0.6
#include "..." search starts here:
#include <...> search starts here:
 /usr/include
End of search list.
"#;

    #[test]
    fn gcc_names_its_programs_and_directories() {
        let report = SelfReport::parse(GCC.as_bytes()).unwrap();
        let programs: Vec<_> = report
            .commands
            .iter()
            .map(|words| words[0].clone())
            .collect();
        assert!(!report.is_clang);
        assert_eq!(programs, ["/usr/lib/gcc/cc1plus", "as"]);
        assert_eq!(report.front_program.unwrap(), "gcc");
        assert_eq!(report.configuration_files, ["/etc/my.specs"]);
        assert_eq!(report.search.quoted, ["quoted"]);
        assert_eq!(report.search.angled, ["/usr/include"]);
        assert_eq!(report.search.missing, ["/no such"]);
        assert_eq!(report.search.repeated, ["/usr/include"]);
    }

    #[test]
    fn clang_runs_one_quoted_command() {
        let report = SelfReport::parse(CLANG.as_bytes()).unwrap();
        assert!(report.is_clang);
        assert_eq!(report.commands.len(), 1);
        assert_eq!(report.commands[0][0], "/opt/my llvm/clang");
        assert_eq!(report.configuration_files, ["/etc/clang.cfg"]);
    }

    #[test]
    fn other_compilers_and_partial_output_are_refused() {
        for needed in ["gcc version", "End of search list.", "-o "] {
            let output = GCC.replace(needed, "");
            assert!(SelfReport::parse(output.as_bytes()).is_none(), "{needed}");
        }
    }

    proptest! {
        #[test]
        fn any_directory_is_read_as_it_was_printed(
            directory in "( |-o|\"|\\(|#include |End of search list\\.|[a-c/é]){1,6}",
        ) {
            let output = GCC.replace(" quoted\n", &format!(" {directory}\n"));
            let report = SelfReport::parse(output.as_bytes()).unwrap();
            prop_assert_eq!(report.search.quoted, [directory]);
            prop_assert_eq!(report.commands.len(), 2);
        }
    }
}
