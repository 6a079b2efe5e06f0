//! This file works out what the flags that users pass through to the tools mean for caching:
//! whether a call can be cached at all, and what its keys may leave out.
//!
//! In the lists of patterns here, one that ends in `*` matches every flag with that prefix.

use bstr::{BString, ByteSlice};

use super::known_flags;
use super::refused_flags::{
    ASSEMBLER_SIDE_OUTPUTS, HOST_SIDE_FILES, HOST_SIDE_OUTPUTS, HOST_UNTRACKED_INPUTS,
    REFUSED_IN_DIRECT_CALLS, TOOLKIT_SIDE_OUTPUTS,
};
use crate::base::bypass::{Bypass, Reason};

/// These flags act only through the preprocessed text, so a key that holds the text can omit them.
pub const PREPROCESSOR_FLAGS: &[&str] = &["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter"];

/// With these, the compiler may look at any data, and at where it stands.
const INSTRUMENTING: &[&str] = &[
    "-fsanitize*",
    "-flto*",
    "-fopenacc",
    "-fcontract*",
    "-fxray*",
    "-fvtable-verify*",
    "-fanalyzer",
    "-fembed-bitcode*",
    "-fpseudo-probe*",
    "-Rpass*",
];
const RECORDING_MACROS: &[&str] = &[
    "-g3",
    "-ggdb3",
    "-fdebug-macro",
    "-debug-info-macro",
    "-frecord-gcc-switches",
    "-Wunused-macros",
    "-Wmissing-include-dirs",
];
const LOOKING_AT_FATBIN: &[&str] = &[
    "-Woverlength*",
    "-Wlarger-than*",
    "-Werror=overlength*",
    "-Werror=larger-than*",
    "-frecord-gcc-switches",
    "-fverbose-asm",
    "-gembed-source",
];
const PEDANTIC: &[&str] = &[
    "-pedantic*",
    "--pedantic*",
    "-Wpedantic",
    "-Werror=pedantic",
    "-Weverything",
];
const ALLOWING_LONG_STRINGS: &[&str] = &["-Wno-pedantic", "-Wno-overlength-strings"];
const HIDING_PATHS: &[&str] = &["-flto*", "-gz*", "-fembed-bitcode*"];
const DEPFILE_MODES: &[&str] = &["-MD", "-MMD"];
const CHOOSING_PROGRAMS: &[&str] = &["-B*", "--prefix*", "--gcc-*", "-specs*", "--specs*"];

/// Fails if one of the host compiler's flags rules out caching.
pub fn check_host(flags: &[BString]) -> Result<(), Bypass> {
    let compiler_flags = with_preprocessor_flags(flags);
    refuse(&compiler_flags, HOST_SIDE_FILES, Reason::SideOutput)?;
    refuse(&compiler_flags, HOST_SIDE_OUTPUTS, Reason::SideOutput)?;
    refuse(
        &compiler_flags,
        HOST_UNTRACKED_INPUTS,
        Reason::UntrackedInput,
    )?;
    refuse(
        &assembler_flags(flags),
        ASSEMBLER_SIDE_OUTPUTS,
        Reason::SideOutput,
    )
}

/// Fails on the further flags that rule out caching if the build calls gcc or clang itself.
pub fn check_direct_call(flags: &[BString]) -> Result<(), Bypass> {
    refuse(flags, REFUSED_IN_DIRECT_CALLS, Reason::UnsupportedOption)?;
    check_known(flags)
}

/// Fails on a long option, or a flag for one of the driver's programs, that is not known to be
/// harmless. `flags` are those that the driver is given.
pub fn check_known(flags: &[BString]) -> Result<(), Bypass> {
    let mut words = flags.iter();
    while let Some(flag) = words.next() {
        let mut next = || words.next().map_or(&b""[..], |word| word);
        let (passed, known): (Vec<&[u8]>, _) = match flag.split_once_str(",") {
            Some((b"-Wp", list)) => (list.split_str(",").collect(), known_flags::FOR_THE_COMPILER),
            Some((b"-Wa", list)) => (
                list.split_str(",").collect(),
                known_flags::FOR_THE_ASSEMBLER,
            ),
            _ => match &flag[..] {
                b"-Xclang" | b"-Xpreprocessor" => (vec![next()], known_flags::FOR_THE_COMPILER),
                b"-Xassembler" => (vec![next()], known_flags::FOR_THE_ASSEMBLER),
                b"-mllvm" => (vec![next()], known_flags::FOR_LLVM),
                b"-Xlinker" => (vec![next()], &["*"][..]),
                [b'-', b'-', ..] => (vec![&flag[..]], known_flags::LONG_OPTIONS),
                other if matches(other, &["-X*", "-mllvm*"]) => (vec![other], &[][..]),
                _ => continue,
            },
        };
        // A word without a dash is the value of the flag before it.
        let is_unknown = |word: &&[u8]| {
            word.starts_with(b"@") || (word.starts_with(b"-") && !matches(word, known))
        };
        if let Some(unknown) = passed.into_iter().find(is_unknown) {
            return Err(Reason::UnsupportedOption.at(unknown));
        }
    }
    Ok(())
}

