//! What flags that users pass through to the tools mean for caching.

use bstr::{BString, ByteSlice};

use crate::bypass::{Bypass, Reason};

/// Flags of the host compiler that write more than the object, or change what `-E` prints. A `*` ends a prefix.
const HOST_SIDE_OUTPUTS: &[&str] = &[
    "-M*",
    "-P",
    "-C",
    "-CC",
    "-H",
    "-v",
    "-###",
    "-S",
    "-dD",
    "-dI",
    "-dM",
    "-dN",
    "-dU",
    "-da",
    "-fdirectives-only",
    "-fsyntax-only",
    "--coverage",
    "-coverage",
    "-ftest-coverage",
    "-fprofile-arcs",
    "-fprofile-generate*",
    "-fprofile-instr-generate*",
    "-fcs-profile-generate*",
    "-fcoverage-mapping",
    "-gsplit-dwarf*",
    "-save-temps*",
    "--save-temps*",
    "-save-stats*",
    "-fstack-usage",
    "-fcallgraph-info*",
    "-fdump-*",
    "-fopt-info*",
    "-aux-info*",
    "-ftime-report*",
    "-ftime-trace*",
    "-fmem-report*",
    "-fproc-stat-report*",
    "-time*",
    "-Q",
    "-fsave-optimization-record*",
    "-foptimization-record-*",
    "--serialize-diagnostics",
    "-serialize-diagnostic*",
    "-fdiagnostics-format=*",
    "-fdiagnostics-add-output*",
    "-fdiagnostics-set-output*",
    "-fcompare-debug*",
    "--analyze",
    "-dependency-file",
    "-fdeps-*",
    "--help*",
    "--version",
    "--verbose",
    "-print-*",
    "--write-*",
    "-fuse-line-directives",
    "-frewrite-*",
    "-fdebug-cpp",
];

/// Flags that make the host compiler read what no argument names, or put the command line into the object.
const HOST_UNTRACKED: &[&str] = &[
    "-fprofile-use*",
    "-fprofile-instr-use*",
    "-fauto-profile*",
    "-fbranch-probabilities",
    "-fplugin*",
    "-fpass-plugin*",
    "-load",
    "-fmodules",
    "-fmodules-ts",
    "-fmodule-*",
    "-fcxx-modules",
    "-include-pch",
    "-fpch-*",
    "-ivfsoverlay",
    "-wrapper",
    "-I-",
    "-remap",
    "-trigraphs",
    "-traditional*",
    "-finput-charset*",
    "-F*",
    "-iframework*",
    "-frecord-command-line",
    "-grecord-command-line",
    "-record-command-line",
    "-dwarf-debug-flags",
    "-gembed-source",
];

/// The same for the toolkit's own programs.
const TOOLKIT_SIDE_OUTPUTS: &[&str] = &[
    "-o",
    "--output-file*",
    "--list",
    "--xref",
    "--error_output",
    "--timing",
    "--create_pch",
    "--pch*",
    "--use_pch",
    "-keep",
    "--keep",
    "--keep-dir*",
    "-time*",
    "--time*",
    "-fdevice-time-trace*",
    "--fdevice-time-trace*",
    "--dump*",
    "-dump*",
    "--create*",
    "--embedded-fatbin*",
    "-h",
    "--help",
    "-V",
    "--version",
];

fn matches(flag: &[u8], patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => flag.starts_with_str(prefix),
            None => flag == pattern.as_bytes(),
        })
}

fn refuse<'a>(
    mut flags: impl Iterator<Item = &'a [u8]>,
    patterns: &[&str],
    reason: Reason,
) -> Result<(), Bypass> {
    flags
        .find(|flag| matches(flag, patterns))
        .map_or(Ok(()), |flag| Err(reason.at(flag)))
}

/// What follows `-Wa,` or `-Wp,`, or the flag that means the same.
fn passed_on<'a>(
    flags: &'a [BString],
    joined: &'static str,
    separate: &'static str,
) -> impl Iterator<Item = &'a [u8]> {
    let lists = flags
        .iter()
        .filter_map(move |flag| flag.strip_prefix(joined.as_bytes()))
        .flat_map(|list| list.split_str(","));
    lists.chain(
        flags
            .windows(2)
            .filter(move |pair| pair[0] == separate)
            .map(|pair| &pair[1][..]),
    )
}

pub fn check_host(flags: &[BString]) -> Result<(), Bypass> {
    let all = || {
        flags
            .iter()
            .map(|flag| &flag[..])
            .chain(passed_on(flags, "-Wp,", "-Xpreprocessor"))
    };
    refuse(all(), HOST_SIDE_OUTPUTS, Reason::SideOutput)?;
    refuse(all(), HOST_UNTRACKED, Reason::UntrackedInput)?;
    refuse(
        passed_on(flags, "-Wa,", "-Xassembler"),
        &["-a*", "--MD*", "--statistics", "-v", "@*"],
        Reason::SideOutput,
    )
}

