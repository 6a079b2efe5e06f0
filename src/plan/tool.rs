//! This file defines how a driver describes its tools, and the formats of their files.

use serde::{Deserialize, Serialize};

use super::artifact::Artifact;
use crate::base::bypass::Bypass;
use crate::inputs::bases::Bases;

/// What a tool takes for its directory when it must not learn the real one.
pub const NO_DIRECTORY: &str = "/proc/self/cwd";

/// One kind of program that a stage can run. Two are equal if their names are.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// The name in reports and keys.
    pub name: &'static str,
    /// A cautious guess, for a source on which the tool has not run yet.
    pub usual_cost: Cost,
    /// The tool reports success although a write has failed, so it must not write to a disk.
    pub ignores_write_errors: bool,
    /// Its messages look different on a terminal.
    pub colours_messages: bool,
    /// It may ask the kernel for its working directory, and write that into its output.
    pub records_directory: bool,
    pub wholeness: fn(Format, &[u8]) -> Wholeness,
    /// Returns the portable form of a file that the tool wrote, if that is another. The runner
    /// translates line markers itself.
    pub make_portable: fn(&RawOutput) -> Result<Option<Vec<u8>>, Bypass>,
}

impl PartialEq for Tool {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// CPU time, which does not grow when the machine is busy.
    pub millis: u64,
    /// The peak, in bytes. It is zero for a run on the executor.
    pub memory: u64,
}

impl Cost {
    pub const fn new(millis: u64, megabytes: u64) -> Self {
        Self {
            millis,
            memory: megabytes << 20,
        }
    }
}

/// Whether a full disk has cut a file short.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Wholeness {
    Cut,
    /// The file ends as its format requires, which a cut in the right place would too.
    Likely,
    /// The file has the length that it states.
    Proven,
}

impl Wholeness {
    pub fn likely_if(ends_properly: bool) -> Self {
        if ends_properly {
            Self::Likely
        } else {
            Self::Cut
        }
    }

    pub fn proven_if(has_stated_length: bool) -> Self {
        if has_stated_length {
            Self::Proven
        } else {
            Self::Cut
        }
    }
}

/// A file as its tool has left it.
pub struct RawOutput<'a> {
    pub content: &'a Artifact,
    pub format: Format,
    /// The directory that held the tool's files.
    pub workspace: &'a [u8],
    /// The tool was given the user's own source.
    pub is_from_source: bool,
    pub has_relative_paths: bool,
    pub bases: &'a Bases,
}

/// What a file holds.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Format {
    /// The name of the part that holds such a file in an entry.
    pub name: &'static str,
    pub form: Form,
    pub in_key: InKey,
    pub has_line_markers: bool,
    /// Someone needs the file, so it is collected and stored.
    pub is_kept: bool,
    /// A tool may leave the file out. Unless it writes in place, that is the same as leaving it empty.
    pub is_optional: bool,
    /// The file must not exist before its tool runs.
    pub must_be_new: bool,
    /// As a rule, the stage that reads the file does most of its work without it.
    pub is_needed_late: bool,
}

impl Format {
    /// Bytes of which nothing is known.
    pub const OTHER: Self = Self {
        name: "Other",
        form: Form::Plain,
        in_key: InKey::UnderFileName,
        has_line_markers: false,
        is_kept: true,
        is_optional: false,
        must_be_new: false,
        is_needed_late: false,
    };
}

/// How an output is stored and put in place. Records store this type, so the order of its variants
/// must not change.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub enum Form {
    Plain,
    /// The tool makes a new file, where others write into the old one.
    Object,
    /// The file is stored in a form that its driver renders for each caller.
    Depfile,
}

/// How an input stands in a key. `explain` shows the name.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum InKey {
    /// By its digest.
    UnderFileName,
    /// By its digest, under this name.
    Digest(&'static str),
    /// By its whole text, under this name.
    Text(&'static str),
}