pub fn asks_for_side_file(flag: &BString) -> bool {
    matches(flag, HOST_SIDE_FILES) || matches(flag, DEPFILE_MODES)
}

/// Says for each word whether it belongs to one of the driver's options for a depfile.
pub fn depfile_mask<'a>(flags: impl Iterator<Item = &'a [u8]> + Clone) -> Vec<bool> {
    let with_values = mask(flags.clone(), &["-MF", "-MT", "-MQ"]);
    let is_switch = |flag: &[u8]| matches(flag, DEPFILE_MODES) || flag == b"-MP";
    let marked = flags.zip(with_values);
    marked
        .map(|(flag, has_value)| has_value || is_switch(flag))
        .collect()
}

/// Returns the flags without those that ask for side files, and describe them.
pub fn without_side_files(flags: &[BString]) -> Vec<BString> {
    if !flags.iter().any(asks_for_side_file) {
        return flags.to_vec();
    }
    let is_for_depfile = depfile_mask(flags.iter().map(|flag| flag.as_slice()));
    let marked = flags.iter().zip(is_for_depfile);
    let others =
        marked.filter(|(flag, is_for_depfile)| !is_for_depfile && !asks_for_side_file(flag));
    others.map(|(flag, _)| flag.clone()).collect()
}

/// Whether the flag is one such as `-march=native`.
pub fn targets_this_cpu(flag: &BString) -> bool {
    flag.starts_with(b"-m") && flag.contains_str("=native")
}

/// Fails if one of a toolkit program's flags rules out caching.
pub fn check_toolkit(flags: &[BString]) -> Result<(), Bypass> {
    refuse(flags, TOOLKIT_SIDE_OUTPUTS, Reason::SideOutput)
}

fn refuse(flags: &[impl AsRef<[u8]>], patterns: &[&str], reason: Reason) -> Result<(), Bypass> {
    match flags.iter().find(|flag| matches(flag.as_ref(), patterns)) {
        Some(flag) => Err(reason.at(flag.as_ref())),
        None => Ok(()),
    }
}

fn matches(flag: &[u8], patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => flag.starts_with_str(prefix),
            None => flag == pattern.as_bytes(),
        })
}

/// Returns the flags themselves, followed by those that they pass on to the preprocessor.
fn with_preprocessor_flags(flags: &[BString]) -> Vec<&[u8]> {
    let mut all: Vec<&[u8]> = flags.iter().map(|flag| flag.as_slice()).collect();
    all.extend(passed_on(flags, "-Wp,", "-Xpreprocessor"));
    all
}

fn assembler_flags(flags: &[BString]) -> Vec<&[u8]> {
    passed_on(flags, "-Wa,", "-Xassembler")
}

/// Returns the flags that the driver hands to another program. They come as a list after
/// `list_prefix` (`-Wa,x,y`), or one at a time after `single_flag` (`-Xassembler x`).
fn passed_on<'a>(flags: &'a [BString], list_prefix: &str, single_flag: &str) -> Vec<&'a [u8]> {
    let mut passed = Vec::new();
    for flag in flags {
        if let Some(list) = flag.strip_prefix(list_prefix.as_bytes()) {
            passed.extend(list.split_str(","));
        }
    }
    for pair in flags.windows(2) {
        if pair[0] == single_flag {
            passed.push(pair[1].as_slice());
        }
    }
    passed
}

