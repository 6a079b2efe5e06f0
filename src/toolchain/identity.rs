//! What is known of a stage's program once it has been identified.

use std::path::PathBuf;

use bstr::BString;

use crate::base::digest::Digest;
use crate::base::fields::Fields;
use crate::host::flags::Traits;
use crate::host::probe::SearchPath;
use crate::inputs::bases::prefix_maps::PrefixMap;
use crate::inputs::observer::Observations;

#[derive(Clone, Default)]
pub struct Identity {
    pub program: PathBuf,
    /// The name to start it under, if the plan's leads to a link to nvcache. A compiler looks for
    /// its own parts beside the file that its name leads to.
    pub called_by: Option<BString>,
    /// What the program adds to the stage's key.
    pub fields: Fields,
    /// What the call's record must check, to know that the same program would run again.
    pub observed: Observations,
    /// Data that the program finds by itself, such as libdevice.
    pub data_files: Vec<PathBuf>,
    /// Some flag names a file, perhaps relative to the caller's directory.
    pub names_files: bool,
    pub host: Option<HostCompiler>,
}

#[derive(Clone, Default)]
pub struct HostCompiler {
    /// Otherwise it is gcc.
    pub is_clang: bool,
    pub wrapper: Wrapper,
    pub traits: Traits,
    pub search: SearchPath,
    /// The names given to `-include` and `-imacros`.
    pub forced_includes: Vec<BString>,
    /// The prefix maps that reach the compiler, from wherever they come.
    pub prefix_maps: Vec<PrefixMap>,
    /// A digest of the search path, and of all that the driver passes on to its programs.
    pub signature: Digest,
}

/// What stands between nvcc and the host compiler's driver.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Wrapper {
    #[default]
    None,
    /// Another cache, or a script that only adds fixed flags. The probe shows all that it does.
    Transparent,
    /// Anything else. Only running it shows what it does with a command, so it always runs.
    Opaque,
}
