//! The few things that must be known about a command line before nvcc is asked. The dry run says the rest.

use bstr::{BString, ByteSlice};

use crate::bypass::{Bypass, Reason};
use crate::os::{Env, concat, file_name, without_extension};
use crate::words;

const MAX_OPTION_FILES: usize = 256;
const SOURCE_EXTENSIONS: &[&str] = &[".cu", ".cpp", ".cc", ".cxx", ".c"];
const OUTPUT_EXTENSIONS: &[&str] = &[
    ".o",
    ".d",
    ".ptx",
    ".cubin",
    ".fatbin",
    ".ltoir",
    ".optixir",
    ".tilebc",
    ".tilecubin",
    ".tilefatbin",
];

/// Long name, short name, and why the option sends a call to nvcc.
const BYPASSED: &[(&str, &str, Reason)] = &[
    ("--preprocess", "-E", Reason::NotACompile),
    ("--generate-dependencies", "-M", Reason::NotACompile),
    (
        "--generate-nonsystem-dependencies",
        "-MM",
        Reason::NotACompile,
    ),
    ("--device-link", "-dlink", Reason::NotACompile),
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

#[derive(Default, Debug)]
pub struct Invocation {
    /// Every word that nvcc acts on, from the variables and option files too, less a lone `--threads`.
    pub words: Vec<BString>,
    /// The command line for the dry run.
    pub args: Vec<BString>,
    pub option_files: Vec<(BString, Vec<u8>)>,
    /// Each value of `--threads`.
    pub threads: Vec<usize>,
    /// `--threads` stands where it cannot be taken out, so the dry run must override it.
    pub overrides_threads: bool,
    pub links: bool,
    pub output: Option<BString>,
    pub output_directory: Option<BString>,
    pub depfile: Option<BString>,
    pub depfile_target: Option<BString>,
    pub depfile_skips_system: bool,
    pub depfile_has_phony_targets: bool,
    /// The words that are no options. The sources are among them.
    pub operands: Vec<BString>,
}

/// Reads an option file.
pub type Reader<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>, Bypass>;

impl Invocation {
    pub fn parse(args: &[BString], env: &Env, read: Reader) -> Result<Self, Bypass> {
        let mut this = Self {
            links: true,
            ..Self::default()
        };
        let variable =
            |name| words::of_option_file(env.get(name).map_or(b"", |value| value), b"\"");
        this.take(&variable("NVCC_PREPEND_FLAGS"), false, read)?;
        this.take(args, true, read)?;
        this.take(&variable("NVCC_APPEND_FLAGS"), false, read)?;
        // nvcc warns of a changed value, and only its own dry run can reproduce that.
        this.overrides_threads |= this.threads.windows(2).any(|pair| pair[0] != pair[1]);
        if this.overrides_threads {
            this.args = args.to_vec();
            this.words.extend(
                this.threads
                    .iter()
                    .map(|count| format!("--threads={count}").into()),
            );
        }
        Ok(this)
    }

    fn take(
        &mut self,
        words: &[BString],
        on_command_line: bool,
        read: Reader,
    ) -> Result<(), Bypass> {
        if let Some(word) = words.iter().find(|word| word.contains(&b'\n')) {
            return Err(Reason::ShellSyntax.because(format_args!("a newline in {word:?}")));
        }
        let mut rest = words;
        while let [word, following @ ..] = rest {
            let (name, joined) = split_option(word);
            let is = |long: &str, short: &str| name == long.as_bytes() || name == short.as_bytes();
            let length = if joined.is_none() && takes_value(name) && !following.is_empty() {
                2
            } else {
                1
            };
            let (option, after) = rest.split_at(length);
            let value = joined.map(BString::from).or_else(|| option.get(1).cloned());
            rest = after;
            if let Some(&(_, _, reason)) = BYPASSED.iter().find(|(long, short, _)| is(long, short))
            {
                return Err(reason.at(name));
            }
            if is("--threads", "-t") {
                let count = value.and_then(|value| value.to_str().ok()?.parse().ok());
                self.threads
                    .push(count.ok_or_else(|| Reason::Rejected.at(word))?);
                self.overrides_threads |= !on_command_line;
                continue;
            }
            self.words.extend_from_slice(option);
            if on_command_line {
                self.args.extend_from_slice(option);
            }
            if is("--options-file", "-optf") {
                value
                    .unwrap_or_default()
                    .split_str(",")
                    .try_for_each(|path| self.take_file(path, read))?;
            } else if is("--output-file", "-o") {
                self.output = value;
            } else if is("--output-directory", "-odir") {
                self.output_directory = value;
            } else if is("--dependency-output", "-MF") {
                self.depfile = value;
            } else if is("--dependency-target-name", "-MT") {
                self.depfile_target = value;
            } else if is("--generate-nonsystem-dependencies-with-compile", "-MMD") {
                self.depfile_skips_system = true;
            } else if is("--generate-dependency-targets", "-MP") {
                self.depfile_has_phony_targets = true;
            } else if !word.starts_with(b"-") {
                self.operands.push(word.clone());
            } else if COMPILE_ONLY
                .iter()
                .any(|mode| word.trim_start_with(|c| c == '-') == mode.as_bytes())
            {
                self.links = false;
            }
        }
        Ok(())
    }

    fn take_file(&mut self, path: &[u8], read: Reader) -> Result<(), Bypass> {
        if self.option_files.len() == MAX_OPTION_FILES {
            return Err(Reason::Rejected.because("option files that name each other"));
        }
        let text = read(path)?;
        let words = words::of_option_file(&text, b"\"");
        self.option_files.push((path.into(), text));
        self.take(&words, false, read)
    }

    /// The likely source, for reports only.
    pub fn source(&self) -> Option<&BString> {
        let is_source = |word: &&BString| {
            SOURCE_EXTENSIONS
                .iter()
                .any(|extension| word.ends_with_str(extension))
        };
        self.operands
            .iter()
            .find(is_source)
            .or(self.operands.last())
    }

    /// Whether the command line itself calls for a file at `path`. A stored record may name no other.
    pub fn may_write(&self, path: &[u8]) -> bool {
        let beside_output = self
            .output
            .as_ref()
            .map(|output| concat(&[without_extension(output), b".d"]));
        let stem = OUTPUT_EXTENSIONS
            .iter()
            .find_map(|extension| path.strip_suffix(extension.as_bytes()));
        let is_default_name = |operand: &BString| {
            stem.is_some_and(|stem| {
                stem == self.in_output_directory(without_extension(file_name(operand)))
            })
        };
        [&self.output, &self.depfile, &beside_output]
            .into_iter()
            .flatten()
            .any(|named| named == path)
            || self.operands.iter().any(is_default_name)
    }

    pub fn in_output_directory(&self, name: &[u8]) -> BString {
        self.output_directory
            .as_ref()
            .map_or(name.into(), |directory| concat(&[directory, b"/", name]))
    }

    /// Where the main output probably goes, for reports only.
    pub fn likely_output(&self) -> BString {
        let mode = |mode: &&&str| {
            self.words
                .iter()
                .any(|word| word.trim_start_with(|c| c == '-') == &mode.as_bytes()[1..])
        };
        let extension = OUTPUT_EXTENSIONS[2..].iter().find(mode).unwrap_or(&".o");
        let stem = self
            .source()
            .map_or(&b"a"[..], |source| without_extension(file_name(source)));
        self.output
            .clone()
            .unwrap_or_else(|| self.in_output_directory(&concat(&[stem, extension.as_bytes()])))
    }
}

/// `-name=value`, and the one-letter options that matter here with their value joined on.
fn split_option(word: &[u8]) -> (&[u8], Option<&[u8]>) {
    let long_forms_of_o = ["-odir", "-optf", "-opt-info", "-optix-ir", "-objtemp"];
    let (name, value) = word
        .split_once_str("=")
        .map_or((word, None), |(name, value)| (name, Some(value)));
    match name {
        [b'-', b't', digit, ..] if digit.is_ascii_digit() => (b"-t", Some(&word[2..])),
        [b'-', b'o', _, ..] if !long_forms_of_o.iter().any(|long| name == long.as_bytes()) => {
            (b"-o", Some(&word[2..]))
        }
        _ => (name, value),
    }
}

/// The options whose value is needed, or could be mistaken for an option or a source.
fn takes_value(name: &[u8]) -> bool {
    const NAMES: &[&str] = &[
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
    name.starts_with(b"-X")
        || (name.starts_with(b"--") && name.ends_with(b"-options"))
        || NAMES.iter().any(|known| name == known.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<Invocation, Bypass> {
        let read = |path: &[u8]| match path {
            b"outer" => Ok(b"-optf inner\r\n-o \"x y.o\"".to_vec()),
            b"inner" => Ok(b"--threads=4 -MMD".to_vec()),
            _ => Ok(b"-optf loop".to_vec()),
        };
        Invocation::parse(
            &line.split(' ').map(BString::from).collect::<Vec<_>>(),
            &Env::default(),
            &read,
        )
    }

    #[test]
    fn threads_leave_the_command_line_in_every_spelling() {
        for threads in ["-t 2", "-t2", "-t=2", "--threads 2", "--threads=2"] {
            let parsed = parse(&format!("-c {threads} a.cu")).unwrap();
            assert_eq!(
                (parsed.args, parsed.threads),
                (vec!["-c".into(), "a.cu".into()], vec![2])
            );
        }
    }

    #[test]
    fn option_files_nest_but_do_not_loop() {
        let parsed = parse("--options-file=outer -c a.cu").unwrap();
        assert_eq!(parsed.output, Some("x y.o".into()));
        assert!(parsed.overrides_threads && parsed.depfile_skips_system);
        assert_eq!(parse("-optf loop").unwrap_err().reason, Reason::Rejected);
    }

    #[test]
    fn a_value_is_not_an_option() {
        assert!(parse("-Xptxas -v --compiler-options -E -c a.cu").is_ok());
        assert_eq!(parse("-v -c a.cu").unwrap_err().reason, Reason::SideOutput);
    }

    #[test]
    fn only_the_command_line_chooses_outputs() {
        let parsed = parse("-c src/a.cu -odir out -MF dep/a.d").unwrap();
        assert!(parsed.may_write(b"out/a.o") && parsed.may_write(b"dep/a.d"));
        for path in ["a.o", "src/a.cu", "out/a.cu", "/etc/passwd", "out/../a.o"] {
            assert!(!parsed.may_write(path.as_bytes()), "{path}");
        }
    }

    proptest! {
        #[test]
        fn no_word_is_lost_but_threads(words in prop::collection::vec("-{0,2}(o|c|D|X|MF|odir)?[a-s=. ]{0,3}", 0..8)) {
            let args: Vec<BString> = words.iter().map(|word| word.as_str().into()).collect();
            if let Ok(parsed) = Invocation::parse(&args, &Env::default(), &|_| Ok(Vec::new())) {
                prop_assert_eq!(&parsed.words, &args);
                prop_assert_eq!(&parsed.args, &args);
                prop_assert!(parsed.output.is_some() || parsed.may_write(&parsed.likely_output()) || parsed.operands.is_empty());
            }
        }
    }
}
