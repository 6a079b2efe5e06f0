//! This file reads the few things that nvcache must know about a command line before it asks nvcc.
//! The dry run says the rest.

use bstr::{BString, ByteSlice};

use super::options::{self, Argument, Headers, Meaning};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{Env, concat, file_name, without_extension};
use crate::base::words;
use crate::drivers::common::option_files::{OptionFiles, Reader};

const SOURCE_EXTENSIONS: &[&str] = &[".cu", ".cpp", ".cc", ".cxx", ".c"];
const DEVICE_LINK_STEM: &[u8] = b"a_dlink";
const LINKER_INPUTS: &[&str] = &[".o", ".a", ".so", ".obj"];

/// Where nvcc's work ends, unless it goes on to a link.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Goal {
    /// An object, or device code in one of its forms.
    #[default]
    Code,
    /// `-E`.
    PreprocessedText,
    /// `-M` or `-MM`.
    Dependencies,
    /// `-dlink`.
    DeviceLink,
}

/// What a call's command line, flag variables and option files ask of nvcc.
///
/// `--threads` changes no output, so it is taken out where possible: calls that differ only in it
/// then share a record.
#[derive(Default, Debug)]
pub struct Invocation {
    /// Every word that nvcc acts on, wherever it came from. `--threads` is among them only if
    /// `overrides_threads` is set.
    pub words: Vec<BString>,
    /// The command line for the dry run.
    pub args: Vec<BString>,
    /// The path and the content of each option file.
    pub option_files: Vec<(BString, Vec<u8>)>,
    /// Each value that `--threads` was given.
    pub threads: Vec<usize>,
    /// Whether `--threads` cannot be taken out, so that the dry run must override it instead.
    pub overrides_threads: bool,
    pub goal: Goal,
    /// Whether nvcc goes on to link or archive what it compiles.
    pub links: bool,
    /// Whether `--lib` is given.
    pub archives: bool,
    /// The value of `-o`.
    pub output: Option<BString>,
    /// The value of `-odir`.
    pub output_directory: Option<BString>,
    /// The value of `-MF`.
    pub depfile: Option<BString>,
    /// The value of `-MT`.
    pub depfile_target: Option<BString>,
    /// Whether `-MMD` or `-MM` is given.
    pub depfile_skips_system: bool,
    /// Whether `-MP` is given.
    pub depfile_has_phony_targets: bool,
    /// The extension of the device code that the call asks for, if it does.
    pub device_extension: Option<&'static str>,
    /// How many of `-M`, `-MM`, `-MD` and `-MMD` are given.
    pub depfile_requests: usize,
    /// The words that are not options. The sources are among them.
    pub operands: Vec<BString>,
}

/// Where words came from. The dry run reads variables and option files for itself.
#[derive(Clone, Copy, PartialEq)]
enum WordSource {
    CommandLine,
    Variable,
    OptionFile,
}

impl Invocation {
    pub fn parse(args: &[BString], env: &Env, read: Reader) -> Result<Self, Bypass> {
        let mut invocation = Self {
            links: true,
            ..Self::default()
        };
        let mut files = OptionFiles::new(read, b"\"");
        let prepended = words_of_variable(env, "NVCC_PREPEND_FLAGS");
        let appended = words_of_variable(env, "NVCC_APPEND_FLAGS");
        invocation.add_words(&prepended, WordSource::Variable, &mut files)?;
        invocation.add_words(args, WordSource::CommandLine, &mut files)?;
        invocation.add_words(&appended, WordSource::Variable, &mut files)?;
        invocation.option_files = files.files;
        invocation.settle_goal()?;

        // nvcc warns when `--threads` changes its value, and the dry run must print that warning.
        if invocation.threads.windows(2).any(|pair| pair[0] != pair[1]) {
            invocation.overrides_threads = true;
        }
        if invocation.overrides_threads {
            invocation.args = args.to_vec();
            for count in &invocation.threads {
                invocation.words.push(format!("--threads={count}").into());
            }
        }
        Ok(invocation)
    }

    fn settle_goal(&mut self) -> Result<(), Bypass> {
        match self.goal {
            Goal::Code => {}
            Goal::Dependencies if self.depfile_requests > 1 => {
                return Err(Reason::UnsupportedOption.because("-M beside a relative of it"));
            }
            Goal::Dependencies | Goal::PreprocessedText => self.links = false,
            // With sources, the compiles are cached, and the device link runs like any other link.
            Goal::DeviceLink => self.links = self.archives || !self.has_only_linker_inputs(),
        }
        Ok(())
    }

