//! This file reads a command line that the build gives to gcc or clang itself.
//!
//! It picks out the source, the object and the depfile, and leaves every other flag to the compiler.
//! If it does not know that an option takes a value, the value counts as a second source, and the
//! call is bypassed.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};

use super::depfile_flags::DepfileFlags;
use super::extras::Extras;
use super::languages::{Kind, Language};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{concat, file_name, without_extension};
use crate::base::words;
use crate::drivers::common::option_files::{OptionFiles, Reader};
use crate::drivers::gcc::flag_table::{TAKES_VALUE, has};
use crate::drivers::gcc::flags;
use crate::drivers::gcc::source::loose_macros;

/// Where the compiler's work ends. Of several flags, the one for the earliest end counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Goal {
    /// `-E`, to learn which modules the source uses.
    ModuleScan,
    SyntaxCheck,
    PrecompiledHeader,
    Assembly,
    Object,
}

/// A compile of one source.
#[derive(Debug)]
pub struct Compile {
    /// Every word that the compiler acts on, with the words of each option file in its place.
    pub words: Vec<BString>,
    /// The path and the content of each option file.
    pub option_files: Vec<(BString, Vec<u8>)>,
    /// The words other than the goal, the source, the output, and the flags for the depfile.
    pub flags: Vec<BString>,
    pub extras: Extras,
    pub loose_macros: BTreeMap<BString, BString>,
    pub language: Language,
    pub goal: Goal,
    pub source: BString,
    /// Which of the words is the source.
    pub source_position: usize,
    /// A check of the syntax has none.
    pub output: Option<BString>,
    pub depfile: DepfileFlags,
}

/// The words of a command line, sorted by what they are for.
#[derive(Default)]
struct Sorted<'a> {
    goals: Vec<Goal>,
    /// Each is one word, or an option and its value.
    flags: Vec<&'a [BString]>,
    /// Each with its position among the words.
    operands: Vec<(usize, &'a BString)>,
    outputs: Vec<BString>,
    /// The value of the last `-x`.
    language: Option<BString>,
    has_language_after_source: bool,
    depfile: DepfileFlags,
}

impl Compile {
    pub fn parse(program: &[u8], args: &[BString], read: Reader) -> Result<Self, Bypass> {
        let mut option_files = OptionFiles::new(read, b"\"'");
        let mut words = expand(args, &mut option_files)?;
        check_option_files(&option_files)?;
        drop_end_of_options(&mut words, program);
        let sorted = Sorted::of(&words)?;
        let extras = Extras::of(&sorted.flags);
        let (source_position, source) = sorted.only_source(program)?;
        let language = Language::of(program, sorted.language.as_ref(), source)?;
        let goal = sorted.goal(language, &extras)?;
        flags::check_cacheable(&extras.other_flags)?;
        flags::check_direct_call(&extras.other_flags)?;
        sorted.depfile.check()?;

        let mut compile = Self {
            option_files: option_files.files,
            flags: sorted.flags.concat(),
            loose_macros: loose_macros::among(sorted.flags.iter().map(|it| &it[0]), &words),
            extras,
            language,
            goal,
            source: source.clone(),
            source_position,
            output: None,
            depfile: sorted.depfile,
            words: words.clone(),
        };
        compile.output = match &sorted.outputs[..] {
            [] | [_] if goal == Goal::SyntaxCheck => None,
            [] => Some(compile.default_output()?),
            [output] => Some(output.clone()),
            _ => return Err(Reason::UnsupportedOption.because("-o is given twice")),
        };
        compile.check_side_files()?;
        Ok(compile)
    }

    fn has_flag(&self, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        self.flags.iter().any(|flag| is_wanted(flag))
    }

    fn default_output(&self) -> Result<BString, Bypass> {
        let stem = without_extension(file_name(&self.source));
        let has_other_name =
            self.has_flag(|flag| flag == b"-emit-llvm" || flag.ends_with(b"-device-only"));
        match self.goal {
            _ if has_other_name || self.extras.precompiles => {
                Err(Reason::UnsupportedOption.because("there is no -o"))
            }
            Goal::Object => Ok(concat(&[stem, b".o"])),
            Goal::Assembly => Ok(concat(&[stem, b".s"])),
            Goal::PrecompiledHeader => Ok(concat(&[&self.source, b".gch"])),
            Goal::ModuleScan | Goal::SyntaxCheck => {
                Err(Reason::SpecialFile.because("standard output"))
            }
        }
    }

    /// Refuses a call for whose further files the compilers have rules of their own.
    fn check_side_files(&self) -> Result<(), Bypass> {
        let has_usual_names = matches!(self.goal, Goal::Object | Goal::Assembly);
        let extensions = &self.extras.extensions;
        let detail = if !has_usual_names && self.depfile.is_named_after_output() {
            "a depfile without -MF, for a call that makes no object"
        } else if self.goal == Goal::SyntaxCheck && !extensions.is_empty() {
            "side files beside -fsyntax-only"
        } else if extensions.contains(&".gcno")
            && self.has_flag(|flag| flag.starts_with(b"-frandom-seed"))
        {
            "-frandom-seed, with which gcc deletes old counts of coverage"
        } else {
            return Ok(());
        };
        Err(Reason::SideOutput.because(detail))
    }