pub fn check_toolkit(flags: &[BString]) -> Result<(), Bypass> {
    refuse(
        flags.iter().map(|flag| &flag[..]),
        TOOLKIT_SIDE_OUTPUTS,
        Reason::SideOutput,
    )
}

/// What the host compiler's flags allow.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Traits {
    /// Line numbers or paths can reach the object.
    pub uses_positions: bool,
    pub has_debug_info: bool,
    /// `-D` and `-I` matter beyond the text that they lead to.
    pub records_macros: bool,
    /// The object or the messages can depend on the fatbin's size or text.
    pub looks_at_fatbin: bool,
    /// Paths in the object may be compressed, so that searching for them proves nothing.
    pub hides_paths: bool,
    /// The driver's choice of programs or of a CPU has to be asked for on every call.
    pub is_volatile: bool,
}

impl Traits {
    pub fn of(flags: &[BString]) -> Self {
        let any = |patterns: &[&str]| flags.iter().any(|flag| matches(flag, patterns));
        let is_debug_flag = |flag: &BString| {
            matches(flag, &["-g*", "-debug-info-kind*"]) && !matches(flag, &["-g0", "-gno-*"])
        };
        let has_debug_info = flags.iter().any(is_debug_flag)
            || passed_on(flags, "-Wa,", "-Xassembler").any(|flag| matches(flag, &["-g*", "--g*"]));
        let uses_positions = has_debug_info
            || any(&[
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
            ]);
        Self {
            uses_positions,
            has_debug_info,
            records_macros: any(&[
                "-g3",
                "-ggdb3",
                "-fdebug-macro",
                "-debug-info-macro",
                "-frecord-gcc-switches",
                "-Wunused-macros",
                "-Wmissing-include-dirs",
            ]),
            looks_at_fatbin: uses_positions
                || any(&[
                    "-Woverlength*",
                    "-Wlarger-than*",
                    "-Werror=overlength*",
                    "-Werror=larger-than*",
                    "-frecord-gcc-switches",
                    "-fverbose-asm",
                ]),
            hides_paths: any(&["-flto*", "-gz*", "-fembed-bitcode*"]),
            is_volatile: any(&["-B*", "--prefix*", "--gcc-*", "-specs*", "--specs*"])
                || flags
                    .iter()
                    .any(|flag| flag.starts_with(b"-m") && flag.contains_str("=native")),
        }
    }
}

/// For each flag, whether it is, or is the value of, one of `names`, which may also have its value joined on.
pub fn mask<'a>(flags: impl IntoIterator<Item = &'a [u8]>, names: &[&str]) -> Vec<bool> {
    let (mut mask, mut previous): (Vec<bool>, &[u8]) = (Vec::new(), b"");
    for flag in flags {
        let is_value =
            mask.last() == Some(&true) && names.iter().any(|name| previous == name.as_bytes());
        // What follows `-Xassembler` and its like is meant for another program.
        let is_named =
            !previous.starts_with(b"-X") && names.iter().any(|name| flag.starts_with_str(name));
        mask.push(is_value || is_named);
        previous = if is_value { b"" } else { flag };
    }
    mask
}

pub fn without(flags: &[BString], names: &[&str]) -> Vec<BString> {
    let mask = mask(flags.iter().map(|flag| &flag[..]), names);
    flags
        .iter()
        .zip(mask)
        .filter(|(_, masked)| !masked)
        .map(|(flag, _)| flag.clone())
        .collect()
}

/// Flags that act only through the preprocessed text.
pub const PREPROCESSOR_FLAGS: &[&str] = &["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter"];

/// The names given to `-include` and `-imacros`.
pub fn forced_includes(flags: &[BString]) -> Vec<BString> {
    let all: Vec<&[u8]> = flags
        .iter()
        .map(|flag| &flag[..])
        .chain(passed_on(flags, "-Wp,", "-Xpreprocessor"))
        .collect();
    let name = |(index, flag): (usize, &&[u8])| {
        let joined = ["-include", "--include=", "--include", "-imacros"]
            .iter()
            .find_map(|name| flag.strip_prefix(name.as_bytes()))?;
        if joined.is_empty() {
            all.get(index + 1).map(|&next| next.into())
        } else {
            Some(joined.into())
        }
    };
    all.iter().enumerate().filter_map(name).collect()
}

/// Every part of a flag that could be the name of a file that the tool reads.
pub fn possible_file_names(flag: &[u8]) -> impl Iterator<Item = &[u8]> {
    let value = flag.split_once_str("=").map(|(_, value)| value);
    let parts = [flag]
        .into_iter()
        .chain(value)
        .flat_map(|text| [text].into_iter().chain(text.split_str(",")));
    parts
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