/// Independent facts about a host compiler's flags. Each one that holds rules out some reuse.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Traits {
    /// Under gcc, line numbers may reach the object.
    pub uses_positions: bool,
    pub has_debug_info: bool,
    /// `-D` and `-I` flags can reach the object or the messages, apart from the preprocessed text.
    pub records_macros: bool,
    /// The object or the messages can depend on the fatbin's size or text, in another way than
    /// through debug information.
    pub looks_at_fatbin: bool,
    /// clang is likely to warn of a string as long as a large fatbin's data.
    pub is_pedantic: bool,
    /// Paths in the object may be compressed, so that searching for them proves nothing.
    pub hides_paths: bool,
    /// The same flags can make the driver choose other programs, so every call has to ask it again.
    pub is_volatile: bool,
    pub targets_this_cpu: bool,
    /// The compile must write its object where it belongs, because it writes other files beside it.
    pub writes_side_files: bool,
}

impl Traits {
    pub fn of(flags: &[BString]) -> Self {
        let has_any = |patterns: &[&str]| flags.iter().any(|flag| matches(flag, patterns));
        let has_debug_info = asks_for_debug_info(flags);
        let may_use_positions = |flag: &BString| {
            flag.starts_with(b"-f") && !matches(flag, known_flags::WITHOUT_POSITIONS)
        };
        let uses_positions = has_debug_info || flags.iter().any(may_use_positions);
        Self {
            uses_positions,
            has_debug_info,
            records_macros: has_any(RECORDING_MACROS),
            looks_at_fatbin: has_any(INSTRUMENTING) || has_any(LOOKING_AT_FATBIN),
            is_pedantic: has_any(PEDANTIC) && !has_any(ALLOWING_LONG_STRINGS),
            hides_paths: has_any(HIDING_PATHS),
            is_volatile: has_any(CHOOSING_PROGRAMS),
            targets_this_cpu: flags.iter().any(targets_this_cpu),
            writes_side_files: false,
        }
    }
}

fn asks_for_debug_info(flags: &[BString]) -> bool {
    let asks_compiler = flags.iter().any(|flag| {
        matches(flag, &["-g*", "-debug-info-kind*"]) && !matches(flag, &["-g0", "-gno-*"])
    });
    let asks_assembler = assembler_flags(flags)
        .iter()
        .any(|flag| matches(flag, &["-g*", "--g*"]));
    asks_compiler || asks_assembler
}

/// Says for each word whether it belongs to one of the options in `names`. With the name `-D`, that
/// holds for `-DX` and for both words of `-D X`.
pub fn mask<'a>(flags: impl IntoIterator<Item = &'a [u8]>, names: &[&str]) -> Vec<bool> {
    /// What the previous word makes of the next one.
    enum Next {
        Flag,
        ValueOfNamedOption,
        /// What follows `-Xassembler` and its like is not the compiler's own flag.
        ForAnotherProgram,
    }

    let mut mask = Vec::new();
    let mut next = Next::Flag;
    for flag in flags {
        let is_named = match next {
            Next::ValueOfNamedOption => {
                mask.push(true);
                next = Next::Flag;
                continue;
            }
            Next::ForAnotherProgram => false,
            Next::Flag => names.iter().any(|name| flag.starts_with_str(name)),
        };
        mask.push(is_named);
        next = if is_named && names.iter().any(|name| flag == name.as_bytes()) {
            Next::ValueOfNamedOption
        } else if flag.starts_with(b"-X") {
            Next::ForAnotherProgram
        } else {
            Next::Flag
        };
    }
    mask
}

/// Returns the flags without the options in `names` and their values.
pub fn without(flags: &[BString], names: &[&str]) -> Vec<BString> {
    let is_named = mask(flags.iter().map(|flag| flag.as_slice()), names);
    flags
        .iter()
        .zip(is_named)
        .filter(|(_, is_named)| !is_named)
        .map(|(flag, _)| flag.clone())
        .collect()
}

/// Returns the file names given to `-include` and `-imacros`.
pub fn forced_includes(flags: &[BString]) -> Vec<BString> {
    values_of(flags, &["-include", "--include=", "--include", "-imacros"])
}

/// Returns the directories that the flags add to the search for headers.
pub fn include_directories(flags: &[BString]) -> Vec<BString> {
    values_of(flags, &["-I", "-isystem", "-iquote", "-idirafter"])
}

