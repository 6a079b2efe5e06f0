//! Compares all that a user can observe of a call through nvcache with the same call of plain nvcc.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use bstr::{BString, ByteSlice};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Project, files_under};

/// Named facts, so that a failure can say which of them differ.
pub type Observation = BTreeMap<String, BString>;

/// Temporary names and timings differ between two runs of nvcc itself.
fn steady(text: &[u8]) -> BString {
    let steady_word = |word: &[u8]| match word.find("tmpxft_") {
        Some(at) => [
            &word[..word.find_byte(b'/').unwrap_or(at).min(at)],
            word[at..].splitn_str(4, "_").last().unwrap(),
        ]
        .concat(),
        None => word.to_vec(),
    };
    let lines = text
        .lines_with_terminator()
        .filter(|line| !line.contains_str("Compile time"));
    lines
        .flat_map(|line| {
            line.split_inclusive(|&byte| byte == b' ')
                .flat_map(steady_word)
        })
        .collect()
}

pub fn observe_output(output: &Output) -> Observation {
    let status = format!("{:?}", output.status.code()).into();
    [
        ("status".into(), status),
        ("stdout".into(), steady(&output.stdout)),
        ("stderr".into(), steady(&output.stderr)),
    ]
    .into()
}

/// A host object is taken apart, to leave out the temporary source's name.
pub fn observe_file(path: &Path, name: &str) -> Observation {
    let bytes = fs::read(path).unwrap();
    let Some(elf) = ElfFile64::<Endianness>::parse(&bytes[..])
        .ok()
        .filter(|elf| {
            elf.architecture() != object::Architecture::Unknown
                && elf.section_by_name(".nv.info").is_none()
        })
    else {
        return [(name.into(), bytes.into())].into();
    };
    let symbols = elf
        .symbols()
        .filter(|symbol| symbol.kind() != SymbolKind::File);
    let symbols: String = symbols
        .map(|symbol| {
            format!(
                "{:?} {} {} {:?}\n",
                symbol.name(),
                symbol.address(),
                symbol.size(),
                symbol.flags()
            )
        })
        .collect();
    let mut facts = Observation::from([(format!("{name} symbols"), symbols.into())]);
    for (index, section) in elf.sections().enumerate() {
        let section_name = section.name().unwrap();
        if section_name == ".debug_line" {
            let table = Command::new("readelf")
                .arg("-W")
                .arg("--debug-dump=decodedline")
                .arg(path)
                .output()
                .unwrap()
                .stdout;
            let rows = table
                .lines()
                .filter(|row| row.contains_str(" 0x") && !row.contains_str("tmpxft"));
            facts.insert(format!("{name} lines"), bstr::join("\n", rows).into());
        } else if !["debug", "symtab", "strtab"]
            .iter()
            .any(|part| section_name.contains(part))
        {
            facts.insert(
                format!("{name} {index} {section_name}"),
                section.data().unwrap().into(),
            );
        }
    }
    facts
}

#[track_caller]
pub fn assert_same(expected: &Observation, got: &Observation, context: &str) {
    let show = |fact: Option<&BString>| fact.map(|fact| format!("{:.1500}", format!("{fact:?}")));
    for name in expected.keys().chain(got.keys()) {
        let (expected, got) = (expected.get(name), got.get(name));
        assert!(
            expected == got,
            "{context}: {name} differs\nnvcc:    {:?}\nnvcache: {:?}",
            show(expected),
            show(got)
        );
    }
}

impl Project {
    /// Runs a command, and takes away the files that it made.
    pub fn observe(&self, command: &mut Command) -> Observation {
        let before = files_under(&self.dir);
        let mut facts = observe_output(&command.output().unwrap());
        for path in files_under(&self.dir)
            .into_iter()
            .filter(|path| !before.contains(path))
        {
            facts.extend(observe_file(
                &path,
                &path.strip_prefix(&self.dir).unwrap().to_string_lossy(),
            ));
            fs::remove_file(path).unwrap();
        }
        facts
    }

    pub fn plain(&self, args: impl AsRef<[u8]>) -> Observation {
        self.observe(&mut self.command(&self.nvcc, args))
    }

    #[track_caller]
    fn compare(&self, args: &[u8], times: usize, succeeds: bool) {
        let expected = self.plain(args);
        assert_eq!(
            expected["status"] == "Some(0)",
            succeeds,
            "plain nvcc: {}",
            expected["stderr"]
        );
        for _ in 0..times {
            assert_same(
                &expected,
                &self.observe(&mut self.launcher(args)),
                &args.to_str_lossy(),
            );
        }
    }

    #[track_caller]
    pub fn same(&self, args: impl AsRef<[u8]>) {
        self.compare(args.as_ref(), 1, true);
    }

    #[track_caller]
    pub fn fails_the_same(&self, args: &str) {
        self.compare(args.as_bytes(), 2, false);
    }

    /// The same as nvcc on a miss, and then on a direct hit.
    #[track_caller]
    pub fn caches(&self, args: impl AsRef<[u8]>) {
        self.compare(args.as_ref(), 2, true);
        self.assert_direct_hit();
    }

    /// Fills the cache, and leaves no output behind.
    #[track_caller]
    pub fn prime(&self, args: &str) {
        let facts = self.observe(&mut self.launcher(args));
        assert_eq!(facts["status"], "Some(0)", "{}", facts["stderr"]);
    }
}
