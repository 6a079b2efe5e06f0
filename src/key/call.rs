//! This file puts a call's command line into the key of its record.
//!
//! The key has to be made without starting a process. So the contents of sources, headers and tools
//! are not in it: the condition of each entry under the key covers those.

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
    // nvcc may split an option file differently than nvcache does, so its exact text counts too.
    for (path, text) in &invocation.option_files {
        let content = Digest::of(&bases.portable(text));
        fields.content(Label::File, bases.portable(path), content);
    }
    for name in env::OF_THE_PLAN {
        if let Some(value) = env.get(name) {
            fields.text(Label::Variable, name, bases.portable(value));
        }
    }
}
