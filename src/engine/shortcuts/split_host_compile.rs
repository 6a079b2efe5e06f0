//! `split-host-compile`: the host compiler runs on a fatbin without data, and the data goes in when
//! the result is assembled. So the compile can run beside ptxas, and is reused after a kernel edit.
//!
//! This is sound because the fatbin's data stands in an `asm` statement, which gcc copies into its
//! assembly without reading it. gcc writes assembly and runs the assembler in any case, so the
//! object is the same. The C around the data is compared with the real fatbin's before it is used.

use super::decision::Decision;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::engine::action::{Action, Output};
use crate::engine::artifact::Artifact;
use crate::engine::outcome::Outcome;
use crate::engine::stages::Context;
use crate::nvcc::fatbin;
use crate::nvcc::plan::{Arg, FileId};
use crate::toolchain::{HostCompiler, Wrapper};

pub const SHORTCUT: Shortcut = Shortcut::SplitHostCompile;

/// Decides before anything runs. `fatbins` are the fatbin sources that the compile includes.
pub fn decide(host: &HostCompiler, fatbins: &[FileId], switches: Switches) -> Decision {
    Decision::if_on(SHORTCUT, switches, || {
        if host.is_clang {
            Decision::refused("clang's assembly does not always assemble to clang's object")
        } else if host.wrapper != Wrapper::None {
            Decision::refused("a wrapper stands around the host compiler")
        } else if host.traits.looks_at_fatbin {
            Decision::refused("a host flag, such as -g, lets the fatbin's size reach the result")
        } else if fatbins.len() > 1 {
            Decision::refused("the object has several fatbins")
        } else {
            Decision::Taken(())
        }
    })
}

/// fatbinary without its images, which shows the C that it will put around them.
pub fn fatbinary_without_images(fatbinary: Context, host_stage: usize) -> Action {
    let mut action = fatbinary.action(Vec::new());
    action.stage = host_stage;
    let images = std::mem::take(&mut action.command.reads);
    let is_image = |arg: &Arg| matches!(arg, Arg::Path(_, file) if images.contains(file));
    action.command.args.retain(|arg| !is_image(arg));
    action
}

/// A fatbin's source with a placeholder for its data.
pub fn hollow(fatbin_source: &[u8]) -> Decision<Vec<u8>> {
    match fatbin::split(fatbin_source) {
        Some(split) => Decision::Taken(split.hollow),
        None => Decision::refused("the fatbin's source has an unknown form"),
    }
}

/// Turns the whole compile into one that reads the hollow fatbin and stops at assembly.
pub fn to_assembly(mut compile: Action, fatbin: FileId, hollow: &[u8]) -> Action {
    compile.inputs.push((fatbin, Artifact::new(hollow)));
    compile.replace_arg("-c", "-S");
    compile.output = Output::Text;
    compile
}

/// The action that assembles what was compiled from `hollow`, with the real fatbin's data in it.
pub fn assembling(
    context: Context,
    compiled: &Outcome,
    hollow: &[u8],
    real_fatbin: &[u8],
) -> Decision<Action> {
    let Some(real) = fatbin::split(real_fatbin).filter(|real| real.hollow == hollow) else {
        return Decision::refused("the real fatbin has other C around its data");
    };
    if compiled.messages.mention(b".fatbin.c") {
        return Decision::refused("a message names a line of the fatbin's source");
    }
    let Some(assembly) = fatbin::fill(&compiled.only_file().bytes, &real.data) else {
        return Decision::refused("the assembly has no single place for the fatbin's data");
    };
    // The assembly takes the place of the source on the command line.
    let source = context.stage().reads[0];
    let mut action = context.action(vec![(source, Artifact::new(assembly))]);
    action.name = "assemble";
    action.replace_arg("c++", "assembler");
    Decision::Taken(action)
}

/// The outcome of the whole compile, from those of its two halves.
pub fn join(compiled: Outcome, assembled: Outcome) -> Decision<Outcome> {
    if !assembled.messages.is_empty() {
        return Decision::refused("the assembler has a message, which would name another file");
    }
    Decision::Taken(Outcome {
        files: assembled.files,
        ..compiled
    })
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;

    use super::*;
    use crate::engine::testing::Example;
    use crate::nvcc::plan::Tool;

    fn fatbin_source(section: &str, data: &str) -> Vec<u8> {
        format!("asm(\"{section}\\n\"\n\".quad {data}\\n\"\n);\n").into()
    }

    #[test]
    fn only_plain_gcc_with_one_fatbin_is_split() {
        let is_taken = |host: &HostCompiler, fatbins: &[FileId], switches| {
            decide(host, fatbins, switches) == Decision::Taken(())
        };
        let on = Switches::default();
        assert!(is_taken(&HostCompiler::default(), &[1], on));
        assert!(!is_taken(&HostCompiler::default(), &[1, 2], on));
        assert!(!is_taken(&HostCompiler::default(), &[1], Switches::OFF));
        let obstacles: [fn(&mut HostCompiler); 3] = [
            |host| host.is_clang = true,
            |host| host.wrapper = Wrapper::Transparent,
            |host| host.traits.looks_at_fatbin = true,
        ];
        for add_obstacle in obstacles {
            let mut host = HostCompiler::default();
            add_obstacle(&mut host);
            assert!(!is_taken(&host, &[1], on));
        }
    }

    #[test]
    fn the_data_goes_in_only_if_the_c_around_it_is_as_compiled() {
        let example = Example::new(&[]);
        let call = example.call();
        let Decision::Taken(hollow) = hollow(&fatbin_source(".text", "0x0")) else {
            panic!("the source is not understood");
        };
        let compiled = Outcome::of_file(0, Artifact::new("a:\n.nvcache_fatbin_data\nb:\n"));
        let with = |real: &[u8]| assembling(call.at(Tool::Host), &compiled, &hollow, real);

        let Decision::Taken(action) = with(&fatbin_source(".text", "0x7")) else {
            panic!("other data is refused");
        };
        assert_eq!(action.inputs[0].1.bytes.as_bstr(), "a:\n.quad 0x7\nb:\n");
        let other_c = with(&fatbin_source(".data", "0x7"));
        assert!(matches!(other_c, Decision::Refused(_)));
    }
}
