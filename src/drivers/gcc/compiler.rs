//! This file defines what is known of gcc or clang beyond what every identity holds.

use bstr::BString;

use super::flags::Traits;
use crate::base::bypass::{Bypass, Reason};
use crate::inputs::bases::prefix_maps::PrefixMap;
use crate::plan::{Context, Identity};

#[derive(Clone, Default)]
pub struct HostCompiler {
    /// The compiler is gcc if this is false.
    pub is_clang: bool,
    pub wrapper: Wrapper,
    pub traits: Traits,
    /// The prefix maps that reach the compiler, from wherever they come.
    pub prefix_maps: Vec<PrefixMap>,
    /// The precompiled headers that clang may read. gcc names its own in the preprocessed text.
    pub precompiled: Vec<BString>,
}

/// What stands between the caller and the compiler.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Wrapper {
    #[default]
    None,
    /// Another cache, or a script that only adds fixed flags. Its self-report shows all that it does.
    Transparent,
    /// Anything else. Only running it shows what it does with a command, so it always runs.
    Opaque,
}

/// `None` if the program is neither gcc nor clang.
pub fn compiler_of(tool: &Identity) -> Option<&HostCompiler> {
    tool.details.as_ref()?.downcast_ref()
}

/// The compiler of a stage that is known to run one.
pub fn require(context: Context<'_>) -> Result<&HostCompiler, Bypass> {
    let unknown = || Reason::Fault.because("the host compiler was not identified");
    compiler_of(context.tool()).ok_or_else(unknown)
}
