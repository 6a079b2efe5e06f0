//! This file knows how nvcc's options are spelled, and lists the few that nvcache must recognise.
//! An option that no list here names reaches nvcc's dry run and the keys untouched.

use bstr::{BString, ByteSlice};

use crate::base::bypass::Reason;

/// The options that send a whole call to nvcc: the long name, the short name, and the reason.
const BYPASSED: &[(&str, &str, Reason)] = &[
    ("--clean-targets", "-clean", Reason::NotACompile),
    ("--dryrun", "-dryrun", Reason::NotACompile),
    ("--help", "-h", Reason::NotACompile),
    ("--version", "-V", Reason::NotACompile),
    ("--list-gpu-code", "-code-ls", Reason::NotACompile),
    ("--list-gpu-arch", "-arch-ls", Reason::NotACompile),
    (
        "--fdevice-syntax-only",
        "-fdevice-syntax-only",
        Reason::NotACompile,
    ),
    ("--keep", "-keep", Reason::SideOutput),
    ("--save-temps", "-save-temps", Reason::SideOutput),
    ("--time", "-time", Reason::SideOutput),
    (
        "--fdevice-time-trace",
        "-fdevice-time-trace",
        Reason::SideOutput,
    ),
    ("--verbose", "-v", Reason::SideOutput),
    ("--verbose2", "-v2", Reason::SideOutput),
    ("--cuda", "-cuda", Reason::UnsupportedOption),
    ("--run", "-run", Reason::UnsupportedOption),
    ("--objdir-as-tempdir", "-objtemp", Reason::UnsupportedOption),
    ("--host-linker-script", "-hls", Reason::UnsupportedOption),
    (
        "--augment-host-linker-script",
        "-aug-hls",
        Reason::UnsupportedOption,
    ),
    ("--drive-prefix", "-dp", Reason::UnsupportedOption),
    ("--input-drive-prefix", "-idp", Reason::UnsupportedOption),
    (
        "--dependency-drive-prefix",
        "-ddp",
        Reason::UnsupportedOption,
    ),
];

/// The options that end nvcc's work before the link, without their dashes.
const COMPILE_ONLY: &[&str] = &[
    "c",
    "compile",
    "dc",
    "device-c",
    "dw",
    "device-w",
    "ptx",
    "cubin",
    "fatbin",
    "ltoir",
    "optix-ir",
    "tilebc",
    "tilecubin",
    "tilefatbin",
];

/// The options whose value is needed, or could be mistaken for an option or a source.
const WITH_VALUE: &[&str] = &[
    "-o",
    "--output-file",
    "-odir",
    "--output-directory",
    "-MF",
    "--dependency-output",
    "-MT",
    "--dependency-target-name",
    "-optf",
    "--options-file",
    "-t",
    "--threads",
    "-include",
    "--pre-include",
    "-D",
    "--define-macro",
    "-I",
    "--include-path",
    "-L",
    "--library-path",
    "-l",
    "--library",
    "-isystem",
    "--system-include",
    "-ccbin",
    "--compiler-bindir",
    "-x",
    "--x",
    "-gencode",
    "--generate-code",
    "-arch",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
];

/// The options that start with `-o` but are not `-o` with a path joined on.
const STARTING_LIKE_OUTPUT: &[&str] = &["-odir", "-optf", "-opt-info", "-optix-ir", "-objtemp"];

/// One option with its value, or one operand.
pub struct Argument<'a> {
    /// The one or two words that spell the argument.
    pub words: &'a [BString],
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Argument<'a> {
    /// Takes the next argument off the front of `rest`.
    pub fn take(rest: &mut &'a [BString]) -> Option<Self> {
        let (name, mut value) = split_joined_value(rest.first()?);
        let mut word_count = 1;
        if value.is_none()
            && takes_value(name)
            && let Some(next_word) = rest.get(1)
        {
            value = Some(next_word);
            word_count = 2;
        }
        let words = rest.split_off(..word_count)?;
        Some(Self { words, name, value })
    }

    /// Says why a call with this argument must go to nvcc, if it must.
    pub fn bypass_reason(&self) -> Option<Reason> {
        BYPASSED
            .iter()
            .find(|(long, short, _)| self.name == long.as_bytes() || self.name == short.as_bytes())
            .map(|&(_, _, reason)| reason)
    }
}

pub fn stops_before_link(word: &[u8]) -> bool {
    is_listed(without_dashes(word), COMPILE_ONLY)
}

/// Whether the word is `-M`, `-MM`, `-MD` or `-MMD`, or the long name of one of them.
pub fn asks_for_dependencies(word: &[u8]) -> bool {
    let is_long_name = word.starts_with(b"--generate-") && word.contains_str("-dependencies");
    is_long_name || is_listed(word, &["-M", "-MM", "-MD", "-MMD"])
}

pub fn without_dashes(word: &[u8]) -> &[u8] {
    word.trim_start_with(|character| character == '-')
}

/// Splits `name=value`. A word without `=` is a name with no value.
pub fn split_at_equals(word: &[u8]) -> (&[u8], Option<&[u8]>) {
    match word.split_once_str("=") {
        Some((name, value)) => (name, Some(value)),
        None => (word, None),
    }
}

/// Splits `-name=value`, and also `-t4` and `-oPATH`, which need no `=`.
fn split_joined_value(word: &[u8]) -> (&[u8], Option<&[u8]>) {
    let (name, value) = split_at_equals(word);
    match name {
        [b'-', b't', b'0'..=b'9', ..] => (b"-t", Some(&word[2..])),
        [b'-', b'o', _, ..] if !is_listed(name, STARTING_LIKE_OUTPUT) => (b"-o", Some(&word[2..])),
        _ => (name, value),
    }
}

fn takes_value(name: &[u8]) -> bool {
    // `-Xptxas`, `--compiler-options` and their like take flags that are meant for another tool.
    let is_for_another_tool =
        name.starts_with(b"-X") || (name.starts_with(b"--") && name.ends_with(b"-options"));
    is_for_another_tool || is_listed(name, WITH_VALUE)
}

fn is_listed(name: &[u8], list: &[&str]) -> bool {
    list.iter().any(|listed| name == listed.as_bytes())
}
