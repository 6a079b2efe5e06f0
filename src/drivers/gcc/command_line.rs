//! This file reads a command line that the build gives to gcc or clang itself.
//!
//! It picks out the source, the object and the depfile, and leaves every other flag to the compiler.
//! If it does not know that an option takes a value, the value counts as a second source, and the
//! call is bypassed.

use bstr::{BString, ByteSlice};

use super::depfile_flags::DepfileFlags;
use super::flag_table::{MAKES_NO_OBJECT, TAKES_VALUE, has};
use super::flags;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{concat, file_name, without_extension};
use crate::base::words;
use crate::drivers::common::option_files::{OptionFiles, Reader};

const CXX_EXTENSIONS: &[&str] = &[".cpp", ".cc", ".cxx", ".C", ".cp", ".c++", ".CPP"];
const HEADER_EXTENSIONS: &[&str] = &[".h", ".hpp", ".hh", ".hxx", ".H", ".h++", ".tcc"];

/// How the sources of a build system's own tests of the compiler are named. They are tiny, and their
/// paths seldom repeat, so the cache would only slow them.
const CONFIGURE_CHECKS: &[&str] = &[
    "/conftest.",
    "/CMakeFiles/CMakeScratch/",
    "/CMakeFiles/CMakeTmp/",
    "/CMakeFiles/FindOpenMP/",
    "CompilerABI.c",
    "CompilerId.c",
    "/meson-private/",
    "/flag_check.c",
];

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Language {
    C,
    Cxx,
}

/// A compile of one source to one object.
#[derive(Debug)]
pub struct Compile {
    /// Every word that the compiler acts on, with the words of each option file in its place.
    pub words: Vec<BString>,
    /// The path and the content of each option file.
    pub option_files: Vec<(BString, Vec<u8>)>,
    /// The words other than `-c`, the source, the output, and the flags for the depfile.
    pub flags: Vec<BString>,
    pub language: Language,
    pub source: BString,
    pub output: BString,
    pub depfile: DepfileFlags,
}

/// The words of a command line, sorted by what they are for.
#[derive(Default)]
struct Sorted {
    compiles: bool,
    flags: Vec<BString>,
    operands: Vec<BString>,
    outputs: Vec<BString>,
    /// The value of the last `-x`.
    language: Option<BString>,
    has_language_after_source: bool,
    depfile: DepfileFlags,
}

impl Compile {
    pub fn parse(program: &[u8], args: &[BString], read: Reader) -> Result<Self, Bypass> {
        let mut option_files = OptionFiles::new(read, b"\"'");
        let words = expand(args, &mut option_files)?;
        check_option_files(&option_files)?;
        let sorted = Sorted::of(&words)?;
        if !sorted.compiles {
            return Err(Reason::NotACompile.because("there is no -c"));
        }
        let source = sorted.only_source()?.clone();
        let language = sorted.language_of(program, &source)?;
        flags::check_cacheable(&sorted.flags)?;
        flags::check_direct_call(&sorted.flags)?;
        sorted.depfile.check()?;

        let output = match &sorted.outputs[..] {
            [] => object_name(&source),
            [output] => output.clone(),
            _ => return Err(Reason::UnsupportedOption.because("-o is given twice")),
        };
        Ok(Self {
            words,
            option_files: option_files.files,
            flags: sorted.flags,
            language,
            source,
            output,
            depfile: sorted.depfile,
        })
    }

    pub fn depfile_path(&self) -> Option<BString> {
        self.depfile.path(&self.output)
    }

    /// The flags that give the depfile its content, wherever the object is written.
    pub fn flags_for_depfile(&self, is_clang: bool) -> Vec<BString> {
        // gcc's preprocessor does not learn of `-o`, unless gcc itself is asked for the depfile.
        if self.depfile.is_for_preprocessor() && !is_clang {
            return self.depfile.with_default_target(&object_name(&self.source));
        }
        self.depfile.with_default_target(&self.output)
    }
}

