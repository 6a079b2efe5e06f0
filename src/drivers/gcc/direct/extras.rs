//! This file picks out the *extras* among the flags: those with which the compiler writes more than an
//! object, or reads more than the preprocessor shows. The table of flags refuses them, since that must hold
//! for nvcc's stages too. In a direct call they are understood here.

use bstr::{BString, ByteSlice};

use crate::drivers::common::arguments;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// The compiler may write a file with this extension beside the output.
    Beside(&'static str),
    /// It writes the file that the flag names.
    Writes,
    /// It writes the output's path into the output, or makes another kind of output.
    ChangesOutput,
    RecordsCommandLine,
    ReadsProfile,
    AllowsModules,
    UsesPrecompiled,
    Precompiles,
    /// The flag needs nothing but its place in the key.
    None,
}

/// Whether the preprocessor's run for the key gets a flag too.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    BothRuns,
    /// The preprocessor would write a file because of it, or print another kind of text.
    CompileOnly,
}

#[rustfmt::skip]
const EXTRAS: &[(&str, Effect, Reach)] = &[
    ("--coverage", Effect::Beside(".gcno"), Reach::BothRuns),
    ("-coverage", Effect::Beside(".gcno"), Reach::BothRuns),
    ("-emit-llvm", Effect::ChangesOutput, Reach::CompileOnly),
    ("-fauto-profile*", Effect::ReadsProfile, Reach::BothRuns),
    ("-fbranch-probabilities", Effect::ReadsProfile, Reach::BothRuns),
    ("-fcallgraph-info*", Effect::Beside(".ci"), Reach::CompileOnly),
    ("-fcoverage-mapping", Effect::ChangesOutput, Reach::BothRuns),
    ("-fcs-profile-generate*", Effect::ChangesOutput, Reach::BothRuns),
    ("-fdeps-file=*", Effect::Writes, Reach::CompileOnly),
    ("-fdeps-format=*", Effect::Beside(".ddi"), Reach::CompileOnly),
    ("-fdeps-target=*", Effect::ChangesOutput, Reach::CompileOnly),
    // The directives of a file in one of these encodings read as they do in ASCII.
    ("-finput-charset=ISO-8859-*", Effect::None, Reach::BothRuns),
    ("-finput-charset=UTF-8", Effect::None, Reach::BothRuns),
    ("-finput-charset=iso-8859-*", Effect::None, Reach::BothRuns),
    ("-finput-charset=latin*", Effect::None, Reach::BothRuns),
    ("-finput-charset=utf-8", Effect::None, Reach::BothRuns),
    ("-fmodule-mapper=*", Effect::AllowsModules, Reach::BothRuns),
    ("-fmodules-ts", Effect::AllowsModules, Reach::BothRuns),
    ("-fpch-instantiate-templates", Effect::None, Reach::BothRuns),
    ("-fpch-preprocess", Effect::None, Reach::BothRuns),
    ("-fprofile-arcs", Effect::ChangesOutput, Reach::BothRuns),
    ("-fprofile-generate*", Effect::ChangesOutput, Reach::BothRuns),
    ("-fprofile-instr-generate*", Effect::ChangesOutput, Reach::BothRuns),
    ("-fprofile-instr-use*", Effect::ReadsProfile, Reach::BothRuns),
    ("-fprofile-note=*", Effect::Writes, Reach::CompileOnly),
    ("-fprofile-sample-use*", Effect::ReadsProfile, Reach::BothRuns),
    ("-fprofile-use*", Effect::ReadsProfile, Reach::BothRuns),
    ("-frecord-command-line", Effect::RecordsCommandLine, Reach::BothRuns),
    ("-frecord-gcc-switches", Effect::RecordsCommandLine, Reach::BothRuns),
    ("-fstack-usage", Effect::Beside(".su"), Reach::CompileOnly),
    ("-ftest-coverage", Effect::Beside(".gcno"), Reach::BothRuns),
    ("-grecord-command-line", Effect::RecordsCommandLine, Reach::BothRuns),
    ("-gsplit-dwarf*", Effect::Beside(".dwo"), Reach::BothRuns),
    ("-include-pch", Effect::UsesPrecompiled, Reach::BothRuns),
    ("-P", Effect::ChangesOutput, Reach::CompileOnly),
    ("--serialize-diagnostics", Effect::Writes, Reach::CompileOnly),
    ("-Wp,-P", Effect::ChangesOutput, Reach::CompileOnly),
    // CMake spells these for clang's compiler proper, each word after `-Xclang`.
    ("-Xclang,-emit-pch", Effect::Precompiles, Reach::CompileOnly),
    ("-Xclang,-include", Effect::None, Reach::BothRuns),
    ("-Xclang,-include-pch", Effect::UsesPrecompiled, Reach::BothRuns),
];

#[derive(Default, Debug)]
pub struct Extras {
    /// The flags that are no extras.
    pub other_flags: Vec<BString>,
    /// The flags for the preprocessor's run.
    pub preprocessor_flags: Vec<BString>,
    pub needs_place: bool,
    /// The extensions of the files that the compiler may write beside the output.
    pub extensions: Vec<&'static str>,
    pub named_outputs: Vec<BString>,
    pub records_command_line: bool,
    pub reads_profile: bool,
    pub allows_modules: bool,
    /// The precompiled headers that the flags name.
    pub precompiled: Vec<BString>,
    pub precompiles: bool,
}

impl Extras {
    /// Each argument is one word, or an option and its value.
    pub fn of(arguments: &[&[BString]]) -> Self {
        let mut extras = Self::default();
        let mut rest = arguments;
        while let Some(first) = rest.first() {
            let (flag, value, length) = match rest {
                [[xclang, flag], [again, value], ..]
                    if xclang == "-Xclang" && again == xclang && flag.starts_with(b"-include") =>
                {
                    (format!("-Xclang,{flag}").into(), Some(&value[..]), 2)
                }
                [[xclang, flag], ..] if xclang == "-Xclang" => {
                    (format!("-Xclang,{flag}").into(), None, 1)
                }
                [[flag, value], ..] => (flag.clone(), Some(&value[..]), 1),
                _ => (first[0].clone(), arguments::split_at_equals(&first[0]).1, 1),
            };
            let words = rest[..length].concat();
            rest = &rest[length..];

            let row = EXTRAS.iter().find(|row| arguments::matches(&flag, row.0));
            match row {
                Some(&(_, effect, _)) => extras.add(effect, value.unwrap_or_default()),
                None => extras.other_flags.extend_from_slice(&words),
            }
            if row.is_none_or(|&(.., reach)| reach == Reach::BothRuns) {
                extras.preprocessor_flags.extend(words);
            }
        }
        extras
    }

    fn add(&mut self, effect: Effect, value: &[u8]) {
        match effect {
            Effect::Beside(extension) => self.extensions.push(extension),
            Effect::Writes => self.named_outputs.push(value.as_bstr().into()),
            Effect::RecordsCommandLine => self.records_command_line = true,
            Effect::ReadsProfile => self.reads_profile = true,
            Effect::AllowsModules => self.allows_modules = true,
            Effect::UsesPrecompiled => self.precompiled.push(value.as_bstr().into()),
            Effect::Precompiles => self.precompiles = true,
            Effect::ChangesOutput | Effect::None => {}
        }
        self.needs_place |= !matches!(effect, Effect::UsesPrecompiled | Effect::None);
    }
}
