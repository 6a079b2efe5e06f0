//! This file plans a call that the build makes to ptxas itself, as Triton does. It also finds the
//! source files whose timestamps ptxas can put into a cubin.

use std::collections::{HashMap, HashSet};

use bstr::{BString, ByteSlice};
use memchr::memmem;

use super::options;
use super::plan::{Arg, CANONICAL_PREFIX, File, FileId, Kind, Plan, Stage, Tool};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::file_name;
use crate::base::words::Needles;
use crate::host::markers;

const PTX: FileId = 0;
const CUBIN: FileId = 1;

/// Makes a plan of one stage, in which file 0 is the PTX and file 1 is the cubin.
///
/// `is_ptx` says whether a word names a PTX file. That tells the input from an option's value,
/// without a list of the options that take one.
pub fn plan(
    program: &[u8],
    args: &[BString],
    is_ptx: impl Fn(&[u8]) -> bool,
) -> Result<Plan, Bypass> {
    let command = CommandLine::parse(args, is_ptx)?;
    let ([input], [output]) = (&command.inputs[..], &command.outputs[..]) else {
        return Err(Reason::UnsupportedOption.because("anything but one PTX file and one -o"));
    };
    // Both files may have to stand in one directory under their own names.
    let names_collide = file_name(output) == file_name(input);
    if output == "-" || file_name(output).is_empty() || names_collide {
        return Err(Reason::SpecialFile.at(output));
    }

    let mut args = command.args;
    args.push(Arg::Text("-o".into()));
    args.push(Arg::Path(BString::default(), CUBIN));
    let stage = Stage {
        tool: Tool::Ptxas,
        program: program.into(),
        args,
        reads: vec![PTX],
        writes: vec![CUBIN],
    };

    let keeps_names = stage.texts().any(|flag| may_record_file_names(flag));
    let name_for = |path: &[u8], canonical: &str| -> BString {
        if keeps_names {
            file_name(path).into()
        } else {
            format!("{CANONICAL_PREFIX}{canonical}").into()
        }
    };
    let ptx = File {
        path: input.clone(),
        name: name_for(input, "kernel.ptx"),
        kind: Kind::Ptx,
        is_output: false,
    };
    let cubin = File {
        path: output.clone(),
        name: name_for(output, "kernel.cubin"),
        kind: Kind::Other,
        is_output: true,
    };
    Ok(Plan {
        files: vec![ptx, cubin],
        stages: vec![stage],
        inputs: vec![PTX],
        ..Plan::default()
    })
}

#[derive(Default)]
struct CommandLine {
    /// The arguments without `-o` and its value.
    args: Vec<Arg>,
    inputs: Vec<BString>,
    outputs: Vec<BString>,
}

impl CommandLine {
    fn parse(words: &[BString], is_ptx: impl Fn(&[u8]) -> bool) -> Result<Self, Bypass> {
        let mut command = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let (name, joined_value) = options::split_at_equals(word);
            match name {
                b"-o" | b"--output-file" => {
                    let output = match joined_value {
                        Some(value) => value,
                        None => words.next().ok_or_else(|| Reason::Rejected.at(word))?,
                    };
                    command.outputs.push(output.into());
                }
                b"-V" | b"--version" | b"-h" | b"--help" => {
                    return Err(Reason::NotACompile.at(word));
                }
                b"-ias" | b"--input-as-string" => return Err(Reason::UnsupportedOption.at(name)),
                _ if !word.starts_with(b"-") && is_ptx(word) => {
                    command.inputs.push(word.clone());
                    command.args.push(Arg::Path(BString::default(), PTX));
                }
                _ => command.args.push(Arg::Text(word.clone())),
            }
        }
        Ok(command)
    }
}

/// A debug cubin records the names of both files, and an option file could ask for such a cubin.
fn may_record_file_names(flag: &[u8]) -> bool {
    matches!(flag, b"-g" | b"--device-debug")
        || flag.starts_with(b"-optf")
        || flag.starts_with(b"--options-file")
}

/// Whether the start of a file has the `.version` directive that all PTX begins with.
pub fn looks_like_ptx(start: &[u8]) -> bool {
    start
        .lines()
        .any(|line| line.trim_ascii_start().starts_with(b".version"))
}

/// Returns the path in each directive of the form `.file 1 "path"`.
pub fn source_files(ptx: &[u8]) -> Vec<BString> {
    const DIRECTIVE: &str = ".file";
    memmem::find_iter(ptx, DIRECTIVE)
        .filter_map(|at| path_after_file_number(&ptx[at + DIRECTIVE.len()..]))
        .collect()
}

