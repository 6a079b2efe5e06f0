//! This file defines what is known of a stage's program once it has been identified.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;

use crate::base::digest::Digest;
use crate::base::fields::Fields;
use crate::inputs::observer::Observations;
use crate::inputs::search_path::SearchPath;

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
    /// A flag that names a file, perhaps relative to the caller's directory.
    pub flag_with_file: Option<BString>,
    /// Paths in the flags. If the program writes to one of them, it has an output that the plan lacks.
    pub must_not_write: Vec<BString>,
    /// Another program stands around the tool, and may start a server that outlives the call.
    pub is_wrapped: bool,
    /// The same files and flags may give another identity next time, so every call has to ask again.
    pub is_volatile: bool,
    /// This is there if the program preprocesses.
    pub headers: Option<HeaderSearch>,
    /// What else the driver has found out, in a type of its own.
    pub details: Option<Arc<dyn Any + Send + Sync>>,
}

/// How a program finds headers.
#[derive(Clone, Default)]
pub struct HeaderSearch {
    pub path: SearchPath,
    /// The names given to `-include` and `-imacros`.
    pub forced: Vec<BString>,
    /// A digest of the search path, and of all flags that the program ends up with.
    pub signature: Digest,
}
