//! This file puts a call's command line into the key of its record.
//!
//! The key has to be made without starting a process. So the contents of sources, headers and tools
//! are not in it: the condition of each entry under the key covers those.

use super::cpu;
use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::host::flags;
use crate::inputs::bases::Bases;
use crate::nvcc::invocation::{Goal, Invocation};
use crate::plan::{Compiler, Request, variables};

pub fn add_fields(fields: &mut Fields, request: &Request, invocation: &Invocation, bases: &Bases) {
    let location = format!("{}'s location", request.compiler.name());
    fields.text(Label::Path, location, bases.portable(&request.program));
    if request.compiler == Compiler::Host && invocation.words.iter().any(flags::targets_this_cpu) {
        fields.content(Label::Tool, "the CPU", *cpu::IDENTITY);
    }
    bases.add_mapped_places(fields);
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
    let is_device_link = invocation.goal == Goal::DeviceLink;
    let of_link = variables::OF_DEVICE_LINKS.iter().filter(|_| is_device_link);
    for name in variables::OF_THE_PLAN.iter().chain(of_link) {
        if let Some(value) = request.env.get(name) {
            fields.text(Label::Variable, name, bases.portable(value));
        }
    }
}