fn path_after_file_number(text: &[u8]) -> Option<BString> {
    let is_in_number = |byte: &u8| byte.is_ascii_digit() || b" \t\r\x0c".contains(byte);
    let number_length = text.iter().position(|byte| !is_in_number(byte))?;
    let quoted = text[number_length..].strip_prefix(b"\"")?;
    let mut length = 0;
    loop {
        match quoted.get(length)? {
            b'"' => return Some(markers::unescape(&quoted[..length])),
            b'\n' => return None,
            b'\\' => length += 2,
            _ => length += 1,
        }
    }
}

/// Those pairs of a file's timestamp and size that a line table in one of the cubins holds, as
/// ptxas 12 writes them.
pub fn recorded_timestamps<'a>(
    cubins: impl IntoIterator<Item = &'a [u8]>,
    timestamps: impl IntoIterator<Item = (u64, u64)>,
) -> HashSet<(u64, u64)> {
    let with_entry = |(mtime, size)| ([leb128(mtime), leb128(size)].concat(), (mtime, size));
    let by_table_entry: HashMap<_, _> = timestamps.into_iter().map(with_entry).collect();
    let table_entries = Needles::new(by_table_entry.keys());
    let found = table_entries.found_in(cubins).into_iter();
    found.map(|&entry| by_table_entry[entry]).collect()
}

/// Encodes a number as DWARF does: seven bits to a byte, with the top bit set if more follow.
fn leb128(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn plan_of(line: &str) -> Result<Plan, Bypass> {
        let args: Vec<BString> = line.split(' ').map(Into::into).collect();
        plan(b"ptxas", &args, |word| word.ends_with(b".ptx"))
    }

    #[test]
    fn file_names_matter_only_to_debug_cubins() {
        let plain = plan_of("--gpu-name sm_80 x/a.ptx -o y/a.o").unwrap();
        assert_eq!(
            plain.files[PTX].name,
            format!("{CANONICAL_PREFIX}kernel.ptx")
        );
        assert_eq!(plain.files[CUBIN].path, "y/a.o");
        let debug = plan_of("-g x/a.ptx --output-file=y/a.o").unwrap();
        assert_eq!(debug.files[PTX].name, "a.ptx");
        assert_eq!(debug.files[CUBIN].name, "a.o");
    }

    #[test]
    fn unusual_calls_are_bypassed() {
        for (line, reason) in [
            ("--version", Reason::NotACompile),
            ("a.ptx", Reason::UnsupportedOption),
            ("a.ptx b.ptx -o c", Reason::UnsupportedOption),
            ("a.ptx -o", Reason::Rejected),
            ("a.ptx -o -", Reason::SpecialFile),
            ("a.ptx -o out/a.ptx", Reason::SpecialFile),
        ] {
            assert_eq!(plan_of(line).unwrap_err().reason, reason, "{line}");
        }
    }

    #[test]
    fn file_directives_give_their_paths() {
        let ptx = b"\t.file\t1 \"/a b.cu\"\n.file 2 \"c\\\\d.h\", 17, 4\n// x.file is \"no\"\n";
        assert_eq!(source_files(ptx), ["/a b.cu", "c\\d.h"]);
    }

    #[test]
    fn a_timestamp_is_found_beside_its_size() {
        let cubin = b"a.cu\0\xe5\x8e\x26\x80\x01\0";
        let large = [&b"\xe5\x8e\x26\0".repeat(500_000), &cubin[..]].concat();
        let sizes = (1..50_000).map(|size| (624_485, size));
        let recorded = recorded_timestamps([&large[..]], sizes.chain([(624_486, 128)]));
        assert_eq!(recorded, [(624_485, 128)].into());
    }

    #[test]
    fn one_line_may_hold_many_directives() {
        let line = ".file 1 \"a\\\".cu\" ld x.file; ".repeat(100_000);
        assert!(source_files(line.as_bytes()) == ["a\".cu"; 100_000]);
    }

    proptest! {
        #[test]
        fn every_other_word_reaches_the_stage(
            before in prop::collection::vec("-{0,2}[a-f=]{1,4}", 0..4),
            after in prop::collection::vec("-{0,2}[a-f=]{1,4}", 0..4),
        ) {
            let files = ["a.ptx", "-o", "a.cubin"].map(String::from);
            let plan = plan_of(&[&before[..], &files, &after].concat().join(" ")).unwrap();
            let texts: Vec<_> = plan.stages[0].texts().map(ToString::to_string).collect();
            prop_assert_eq!(texts, [before, after, vec!["-o".into()]].concat());
        }

        #[test]
        fn any_path_is_read_from_its_directive(path in "[a \\\\\"é1]{0,8}", end in "(, 17, 4)?") {
            let ptx = format!("\t.file\t12 {path:?}{end}\n");
            prop_assert_eq!(source_files(ptx.as_bytes()), [path]);
        }
    }
}
