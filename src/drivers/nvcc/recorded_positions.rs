//! This file tells whether cudafe++ or cicc writes positions into its outputs: line numbers, columns
//! and the names of files.

use bstr::{BString, ByteSlice};

use super::tools;
use crate::plan::Stage;

/// The front end starts some names with this, and goes on with a physical line and a column.
pub const NAME_WITH_POSITION: &str = "__cuda_local_var_";

/// Whether the flags of a toolkit stage put positions, or the working directory, into its outputs.
pub fn flags_use_positions(stage: &Stage) -> bool {
    tools::is_front_end(stage) && position_flags(stage).next().is_some()
}

/// The flags of a front end that can put positions into its outputs.
pub fn position_flags(stage: &Stage) -> impl Iterator<Item = &BString> {
    // Fragments also catch flags that a later toolkit adds. A false match only costs a miss.
    const FRAGMENTS: &[&str] = &[
        "line", "debug", "lto", "optix", "-src", "sanitiz", "tile", "prof", "remark", "cover",
    ];
    let asks_for_positions =
        |flag: &[u8]| flag == b"-g" || FRAGMENTS.iter().any(|fragment| flag.contains_str(fragment));
    let flags = stage.texts().filter(|text| text.starts_with(b"-"));
    flags.filter(move |flag| asks_for_positions(flag))
}

/// Whether a toolkit stage wrote positions after all: a line table, or the names that older front
/// ends make from a variable's position.
pub fn output_has_positions(output: &[u8]) -> bool {
    ["\t.loc\t", "\t.loc ", NAME_WITH_POSITION]
        .iter()
        .any(|sign| output.contains_str(sign))
}
