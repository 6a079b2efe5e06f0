//! This file describes the two ways to run gcc or clang, and the files that they write.

use super::depfile::{Dialect, StoredDepfile};
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::drivers::common::whole;
use crate::plan::{Cost, Form, Format, InKey, RawOutput, Stage, Tool, Wholeness};

/// The compiler with `-c`.
pub const HOST_COMPILE: Tool = Tool {
    name: "host compile",
    usual_cost: Cost::new(3000, 2048),
    ignores_write_errors: false,
    colours_messages: true,
    records_directory: false,
    wholeness,
    make_portable,
};

/// The compiler with `-E`.
pub const PREPROCESS: Tool = Tool {
    name: "preprocess",
    usual_cost: Cost::new(300, 256),
    ..HOST_COMPILE
};

pub const OBJECT: Format = Format {
    name: "Object",
    form: Form::Object,
    ..Format::OTHER
};

/// A file that a compile in place may write beside its output.
pub const SIDE_FILE: Format = Format {
    name: "a side file",
    is_optional: true,
    ..Format::OTHER
};

pub const PREPROCESSED: Format = Format {
    name: "Preprocessed",
    in_key: InKey::Digest("the preprocessed source"),
    has_line_markers: true,
    ..Format::OTHER
};

const GCC_DEPFILE: Format = Format {
    name: "gcc's depfile",
    form: Form::Depfile,
    ..Format::OTHER
};

const CLANG_DEPFILE: Format = Format {
    name: "clang's depfile",
    ..GCC_DEPFILE
};

pub fn depfile_format(is_clang: bool) -> Format {
    if is_clang { CLANG_DEPFILE } else { GCC_DEPFILE }
}

/// Whether the stage runs gcc or clang.
pub fn runs_in(stage: &Stage) -> bool {
    [PREPROCESS, HOST_COMPILE].contains(&stage.tool)
}

fn wholeness(format: Format, bytes: &[u8]) -> Wholeness {
    match format.form {
        _ if format == SIDE_FILE => Wholeness::Likely,
        Form::Depfile => Wholeness::likely_if(bytes.ends_with(b"\n")),
        Form::Plain | Form::Object => whole::of_binary(bytes),
    }
}

fn make_portable(output: &RawOutput) -> Result<Option<Vec<u8>>, Bypass> {
    let dialect = match output.format {
        GCC_DEPFILE => Dialect::Gcc,
        CLANG_DEPFILE => Dialect::Clang,
        // Only the command line can have put the workspace's path into the object of a user's source.
        OBJECT if output.is_from_source && output.content.contains(output.workspace) => {
            return Err(Reason::UntrackedInput.because("the object records its command line"));
        }
        _ => return Ok(None),
    };
    let portable = |text: &[u8]| output.bases.portable(text);
    let stored = StoredDepfile::new(output.content.bytes(), dialect, portable);
    Ok(Some(codec::encode(&stored)))
}