/// Whether the source at this absolute path is a test that a build system makes of the compiler.
pub fn is_configure_check(source: &[u8]) -> bool {
    let mut signs = CONFIGURE_CHECKS.iter();
    signs.any(|sign| source.contains_str(sign))
}

fn object_name(source: &[u8]) -> BString {
    concat(&[without_extension(file_name(source)), b".o"])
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

impl Sorted {
    fn of(words: &[BString]) -> Result<Self, Bypass> {
        let mut sorted = Self::default();
        let mut rest = words;
        while let Some(word) = rest.first() {
            let length = if has(word, TAKES_VALUE) { 2 } else { 1 };
            let argument = rest.split_off(..length);
            sorted.add(argument.ok_or_else(|| Reason::Rejected.at(word))?)?;
        }
        Ok(sorted)
    }

    /// `argument` is one word, or an option and its value.
    fn add(&mut self, argument: &[BString]) -> Result<(), Bypass> {
        let word = &argument[0];
        let value_of = |option: &str| {
            let joined = word.strip_prefix(option.as_bytes())?;
            Some(argument.get(1).cloned().unwrap_or_else(|| joined.into()))
        };
        if has(word, MAKES_NO_OBJECT) {
            return Err(Reason::NotACompile.at(word));
        } else if word == "-c" {
            self.compiles = true;
        } else if word == "-" || !word.starts_with(b"-") {
            self.operands.push(word.clone());
        } else if let Some(output) = value_of("-o") {
            self.outputs.push(output);
        } else if !self.depfile.accept(argument) {
            if let Some(language) = value_of("-x") {
                self.language = Some(language).filter(|language| language != "none");
                self.has_language_after_source |= !self.operands.is_empty();
            }
            self.flags.extend_from_slice(argument);
        }
        Ok(())
    }

    fn only_source(&self) -> Result<&BString, Bypass> {
        match &self.operands[..] {
            [] => Err(Reason::NotACompile.because("there is no source")),
            [source] if source == "-" => Err(Reason::SpecialFile.because("standard input")),
            [_] if self.has_language_after_source => {
                Err(Reason::UnsupportedOption.because("-x after the source"))
            }
            [source] => Ok(source),
            [first, second, ..] => {
                let detail = format!("several inputs: {first} and {second}");
                Err(Reason::UnsupportedOption.because(detail))
            }
        }
    }

    fn language_of(&self, program: &[u8], source: &BString) -> Result<Language, Bypass> {
        let has_any = |endings: &[&str]| endings.iter().any(|end| source.ends_with_str(end));
        let precompiles = || Reason::UntrackedInput.because("the call precompiles a header");
        match &self.language {
            Some(named) if named == "c" => Ok(Language::C),
            Some(named) if named == "c++" => Ok(Language::Cxx),
            Some(named) if named.ends_with(b"-header") => Err(precompiles()),
            Some(named) => Err(Reason::OtherLanguage.because(format!("-x {named}"))),
            None if source.ends_with(b".c") && file_name(program).contains_str("++") => {
                Ok(Language::Cxx)
            }
            None if source.ends_with(b".c") => Ok(Language::C),
            None if has_any(CXX_EXTENSIONS) => Ok(Language::Cxx),
            None if has_any(HEADER_EXTENSIONS) => Err(precompiles()),
            None => Err(Reason::OtherLanguage.at(source)),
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
            ("src/b.cc".into(), "b.o".into())
        );
        assert_eq!(
            compile.flags,
            ["-include", "a.c", "-Xlinker", "-c", "-D", "-o"]
        );
        assert_eq!(compile.language, Language::Cxx);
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
            ("-c a.cu", Reason::OtherLanguage),
            ("-c -x hip a.cpp", Reason::OtherLanguage),
            ("-c a.hpp", Reason::UntrackedInput),
            ("-c a.c -fprofile-use", Reason::UntrackedInput),
            ("-c a.c --coverage", Reason::SideOutput),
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
