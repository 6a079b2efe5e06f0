//! This file works out what a list of gcc's or clang's flags means for caching: whether the call can be
//! cached at all, and what its keys may leave out.

use bstr::{BString, ByteSlice};

use super::flag_table::{self as table, Properties, has};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::concat;
use crate::drivers::common::arguments;

/// Fails if a flag rules out caching.
pub fn check_cacheable(flags: &[BString]) -> Result<(), Bypass> {
    let all = with_preprocessor_flags(flags);
    let writes_more = table::SIDE_FILE | table::SIDE_OUTPUT;
    refuse(&all, writes_more, Reason::SideOutput)?;
    refuse(&all, table::UNTRACKED_INPUT, Reason::UntrackedInput)?;
    match assembler_flag_with(flags, table::SIDE_OUTPUT) {
        Some(flag) => Err(Reason::SideOutput.at(flag)),
        None => Ok(()),
    }
}

/// Fails on the further flags that rule out caching if the build calls gcc or clang itself.
pub fn check_direct_call(flags: &[BString]) -> Result<(), Bypass> {
    refuse(flags, table::CHANGES_GOAL, Reason::UnsupportedOption)?;
    check_known(flags)
}

/// Fails on a long option, or a flag for one of the compiler's programs, that is not known to be
/// harmless. gcc has a long name for most options, and takes any unambiguous start of one for the
/// whole.
pub fn check_known(flags: &[BString]) -> Result<(), Bypass> {
    let mut words = flags.iter();
    while let Some(flag) = words.next() {
        let mut next = || vec![words.next().map_or(&b""[..], |word| word)];
        // The table spells a flag for another program with this prefix.
        let (prefix, passed): (&[u8], Vec<&[u8]>) = match &flag[..] {
            [b'-', b'W', b'p' | b'a', b',', list @ ..] => {
                (&flag[..4], list.split_str(",").collect())
            }
            b"-Xclang" | b"-Xpreprocessor" => (b"-Wp,", next()),
            b"-Xassembler" => (b"-Wa,", next()),
            b"-mllvm" => (b"-mllvm,", next()),
            b"-Xcuda-ptxas" | b"-Xcuda-fatbinary" => (b"-Xcuda,", next()),
            // The next word is one of the compiler's own flags, for some of its passes.
            b"-Xarch_host" | b"-Xarch_device" => continue,
            b"-Xlinker" => {
                next();
                continue;
            }
            [b'-', b'-' | b'X', ..] => (b"", vec![flag]),
            _ if flag.starts_with(b"-mllvm") => (b"", vec![flag]),
            _ => continue,
        };
        // A word without a dash is the value of the flag before it.
        let is_unknown = |word: &&[u8]| {
            word.starts_with(b"@")
                || (word.starts_with(b"-") && !has(&concat(&[prefix, word]), table::KNOWN))
        };
        if let Some(unknown) = passed.into_iter().find(is_unknown) {
            return Err(Reason::UnsupportedOption.at(unknown));
        }
    }
    Ok(())
}

pub fn asks_for_side_file(flag: &BString) -> bool {
    has(flag, table::SIDE_FILE | table::ASKS_FOR_DEPFILE)
}

