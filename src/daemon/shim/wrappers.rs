//! This file deals with a script that the build calls in nvcc's place, such as conda-forge's `nvcc`
//! or Kokkos's `nvcc_wrapper`.
//!
//! A script can do anything, so it runs each time. But it is led to a mirror of the toolkit, and its
//! own calls of nvcc are cached. The statistics count only those calls.
//!
//! A script of any name that only hands over to gcc or clang is replaced with its command.

use std::fs;
use std::path::Path;

use bstr::{BString, ByteSlice};

use crate::base::os::{as_path, file_name, is_script};
use crate::base::{locate, words};

/// A larger script is not examined. Kokkos's `nvcc_wrapper` has 25 kB.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub enum NvccScript {
    /// The script only runs this nvcc with these flags, so the call can do that itself.
    HandsOver(Vec<BString>),
    /// This is the script's text without its comments.
    Other(BString),
}

/// Returns `None` if the program is no script, or only runs nvcc with no flags of its own. The engine
/// follows such a script by itself.
pub fn examine(program: &Path) -> Option<NvccScript> {
    let text = read(program)?;
    if let Some(words) = words::handed_over(&text)
        && words[0].starts_with(b"/")
        && locate::is_nvcc(file_name(&words[0]))
        && !is_script(as_path(&words[0]))
    {
        return (words.len() > 1).then_some(NvccScript::HandsOver(words));
    }
    let is_code = |line: &&[u8]| !line.trim_ascii_start().starts_with(b"#");
    let code = bstr::join("\n", text.lines().filter(is_code));
    Some(NvccScript::Other(code.into()))
}

/// The command of a script that only runs gcc or clang, by its whole path.
pub fn host_command_of(program: &Path) -> Option<Vec<BString>> {
    let words = words::handed_over(&read(program)?)?;
    (words[0].starts_with(b"/") && locate::is_host_compiler(&words[0])).then_some(words)
}

fn read(program: &Path) -> Option<Vec<u8>> {
    if !is_script(program) || program.metadata().ok()?.len() > MAX_SCRIPT_BYTES {
        return None;
    }
    fs::read(program).ok()
}