    pub fn runs_in_place(&self) -> bool {
        self.goal != Goal::Object
            || self.language.kind != Kind::Source
            || self.extras.needs_place
            || self.depfile.are_mixed()
    }

    pub fn depfile_path(&self) -> Option<BString> {
        self.depfile
            .path(self.output.as_ref().unwrap_or(&self.source))
    }

    /// The further files that the compiler may write, apart from the depfile.
    pub fn side_files(&self) -> BTreeSet<BString> {
        let mut paths = BTreeSet::from_iter(self.extras.named_outputs.iter().cloned());
        if let Some(output) = &self.output {
            let beside =
                |extension: &&str| concat(&[without_extension(output), extension.as_bytes()]);
            paths.extend(self.extras.extensions.iter().map(beside));
            paths.extend(self.depfile.other_paths(output));
        }
        paths
    }

    /// The flags that give the depfile its content, wherever the object is written.
    pub fn flags_for_depfile(&self, is_clang: bool) -> Vec<BString> {
        // gcc's preprocessor does not learn of `-o`, unless gcc itself is asked for the depfile.
        let output = self
            .output
            .clone()
            .filter(|_| is_clang || !self.depfile.is_for_preprocessor());
        let by_default = || concat(&[without_extension(file_name(&self.source)), b".o"]);
        self.depfile
            .with_default_target(&output.unwrap_or_else(by_default))
    }
}

/// CMake puts `--` before the source for some clangs. It means nothing before a word that is no option.
fn drop_end_of_options(words: &mut Vec<BString>, program: &[u8]) {
    if let [.., end, source] = &words[..]
        && end == "--"
        && !source.starts_with(b"-")
        && file_name(program).contains_str("clang")
    {
        words.remove(words.len() - 2);
    }
}

/// Puts the words of each `@FILE` in its place.
fn expand(words: &[BString], files: &mut OptionFiles) -> Result<Vec<BString>, Bypass> {
    let mut expanded = Vec::new();
    for word in words {
        match word.strip_prefix(b"@") {
            Some(path) => expanded.extend(expand(&files.words_in(path)?, files)?),
            None => expanded.push(word.clone()),
        }
    }
    Ok(expanded)
}

/// gcc and clang disagree about empty words, and about the rarer kinds of white space.
fn check_option_files(option_files: &OptionFiles) -> Result<(), Bypass> {
    for (path, text) in &option_files.files {
        let has_empty_word = words::of_option_file(text, b"\"'")
            .iter()
            .any(|word| word.is_empty());
        if has_empty_word || text.find_byteset(b"\0\x0b\x0c").is_some() || text.ends_with(b"\\") {
            let detail = format!("@{path} has a word that gcc and clang read differently");
            return Err(Reason::UnsupportedOption.because(detail));
        }
    }
    Ok(())
}

impl<'a> Sorted<'a> {
    fn of(words: &'a [BString]) -> Result<Self, Bypass> {
        let mut sorted = Self::default();
        let mut rest = words;
        while let Some(word) = rest.first() {
            let position = words.len() - rest.len();
            let length = if has(word, TAKES_VALUE) { 2 } else { 1 };
            let argument = rest.split_off(..length);
            sorted.add(argument.ok_or_else(|| Reason::Rejected.at(word))?, position)?;
        }
        Ok(sorted)
    }

    /// `argument` is one word, or an option and its value.
    fn add(&mut self, argument: &'a [BString], position: usize) -> Result<(), Bypass> {
        let word = &argument[0];
        let value_of = |option: &str| {
            let joined = word.strip_prefix(option.as_bytes())?;
            Some(argument.get(1).cloned().unwrap_or_else(|| joined.into()))
        };
        match &word[..] {
            b"-M" | b"-MM" => return Err(Reason::NotACompile.at(word)),
            b"-c" => self.goals.push(Goal::Object),
            b"-S" => self.goals.push(Goal::Assembly),
            b"-E" => self.goals.push(Goal::ModuleScan),
            b"-fsyntax-only" => self.goals.push(Goal::SyntaxCheck),
            [b'-', b'o', ..] => self.outputs.extend(value_of("-o")),
            [b'-', _, ..] if self.depfile.accept(argument) => {}
            [b'-', _, ..] => {
                if let Some(language) = value_of("-x") {
                    self.language = Some(language).filter(|language| language != "none");
                    self.has_language_after_source |= !self.operands.is_empty();
                }
                self.flags.push(argument);
            }
            _ => self.operands.push((position, word)),
        }
        Ok(())
    }