    pub fn has_only_linker_inputs(&self) -> bool {
        self.operands.iter().all(|operand| is_linker_input(operand))
    }

    fn set_goal(&mut self, goal: Goal) -> Result<(), Bypass> {
        if self.goal != Goal::Code && self.goal != goal {
            return Err(Reason::UnsupportedOption.because("more than one of -E, -M and -dlink"));
        }
        self.goal = goal;
        Ok(())
    }

    fn add_words(
        &mut self,
        words: &[BString],
        origin: WordSource,
        files: &mut OptionFiles,
    ) -> Result<(), Bypass> {
        // The dry run prints one command to a line, so a newline would make it ambiguous.
        if let Some(word) = words.iter().find(|word| word.contains(&b'\n')) {
            return Err(Reason::ShellSyntax.because(format_args!("a newline in {word:?}")));
        }
        let mut rest = words;
        while let Some(argument) = Argument::take(&mut rest) {
            if argument.meaning == Some(Meaning::Threads) {
                self.add_threads(&argument, origin)?;
                continue;
            }
            self.words.extend_from_slice(argument.words);
            // The stages have temporary files of nvcache's own, so the dry run goes without this flag.
            if argument.meaning == Some(Meaning::TemporaryDirectory)
                && origin == WordSource::CommandLine
            {
                continue;
            }
            if origin == WordSource::CommandLine {
                self.args.extend_from_slice(argument.words);
            }
            self.interpret(&argument, files)?;
        }
        Ok(())
    }

    fn add_threads(&mut self, argument: &Argument, origin: WordSource) -> Result<(), Bypass> {
        let text = argument.value.and_then(|value| value.to_str().ok());
        let Some(count) = text.and_then(|text| text.parse().ok()) else {
            return Err(Reason::Rejected.at(&argument.words[0]));
        };
        self.threads.push(count);
        if origin != WordSource::CommandLine {
            self.overrides_threads = true;
        }
        Ok(())
    }

    fn interpret(&mut self, argument: &Argument, files: &mut OptionFiles) -> Result<(), Bypass> {
        let value = argument.value.map(BString::from);
        let Some(meaning) = argument.meaning else {
            let word = &argument.words[0];
            self.operands
                .extend((!word.starts_with(b"-")).then(|| word.clone()));
            return Ok(());
        };
        match meaning {
            Meaning::Refused(reason) => return Err(reason.at(argument.name)),
            Meaning::TemporaryDirectory => return Err(Reason::UnsupportedOption.at(argument.name)),
            Meaning::MoreOptions => {
                for path in value.unwrap_or_default().split_str(",") {
                    self.add_words(&files.words_in(path)?, WordSource::OptionFile, files)?;
                }
            }
            Meaning::Object => self.links = false,
            Meaning::DeviceCode(extension) => {
                self.links = false;
                self.device_extension = Some(extension);
            }
            Meaning::Preprocess => self.set_goal(Goal::PreprocessedText)?,
            Meaning::DeviceLink => self.set_goal(Goal::DeviceLink)?,
            Meaning::Archive => self.archives = true,
            Meaning::OnlyDepfile(headers) => {
                self.request_depfile(headers);
                self.set_goal(Goal::Dependencies)?;
            }
            Meaning::Depfile(headers) => self.request_depfile(headers),
            Meaning::PhonyTargets => self.depfile_has_phony_targets = true,
            Meaning::DepfilePath => self.depfile = value,
            Meaning::DepfileTarget => self.depfile_target = value,
            Meaning::OutputPath => self.output = value,
            Meaning::OutputDirectory => self.output_directory = value,
            Meaning::Threads | Meaning::OtherWithValue => {}
        }
        Ok(())
    }

    fn request_depfile(&mut self, headers: Headers) {
        self.depfile_requests += 1;
        self.depfile_skips_system |= headers == Headers::Users;
    }

    /// Guesses which operand is the source. Only the dry run knows for certain.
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

    /// Whether the command line itself calls for a file at `path`.
    pub fn may_write(&self, path: &[u8]) -> bool {
        let is_named = |named: &Option<BString>| named.as_ref().is_some_and(|named| named == path);
        let depfile_beside_output = self.output.as_ref().map(|output| depfile_beside(output));
        let may_print = matches!(self.goal, Goal::PreprocessedText | Goal::Dependencies);
        (may_print && path.is_empty())
            || is_named(&self.output)
            || is_named(&self.depfile)
            || is_named(&depfile_beside_output)
            || self.is_default_output(path)
    }

