//! This file lists the environment variables that affect a compile, and puts them into keys.
//! Compilers run each other, so the lists hold for all of them.
//! `docs/keys.md` lists them for users, and a test checks that it names them all.

use crate::base::bypass::{Bypass, Reason};
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::Env;

/// gcc and clang take the date and the time from this variable. No other tool reads it.
pub const FIXED_TIME: &str = "SOURCE_DATE_EPOCH";

/// These change what a tool makes of the same arguments and inputs, so they are in every key.
pub const OF_TOOLS: &[&str] = &[
    "LD_PRELOAD",
    "LD_AUDIT",
    "NV_NVVM_VERSION",
    "NVVM_IR_VER_CHK",
    "NVVMCCWIZ",
    "LLVM_OVERRIDE_PRODUCER",
    "EDG_BASE",
    "EDG_MODULES_PATH",
    "USR_INCLUDE",
    "CCC_OVERRIDE_OPTIONS",
];

/// These choose the stages, programs, headers and dates. A stage's key holds what was chosen, so only the
/// record's key needs them.
pub const OF_THE_PLAN: &[&str] = &[
    FIXED_TIME,
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "OCG_FLAGS",
    "PTXAS_FLAGS",
    "NVLINK_FLAGS",
    "NVASM_FLAGS",
    "NVDISASM_FLAGS",
    "LLVMC_FLAGS",
    "LLVMDIS_FLAGS",
    "CICC_PATH",
    "NVVMIR_LIBRARY_DIR",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "compiler-bindir",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "COMPILER_PATH",
    "CLANG_NO_DEFAULT_CONFIG",
    "GCC_EXEC_PREFIX",
    "GCC_ROOT",
    "BINUTILS_ROOT",
    "G++_ROOT",
];

/// These say where nvlink looks for libraries, so only the record of a device link needs them.
pub const OF_DEVICE_LINKS: &[&str] = &["LIBRARY_PATH", "LIBRARIES"];

/// These change only the wording and look of messages, so only entries with messages depend on
/// them.
pub const OF_MESSAGES: &[&str] = &[
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LC_MESSAGES",
    "GCC_COLORS",
    "GCC_URLS",
    "TERM_URLS",
    "NOCOLOR",
    "NO_COLOR",
    "EDG_COLORS",
    "GCC_EXTRA_DIAGNOSTIC_OUTPUT",
];

/// These change the look of messages only when the messages go to a terminal.
pub const OF_TERMINALS: &[&str] = &["TERM", "COLORTERM", "COLUMNS"];

/// These make a tool write files that the cache does not capture, so they cause a bypass.
pub const SIDE_OUTPUTS: &[&str] = &[
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
    "GCC_COMPARE_DEBUG",
    "CC_PRINT_OPTIONS",
    "CC_PRINT_HEADERS",
    "CC_PRINT_PROC_STAT",
    "CC_LOG_DIAGNOSTICS",
    "DUMP_KNOBS_TO_FILE",
];

/// Fails if a variable is set that rules out caching.
pub fn check(env: &Env) -> Result<(), Bypass> {
    match SIDE_OUTPUTS.iter().find(|name| env.get(name).is_some()) {
        Some(name) => Err(Reason::SideOutput.because(name)),
        None => Ok(()),
    }
}

/// Returns the fields that every key of a call starts with. `extra` holds the names of further
/// variables that the user wants in keys.
pub fn of_tools(env: &Env, extra: &[String]) -> Fields {
    let mut fields = Fields::default();
    for name in OF_TOOLS {
        if let Some(value) = env.get(name) {
            fields.text(Label::Variable, name, value);
        }
    }
    // A user's variable may hold a secret, and `explain` shows fields, so only a digest is kept.
    for name in extra {
        if let Some(value) = env.get(name) {
            fields.content(Label::Variable, name, Digest::of(value));
        }
    }
    fields
}

/// Returns a digest of everything that decides how messages look to this caller. `terminal` is the
/// width of the caller's terminal, if it has one.
pub fn presentation(env: &Env, terminal: Option<u16>) -> Digest {
    let mut names = OF_MESSAGES.to_vec();
    if terminal.is_some() {
        names.extend(OF_TERMINALS);
    }
    let values: Vec<_> = names.iter().map(|name| env.get(name)).collect();
    Digest::of(&crate::base::codec::encode(&(terminal, values)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_variable() {
        let manual = include_str!("../../docs/keys.md");
        for name in [
            OF_TOOLS,
            OF_THE_PLAN,
            OF_DEVICE_LINKS,
            OF_MESSAGES,
            OF_TERMINALS,
            SIDE_OUTPUTS,
        ]
        .concat()
        {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