    fn only_source(&self, program: &[u8]) -> Result<(usize, &'a BString), Bypass> {
        // A header is precompiled even without `-c`.
        let is_header = |source| {
            Language::of(program, self.language.as_ref(), source)
                .is_ok_and(|it| it.kind == Kind::Header)
        };
        if self.goals.is_empty() && !matches!(self.operands[..], [(_, source)] if is_header(source))
        {
            return Err(Reason::NotACompile.because("there is no -c"));
        }
        let is_scan = || {
            self.flags
                .iter()
                .any(|flag| flag[0].starts_with(b"-fdeps-format="))
        };
        if self.goals.contains(&Goal::ModuleScan) && !is_scan() {
            return Err(Reason::NotACompile.because("-E"));
        }
        match self.operands[..] {
            [] => Err(Reason::NotACompile.because("there is no source")),
            [(_, source)] if source == "-" => Err(Reason::SpecialFile.because("standard input")),
            [_] if self.has_language_after_source => {
                Err(Reason::UnsupportedOption.because("-x after the source"))
            }
            [source] => Ok(source),
            [(_, first), (_, second), ..] => {
                let detail = format!("several inputs: {first} and {second}");
                Err(Reason::UnsupportedOption.because(detail))
            }
        }
    }

    fn goal(&self, language: Language, extras: &Extras) -> Result<Goal, Bypass> {
        let precompiles = language.kind == Kind::Header || extras.precompiles;
        let goal = self.goals.iter().copied().min().unwrap_or(Goal::Object);
        let is_assembly = matches!(language.kind, Kind::Assembly | Kind::AssemblyWithMacros);
        // Without line markers, the text of a scan would not say what was read.
        let hides_markers = self.flags.iter().any(|flag| flag[0].ends_with(b"-P"));
        match goal {
            Goal::Object if precompiles => Ok(Goal::PrecompiledHeader),
            Goal::Object => Ok(goal),
            Goal::ModuleScan if hides_markers || language.kind != Kind::Source => {
                Err(Reason::NotACompile.because("-E"))
            }
            _ if precompiles || is_assembly => Err(Reason::NotACompile.because("there is no -c")),
            _ => Ok(goal),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<Compile, Bypass> {
        let read = |path: &[u8]| match path {
            b"outer" => Ok(b"-c @inner\r\n-o 'x y.o'".to_vec()),
            b"inner" => Ok(b"-DA=\"b c\" -MD".to_vec()),
            _ => Ok(b"@loop".to_vec()),
        };
        let args: Vec<BString> = line.split(' ').map(Into::into).collect();
        Compile::parse(b"/usr/bin/gcc", &args, &read)
    }

    #[test]
    fn a_value_is_neither_a_source_nor_an_option() {
        let compile = parse("-include a.c -Xlinker -c -D -o src/b.cc -c").unwrap();
        assert_eq!(
            (compile.source, compile.output),
            ("src/b.cc".into(), Some("b.o".into()))
        );
        assert_eq!(
            compile.flags,
            ["-include", "a.c", "-Xlinker", "-c", "-D", "-o"]
        );
        assert_eq!(compile.language.name, "c++");
    }

    #[test]
    fn option_files_nest_but_do_not_loop() {
        let compile = parse("@outer a.c").unwrap();
        assert_eq!(compile.flags, ["-DA=b c"]);
        assert_eq!(compile.depfile_path().unwrap(), "x y.d");
        assert_eq!(parse("@loop").unwrap_err().reason, Reason::Rejected);
    }

    #[test]
    fn each_call_that_is_not_understood_has_its_reason() {
        for (line, reason) in [
            ("a.c", Reason::NotACompile),
            ("-c -E a.c", Reason::NotACompile),
            ("-c -xc -", Reason::SpecialFile),
            ("-c a.c b.c", Reason::UnsupportedOption),
            ("-c a.c -x c++", Reason::UnsupportedOption),
            ("-c a.c --outp=b.o", Reason::UnsupportedOption),
            ("-c a.c -MF a.d", Reason::UnsupportedOption),
            ("-c a.m", Reason::OtherLanguage),
            ("-c -x objective-c a.cpp", Reason::OtherLanguage),
            ("-c a.c -fplugin=p.so", Reason::UntrackedInput),
            ("-c a.c --coverage -frandom-seed=1", Reason::SideOutput),
            ("-fsyntax-only a.c -MD", Reason::SideOutput),
            ("-c a.c -o", Reason::Rejected),
        ] {
            assert_eq!(parse(line).unwrap_err().reason, reason, "{line}");
        }
    }

    proptest! {
        #[test]
        fn no_word_is_lost_or_moved_past_another(
            words in prop::collection::vec("-(D|I|Xa|W)[a-c]{0,1}|[a-c]", 0..6),
            position in 0..6_usize,
        ) {
            let mut line = words.clone();
            line.insert(position.min(words.len()), "-c a.c -oa.o".into());
            if let Ok(compile) = parse(&line.join(" ")) {
                prop_assert_eq!(compile.flags, words);
            }
        }
    }
}