/// Says for each word whether it belongs to one of the options for a depfile.
pub fn depfile_mask<'a>(flags: impl Iterator<Item = &'a [u8]> + Clone) -> Vec<bool> {
    let with_values = arguments::mask(flags.clone(), &["-MF", "-MT", "-MQ"]);
    let is_switch = |flag: &[u8]| has(flag, table::ASKS_FOR_DEPFILE) || flag == b"-MP";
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

fn refuse(
    flags: &[impl AsRef<[u8]>],
    properties: Properties,
    reason: Reason,
) -> Result<(), Bypass> {
    match flags.iter().find(|flag| has(flag.as_ref(), properties)) {
        Some(flag) => Err(reason.at(flag.as_ref())),
        None => Ok(()),
    }
}

/// Returns the flags themselves, followed by those that they pass on to the preprocessor.
fn with_preprocessor_flags(flags: &[BString]) -> Vec<&[u8]> {
    let mut all: Vec<&[u8]> = flags.iter().map(|flag| flag.as_slice()).collect();
    all.extend(passed_on(flags, "-Wp,", "-Xpreprocessor"));
    all
}

fn assembler_flag_with(flags: &[BString], properties: Properties) -> Option<&[u8]> {
    let mut passed = passed_on(flags, "-Wa,", "-Xassembler").into_iter();
    passed.find(|flag| has(&concat(&[b"-Wa,", flag]), properties))
}

/// Returns the flags that the compiler hands to another program. They come as a list after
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

/// Independent facts about a compiler's flags. Each one that holds rules out some reuse.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Traits {
    /// Under gcc, line numbers may reach the object.
    pub uses_positions: bool,
    pub has_debug_info: bool,
    /// Under gcc, a `-f` flag has an effect that is not known to be plain.
    pub has_unusual_flag: bool,
    /// `-D` and `-I` flags can reach the object or the messages, apart from the preprocessed text.
    pub records_macros: bool,
    pub reads_comments: bool,
    /// The object or the messages can depend on the size or the text of data in inline assembly, in
    /// another way than through debug information.
    pub looks_at_data: bool,
    /// clang is likely to warn of a very long string.
    pub is_pedantic: bool,
    /// Paths in the object may be compressed, so that searching for them proves nothing.
    pub hides_paths: bool,
    /// The same flags can make the compiler choose other programs next time.
    pub chooses_programs: bool,
    pub targets_this_cpu: bool,
    /// The compile must write its object where it belongs, because it writes other files beside it.
    pub writes_side_files: bool,
}

impl Traits {
    pub fn of(flags: &[BString]) -> Self {
        let has_any = |properties| flags.iter().any(|flag| has(flag, properties));
        let asks_for_debug_info =
            |flag: &BString| has(flag, table::DEBUG_INFO) && !has(flag, table::NO_DEBUG_INFO);
        let has_debug_info = flags.iter().any(asks_for_debug_info)
            || assembler_flag_with(flags, table::DEBUG_INFO).is_some();
        let may_use_positions =
            |flag: &BString| flag.starts_with(b"-f") && !has(flag, table::NO_POSITIONS);
        let has_unusual_flag = flags.iter().any(may_use_positions);
        Self {
            uses_positions: has_debug_info || has_unusual_flag,
            has_unusual_flag,
            has_debug_info,
            records_macros: has_any(table::RECORDS_MACROS),
            reads_comments: has_any(table::READS_COMMENTS),
            looks_at_data: has_any(table::LOOKS_AT_DATA),
            is_pedantic: has_any(table::PEDANTIC) && !has_any(table::ALLOWS_LONG_STRINGS),
            hides_paths: has_any(table::HIDES_PATHS),
            chooses_programs: has_any(table::CHOOSES_PROGRAMS),
            targets_this_cpu: flags.iter().any(targets_this_cpu),
            writes_side_files: false,
        }
    }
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
    let mut flags = with_preprocessor_flags(flags);
    flags.retain(|flag| *flag != b"-Xclang" && *flag != b"-include-pch");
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
                check_cacheable(&flags(line)).unwrap_err().reason,
                Reason::SideOutput,
                "{line}"
            );
        }
        assert_eq!(
            check_cacheable(&flags(
                "-O2 -fPIC -Wall -Wa,--noexecstack -fprofile-update=atomic"
            )),
            Ok(())
        );
    }

    #[test]
    fn only_known_flags_may_be_handed_on() {
        for (line, unknown) in [
            ("-O2 --no-line-commands", "--no-line-commands"),
            ("-Xclang -stats-file=x", "-stats-file=x"),
            ("-Wp,-DX,-header-include-file,x", "-header-include-file"),
            ("-Xpreprocessor --no-line-commands", "--no-line-commands"),
            ("-Wa,--alm", "--alm"),
            ("-Xclang @more", "@more"),
            ("-mllvm -stats", "-stats"),
            ("-mllvm=-stats", "-mllvm=-stats"),
            ("-Xarch_host --what", "--what"),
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
}
