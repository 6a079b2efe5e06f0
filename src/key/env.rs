//! The variables that enter keys. `docs/keys.md` lists them too.

use crate::bypass::{Bypass, Reason};
use crate::digest::Digest;
use crate::fields::{Fields, Label};
use crate::os::Env;

/// These change what a tool makes of the same arguments and inputs, so they are in every key.
pub const OF_TOOLS: &[&str] = &[
    "SOURCE_DATE_EPOCH",
    "LD_PRELOAD",
    "NV_NVVM_VERSION",
    "NVVM_IR_VER_CHK",
    "NVVMCCWIZ",
    "LLVM_OVERRIDE_PRODUCER",
    "EDG_BASE",
    "EDG_MODULES_PATH",
    "USR_INCLUDE",
    "CCC_OVERRIDE_OPTIONS",
];

/// These choose the stages, programs and headers. Stage keys hold what was chosen, so only the call's key needs them.
pub const OF_THE_PLAN: &[&str] = &[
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
    "GCC_EXEC_PREFIX",
    "GCC_ROOT",
    "BINUTILS_ROOT",
    "G++_ROOT",
];

/// These change only the wording and look of messages, so only entries with messages depend on them.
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

/// The same, when messages go to a terminal.
pub const OF_TERMINALS: &[&str] = &["TERM", "COLORTERM", "COLUMNS"];

/// These make a tool write files of its own.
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

pub fn check(env: &Env) -> Result<(), Bypass> {
    SIDE_OUTPUTS
        .iter()
        .find(|name| env.get(name).is_some())
        .map_or(Ok(()), |name| Err(Reason::SideOutput.because(name)))
}

/// What every key of a call starts with.
pub fn of_tools(env: &Env, extra: &[String]) -> Fields {
    let mut fields = Fields::default();
    for (name, value) in OF_TOOLS
        .iter()
        .filter_map(|name| Some((name, env.get(name)?)))
    {
        fields.text(Label::Variable, name, value);
    }
    // Users may list secrets, and fields are shown by `explain`.
    for (name, value) in extra.iter().filter_map(|name| Some((name, env.get(name)?))) {
        fields.content(Label::Variable, name, Digest::of(value));
    }
    fields
}

/// How messages would look to this caller. `terminal` is the width of its terminal, if it has one.
pub fn presentation(env: &Env, terminal: Option<u16>) -> Digest {
    let names = OF_MESSAGES
        .iter()
        .chain(OF_TERMINALS.iter().filter(|_| terminal.is_some()));
    Digest::of(&crate::codec::encode(&(
        terminal,
        names.map(|name| env.get(name)).collect::<Vec<_>>(),
    )))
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
