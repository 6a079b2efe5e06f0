//! The key of a whole call. It is made without starting a process; files and tools are in the entry's condition.

use super::bases::Bases;
use super::env;
use crate::digest::Digest;
use crate::fields::{Fields, Label};
use crate::nvcc::invocation::Invocation;
use crate::os::Env;

pub fn add_fields(
    fields: &mut Fields,
    nvcc: &[u8],
    invocation: &Invocation,
    env: &Env,
    bases: &Bases,
) {
    fields.text(Label::Path, "nvcc's location", bases.portable(nvcc));
    if let Some(source) = invocation.source() {
        fields.text(Label::Path, "the source's path", bases.portable(source));
    }
    for word in &invocation.words {
        fields.flag(bases.portable(word));
    }
    // The words alone would not do: nvcc's quoting is its own.
    for (path, text) in &invocation.option_files {
        fields.content(
            Label::File,
            bases.portable(path),
            Digest::of(&bases.portable(text)),
        );
    }
    for (name, value) in env::OF_THE_PLAN
        .iter()
        .filter_map(|name| Some((name, env.get(name)?)))
    {
        fields.text(Label::Variable, name, bases.portable(value));
    }
}
