//! This file makes the module id repeatable.
//!
//! For some sources the generated id ends in a process id (see `spelling.rs`), and would give a new
//! key in every build. nvcache then gives all front ends a *working id* of the same form that is
//! made from paths instead. `own_id.rs` says how an output gets an id of its own.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::spelling::{self, GENERATE_FLAG};
use crate::base::digest::Digest;
use crate::base::os::concat;
use crate::drivers::nvcc::tools::{MADE_UP_CUBIN, MODULE_ID};
use crate::plan::{Action, Arg, Artifact, Call, Context, FileId, Outcome, Stage};

/// What a front end has to do with the module id, and the file that holds the id.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum IdRole {
    Generates(FileId),
    Reads(FileId),
    None,
}

pub fn role(context: Context) -> IdRole {
    let stage = context.stage();
    let written = context.plan.file_in(&stage.writes, MODULE_ID);
    let read = context.plan.file_in(&stage.reads, MODULE_ID);
    match (written, read) {
        (Some(file), _) if stage.has(GENERATE_FLAG) => IdRole::Generates(file),
        (_, Some(file)) => IdRole::Reads(file),
        _ => IdRole::None,
    }
}

/// The id that a generator wrote. It is empty under `-ptx`, where cicc does not write its id down.
pub fn generated(outcome: &Outcome, id_file: FileId) -> &[u8] {
    outcome.file(id_file).map_or(&[], |id| id.bytes())
}

/// Whether the outcome holds an id that would be another in the next run.
pub fn is_unstable(generator: Context, outcome: &Outcome, id_file: FileId) -> bool {
    let id = generated(outcome, id_file);
    if !id.is_empty() {
        return spelling::ends_in_process_id(id);
    }
    let source = source_path(generator);
    let mut contents = outcome.windows();
    contents.any(|output| spelling::is_unstable_in(output, &source))
}

/// Whether the generator writes only IR, in which an id cannot be seen.
pub fn is_hidden(generator: Context) -> bool {
    !generator.stage().has("--stub_file_name") && writes_ir(generator.stage())
}

/// Whether a front end writes LTO or OptiX IR.
pub fn writes_ir(stage: &Stage) -> bool {
    let asks_for_ir = |flag: &BString| flag.contains_str("lto") || flag.contains_str("optix");
    let mut flags = stage.texts().filter(|text| text.starts_with(b"-"));
    flags.any(asks_for_ir)
}

/// The working id for the object that the generator works towards. No edit changes it.
pub fn repeatable(generator: Context) -> BString {
    let Context { call, plan, .. } = generator;
    let relative = |path: &[u8]| {
        let portable = call.bases.portable(&call.absolute(path));
        call.bases.distinct_relative(&portable)
    };
    let later_stages = plan.downstream(generator.index).into_iter();
    let written = later_stages.flat_map(|stage| &plan.stages[stage].writes);
    let mut files = written.map(|&file| &plan.files[file]);
    let object = match files.find(|file| file.is_output) {
        // A cubin that is loaded by itself cannot clash with another.
        Some(output) if output.name == MADE_UP_CUBIN && !is_linked_on_device(generator) => {
            MADE_UP_CUBIN.into()
        }
        Some(output) => relative(&output.path),
        // In a call that links, the object is a temporary one.
        None => {
            let earlier = plan.stages[..generator.index].iter();
            let number = earlier.filter(|stage| stage.has(GENERATE_FLAG)).count();
            let program = relative(&call.command_line.likely_output);
            concat(&[&program, format!("#{number}").as_bytes()])
        }
    };
    spelling::repeatable(&source_path(generator), &object)
}

/// The id that an output gets in place of the working one. It differs whenever nvcc's would.
pub fn own(call: &Call, working: &[u8]) -> BString {
    let difference = if spelling::ends_in_process_id(working) {
        Digest::of_parts([working, &call.serial.to_le_bytes()])
    } else {
        Digest::of(&call.source().unwrap_or_default())
    };
    spelling::with_digits_from(working, difference).unwrap_or_else(|| working.into())
}

/// Whether a device link will follow, as it does for relocatable code and under `-ewp`.
pub fn is_linked_on_device(generator: Context) -> bool {
    let stage = generator.stage();
    stage.has("--device-c") || stage.has("--partial-link")
}

/// The path that the front end makes the id's first part from.
fn source_path(generator: Context) -> BString {
    let bases = &generator.call.bases;
    let path = generator.stage().value_of("--orig_src_path_name");
    bases.distinct_relative(&bases.portable(path.map_or(b"", |path| path)))
}

/// Turns a generator's action into one that reads the given id instead.
pub fn read_instead(action: &mut Action, id_file: FileId, id: Arc<Artifact>) {
    let command = &mut action.command;
    command
        .args
        .retain(|arg| *arg != Arg::Text(GENERATE_FLAG.into()));
    command.writes.retain(|&file| file != id_file);
    command.reads.push(id_file);
    action.inputs.push((id_file, id));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;
    use crate::drivers::nvcc::tools::{CICC, CUDAFE};

    #[test]
    fn cudafe_generates_the_id_until_it_is_told_to_read_one() {
        let example = Example::new(&[]);
        let call = example.call();
        let cudafe = call.at(CUDAFE);
        let IdRole::Generates(id_file) = role(cudafe) else {
            panic!("cudafe++ generates no id");
        };
        assert_eq!(role(call.at(CICC)), IdRole::Reads(id_file));

        let mut action = cudafe.action(Vec::new());
        read_instead(&mut action, id_file, Artifact::new("id"));
        assert!(!action.command.has(GENERATE_FLAG));
        assert!(!action.kept_files(cudafe.plan).contains(&id_file));
    }

    #[test]
    fn only_an_id_with_a_process_id_is_unstable() {
        let example = Example::new(&[]);
        let call = example.call();
        let cudafe = call.at(CUDAFE);
        let is_unstable = |id| is_unstable(cudafe, &Outcome::of_file(0, Artifact::new(id)), 0);
        assert!(is_unstable("_a94f50f5_4_a_cu_a4fe46f0_9103"));
        assert!(!is_unstable("_a94f50f5_4_a_cu__Z1kPf"));
    }
}
