//! This file is the table of the languages that gcc and clang are cached for.

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{file_name, without_extension};
use crate::report::{C_COMPILER, CLANG_CUDA_COMPILER, CXX_COMPILER, HIP_COMPILER};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    /// C or C++.
    Source,
    /// A header of either, which is compiled to a precompiled one.
    Header,
    /// What the preprocessor has made of either.
    Preprocessed,
    Assembly,
    AssemblyWithMacros,
    /// clang compiles the source once for the host, and once for each GPU.
    ForGpu,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Language {
    /// The value of `-x`.
    pub name: &'static str,
    extensions: &'static str,
    pub kind: Kind,
    /// The language in which an empty file makes the compiler show the same programs, and its search for headers.
    pub asked_as: &'static str,
    pub counted_as: &'static str,
}

const fn language(
    name: &'static str,
    extensions: &'static str,
    kind: Kind,
    asked_as: &'static str,
    counted_as: &'static str,
) -> Language {
    Language {
        name,
        extensions,
        kind,
        asked_as,
        counted_as,
    }
}

#[rustfmt::skip]
const LANGUAGES: &[Language] = &[
    language("c", ".c", Kind::Source, "c", C_COMPILER),
    language("c++", ".cpp .cc .cxx .C .cp .c++ .CPP", Kind::Source, "c++", CXX_COMPILER),
    language("c-header", ".h", Kind::Header, "c", C_COMPILER),
    language("c++-header", ".hpp .hh .hxx .H", Kind::Header, "c++", CXX_COMPILER),
    language("cpp-output", ".i", Kind::Preprocessed, "c", C_COMPILER),
    language("c++-cpp-output", ".ii", Kind::Preprocessed, "c++", CXX_COMPILER),
    language("assembler", ".s", Kind::Assembly, "assembler-with-cpp", C_COMPILER),
    language("assembler-with-cpp", ".S", Kind::AssemblyWithMacros, "assembler-with-cpp", C_COMPILER),
    language("cuda", ".cu", Kind::ForGpu, "cuda", CLANG_CUDA_COMPILER),
    language("hip", ".hip", Kind::ForGpu, "hip", HIP_COMPILER),
];

impl Language {
    /// `named` is the value of `-x`, if the call has one.
    pub fn of(program: &[u8], named: Option<&BString>, source: &[u8]) -> Result<Self, Bypass> {
        let mut languages = LANGUAGES.iter().copied();
        if let Some(named) = named {
            let unknown = || Reason::OtherLanguage.because(format!("-x {named}"));
            return languages.find(|it| named == it.name).ok_or_else(unknown);
        }
        // g++ and clang++ take these for C++.
        let extension: &[u8] = match &source[without_extension(source).len()..] {
            other if !file_name(program).contains_str("++") => other,
            b".c" => b".cpp",
            b".h" => b".hpp",
            b".i" => b".ii",
            other => other,
        };
        let fits = |language: &Self| {
            language
                .extensions
                .split(' ')
                .any(|it| it.as_bytes() == extension)
        };
        languages
            .find(fits)
            .ok_or_else(|| Reason::OtherLanguage.at(source))
    }
}