/// Returns each `NAME=VALUE` that the flags define.
pub fn macro_definitions(flags: &[BString]) -> Vec<BString> {
    values_of(flags, &["-D"])
}

/// Returns the names of the macros that the flags define or undefine.
pub fn macro_names(flags: &[BString]) -> Vec<BString> {
    let mut names = values_of(flags, &["-D", "-U"]);
    for name in &mut names {
        let length = name.find_byteset("=(").unwrap_or(name.len());
        name.truncate(length);
    }
    names
}

/// An option's value is joined to it, or else is the next word.
fn values_of(flags: &[BString], options: &[&str]) -> Vec<BString> {
    let flags = with_preprocessor_flags(flags);
    let mut values = Vec::new();
    for (index, flag) in flags.iter().enumerate() {
        let joined_value = options
            .iter()
            .find_map(|option| flag.strip_prefix(option.as_bytes()));
        let value = match joined_value {
            Some(b"") => flags.get(index + 1).copied(),
            other => other,
        };
        values.extend(value.map(BString::from));
    }
    values
}

/// Returns every part of a flag that could name a file that the tool reads: the whole flag, what
/// follows each `=`, and each item of a list with commas. A part may come more than once.
pub fn possible_file_names(flag: &[u8]) -> impl Iterator<Item = &[u8]> {
    const MAX_PATH_BYTES: usize = 4096;
    let items = flag.split_str(",");
    let whole_and_items = std::iter::once(flag).chain(items);
    whole_and_items
        .flat_map(|part| {
            let tail = &part[part.len().saturating_sub(MAX_PATH_BYTES + 1)..];
            let values = tail.find_iter("=").map(move |at| &tail[at + 1..]);
            std::iter::once(part).chain(values)
        })
        .map(|part| part.strip_prefix(b"@").unwrap_or(part))
        .filter(|part| !part.is_empty() && !part.starts_with(b"-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Vec<BString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn side_outputs_are_found_behind_other_flags() {
        for line in [
            "-O2 --coverage",
            "-Wp,-MD,x.d",
            "-Wa,-adhln=x.lst",
            "-Xassembler -a",
            "-fdump-tree-all",
        ] {
            assert_eq!(
                check_host(&flags(line)).unwrap_err().reason,
                Reason::SideOutput,
                "{line}"
            );
        }
        assert_eq!(
            check_host(&flags(
                "-O2 -fPIC -Wall -Wa,--noexecstack -fprofile-update=atomic"
            )),
            Ok(())
        );
    }

    #[test]
    fn only_known_flags_may_pass_the_driver() {
        for (line, unknown) in [
            ("-O2 --no-line-commands", "--no-line-commands"),
            ("-Xclang -stats-file=x", "-stats-file=x"),
            ("-Wp,-DX,-header-include-file,x", "-header-include-file"),
            ("-Xpreprocessor --no-line-commands", "--no-line-commands"),
            ("-Wa,--alm", "--alm"),
            ("-Xclang @more", "@more"),
            ("-mllvm -stats", "-stats"),
            ("-mllvm=-stats", "-mllvm=-stats"),
            ("-Xarch_host -P", "-Xarch_host"),
        ] {
            assert_eq!(check_known(&flags(line)).unwrap_err().detail, unknown);
        }
        let harmless = "--param a=1 -Wp,-D_FORTIFY_SOURCE=2 -Wa,--noexecstack -Wl,--as-needed \
            -Xlinker --gc-sections -Xclang -target-feature -Xclang +avx -mllvm -inline-threshold=9";
        assert_eq!(check_known(&flags(harmless)), Ok(()));
    }

    #[test]
    fn an_unknown_flag_may_use_positions() {
        assert!(!Traits::of(&flags("-O3 -fPIC -fno-rtti -Wall")).uses_positions);
        assert!(Traits::of(&flags("-O3 -fof-a-later-gcc")).uses_positions);
    }

    #[test]
    fn a_long_list_of_values_gives_few_names_for_each() {
        let flag = "a=b,".repeat(100_000);
        assert!(possible_file_names(flag.as_bytes()).count() < 300_000);
    }

    #[test]
    fn preprocessor_flags_go_with_their_values() {
        assert_eq!(
            without(
                &flags("-D A -DB -I -D -O2 -Xassembler -Ix"),
                PREPROCESSOR_FLAGS
            ),
            flags("-O2 -Xassembler -Ix")
        );
    }
}
