//! This file recognises the tests that a build system makes of a compiler.

use bstr::ByteSlice;

use super::request::Request;
use crate::base::bypass::{self, Bypass, Reason};
use crate::base::os::concat;

/// How the sources of a build system's own tests of the compiler are named. They are tiny, and their
/// paths seldom repeat, so the cache would only slow them.
const CONFIGURE_CHECKS: &[&str] = &[
    "/conftest.",
    "/CMakeFiles/CMakeScratch/",
    "/CMakeFiles/CMakeTmp/",
    "/CMakeFiles/FindOpenMP/",
    "CompilerABI.c",
    "CompilerId.c",
    "/CompilerIdCUDA/",
    "/__cmake_determine_cuda",
    "/meson-private/",
    "/flag_check.c",
];

pub fn is_check(request: &Request, source: &[u8]) -> bool {
    let path = concat(&[&request.cwd, b"/", source]);
    CONFIGURE_CHECKS.iter().any(|sign| path.contains_str(sign))
}

/// Some tests have a flag that is never cached, such as `-v`. They must not count as compiles that the
/// build has lost.
pub fn relabel(request: &Request, bypass: Bypass) -> Bypass {
    let mut operands = request.args.iter().filter(|arg| !arg.starts_with(b"-"));
    match operands.find(|operand| is_check(request, operand)) {
        Some(operand) if bypass::is_of_compile(bypass.reason.name()) && !bypass.is_fault() => {
            Reason::ConfigureCheck.at(operand)
        }
        _ => bypass,
    }
}