    /// Whether nvcc could derive `path` from an operand, as it derives `a.o` from `src/a.cu`.
    fn is_default_output(&self, path: &[u8]) -> bool {
        let Some((stem, extension)) = path.rsplit_once_str(".") else {
            return false;
        };
        let mut known_extensions = options::device_extensions().chain(["o", "d"]);
        let of_link = (self.goal == Goal::DeviceLink).then_some(DEVICE_LINK_STEM);
        let mut stems = self
            .operands
            .iter()
            .map(|operand| stem_of(operand))
            .chain(of_link);
        known_extensions.any(|known| extension == known.as_bytes())
            && stems.any(|known| stem == self.in_output_directory(known))
    }

    /// Puts `name` under the directory that `-odir` gives, if there is one.
    pub fn in_output_directory(&self, name: &[u8]) -> BString {
        match &self.output_directory {
            Some(directory) => join(directory, name),
            None => name.into(),
        }
    }

    /// Guesses where the main output goes. The guess is good enough only for reports.
    pub fn likely_output(&self) -> BString {
        if let Some(output) = &self.output {
            return output.clone();
        }
        let extension = match self.goal {
            Goal::PreprocessedText => "ii",
            Goal::Dependencies => "d",
            Goal::Code | Goal::DeviceLink => self.device_extension.unwrap_or("o"),
        };
        let stem = match self.goal {
            Goal::DeviceLink => DEVICE_LINK_STEM,
            _ => self.source().map_or(&b"a"[..], |source| stem_of(source)),
        };
        self.in_output_directory(&concat(&[stem, b".", extension.as_bytes()]))
    }
}

pub fn is_linker_input(operand: &[u8]) -> bool {
    LINKER_INPUTS.iter().any(|end| operand.ends_with_str(end))
}

fn words_of_variable(env: &Env, name: &str) -> Vec<BString> {
    words::of_option_file(env.get(name).unwrap_or_default(), b"\"")
}

/// Joins as nvcc does. It drops the slashes at the directory's end, and tidies nothing else.
fn join(directory: &[u8], name: &[u8]) -> BString {
    if directory.is_empty() {
        return name.into();
    }
    let length = directory.rfind_not_byteset("/").map_or(0, |last| last + 1);
    concat(&[&directory[..length], b"/", name])
}

/// Where nvcc puts the depfile of `output` if there is no `-MF`. It takes the path apart at the last
/// slash, so the depfile of `/a.o` is `a.d` in the working directory.
fn depfile_beside(output: &[u8]) -> BString {
    let (directory, _) = output.rsplit_once_str("/").unwrap_or_default();
    join(directory, &concat(&[stem_of(output), b".d"]))
}

/// The file's name without its directory and its extension.
fn stem_of(path: &[u8]) -> &[u8] {
    without_extension(file_name(path))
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
        let args: Vec<BString> = line.split(' ').map(Into::into).collect();
        Invocation::parse(&args, &Env::default(), &read)
    }

    #[test]
    fn threads_leave_the_command_line_in_every_spelling() {
        for threads in ["-t 2", "-t2", "-t=2", "--threads 2", "--threads=2"] {
            let parsed = parse(&format!("-c {threads} a.cu")).unwrap();
            assert_eq!(parsed.args, ["-c", "a.cu"]);
            assert_eq!(parsed.threads, [2]);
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

    #[test]
    fn outputs_are_spelled_as_in_nvccs_dry_run() {
        for (options, path) in [
            ("-odir out/", "out/a.o"),
            ("-odir .//out//", ".//out/a.d"),
            ("-odir /", "/a.o"),
            ("-odir=", "a.o"),
            ("-o out///b.o", "out/b.d"),
            ("-o ./out/./b.o", "./out/./b.d"),
            ("-o //b.o", "/b.d"),
            ("-o /b.o", "b.d"),
        ] {
            let parsed = parse(&format!("-MD -c src//a.cu {options}")).unwrap();
            assert!(parsed.may_write(path.as_bytes()), "{options}");
        }
    }

    proptest! {
        #[test]
        fn no_word_is_lost_but_threads(
            words in prop::collection::vec("-{0,2}(o|c|D|X|MF|odir)?[a-s=. ]{0,3}", 0..8),
        ) {
            let args: Vec<BString> = words.iter().map(|word| word.as_str().into()).collect();
            if let Ok(parsed) = Invocation::parse(&args, &Env::default(), &|_| Ok(Vec::new())) {
                prop_assert_eq!(&parsed.words, &args);
                prop_assert_eq!(&parsed.args, &args);
                if !parsed.operands.is_empty() {
                    prop_assert!(parsed.may_write(&parsed.likely_output()));
                }
            }
        }
    }
}
