//! This file says when the host compile may be split, and makes and joins its halves.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::{fatbin, host_source, object_file};
use crate::base::digest::Digest;
use crate::base::fields::{Field, Value};
use crate::config::shortcuts::{Shortcut, Switches};
use crate::drivers::gcc::compiler::{HostCompiler, Wrapper};
use crate::drivers::nvcc::tools::HOST_SOURCE;
use crate::plan::{
    Action, Arg, Artifact, Caching, Call, CompileError, Context, Decision, FileId, Format, Key,
    Outcome, require_on,
};

pub const SHORTCUT: Shortcut = Shortcut::SplitHostCompile;

const ASSEMBLY: Format = Format {
    name: "Assembly",
    has_line_markers: true,
    ..Format::OTHER
};

const UNKNOWN_FORM: &str = "the fatbin's source has an unknown form";

/// clang can be told to warn of a string with over 65,536 characters. This many words make a longer
/// one, so a stand-in that gets no such warning shows that the real fatbin would get none.
const WORDS_IN_LONG_STRING: usize = 4096;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Method {
    /// The compile reads a stand-in, and so needs nothing of the real fatbin.
    OnStandIn(StandIn),
    /// The compile reads the real fatbin. Its object will do for any other of the same size, once
    /// the data is overwritten.
    ///
    /// Debug information holds the array's length and the numbers of the lines after the data.
    /// Changing those in the object would not be exact: gcc orders its types differently if another
    /// array has that length, even an unused one of which the object shows nothing.
    Overwrite,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum StandIn {
    /// gcc compiles a placeholder to assembly, which is assembled with the data in its place. gcc
    /// runs the assembler in any case, so the object is the same.
    Placeholder,
    /// clang's assembly does not always assemble to clang's object. So clang compiles a fixed number
    /// of zeros, and the data replaces their section in the object.
    Zeros,
}

/// Decides before anything runs. `fatbins` are the fatbin sources that the compile includes.
pub fn decide(host: &HostCompiler, fatbins: &[FileId], switches: Switches) -> Decision<Method> {
    require_on(SHORTCUT, switches)?;
    if host.wrapper != Wrapper::None {
        Err("a wrapper stands around the host compiler".into())
    } else if host.traits.looks_at_data {
        Err("a host flag, such as -flto, lets the fatbin reach the result".into())
    } else if host.is_clang && host.traits.is_pedantic {
        Err("under -pedantic, clang warns of a large fatbin".into())
    } else if fatbins.len() > 1 {
        Err("the object has several fatbins".into())
    } else if host.traits.has_debug_info {
        Ok(Method::Overwrite)
    } else if host.is_clang {
        Ok(Method::OnStandIn(StandIn::Zeros))
    } else {
        Ok(Method::OnStandIn(StandIn::Placeholder))
    }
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

/// The source that is compiled in place of a fatbin's.
pub fn stand_in(kind: StandIn, fatbin_source: &[u8]) -> Decision<Vec<u8>> {
    let split = fatbin::split(fatbin_source).ok_or(UNKNOWN_FORM)?;
    Ok(match kind {
        StandIn::Placeholder => split.hollow,
        StandIn::Zeros => fatbin::with_zeros(&split.hollow, WORDS_IN_LONG_STRING),
    })
}

/// Turns the whole compile into one that reads the stand-in.
pub fn first_half(kind: StandIn, mut compile: Action, fatbin: FileId, stand_in: &[u8]) -> Action {
    compile.inputs.push((fatbin, Artifact::new(stand_in)));
    if kind == StandIn::Placeholder {
        compile.replace_arg("-c", "-S");
        compile.output_format = Some(ASSEMBLY);
    }
    compile
}

/// Takes the bodies of kernels out of a key that holds positions.
///
/// Such a key has the preprocessed text for the code and its line numbers, and the host source for
/// the columns, which the preprocessor does not keep. Lines in `#if 0` add nothing to either.
pub fn leave_out_device_code(context: Context, compile: &mut Action) {
    let source = compile.input_in(context.plan, HOST_SOURCE);
    let (Some(source), Caching::Keyed(key)) = (source.cloned(), &mut compile.caching) else {
        return;
    };
    let is_source = |field: &Field| field.value == Value::Content(source.digest());
    if !key.fields.0.iter().any(is_source) {
        return;
    }
    // Entries of release 0.1.0 are under the key that still holds the device code.
    key.alternatives.push(key.fields.key(compile.name));
    let host_code = Digest::of(&host_source::without_device_code(source.bytes()));
    replace_digest(key, source.digest(), host_code);
}

/// Takes the fatbin's data, but not its size, out of the key of a compile that reads it.
pub fn leave_out_data(compile: &mut Action, fatbin_source: &Arc<Artifact>) {
    let Caching::Keyed(key) = &mut compile.caching else {
        return;
    };
    let preprocessed = key.quotes.as_ref().map(|quotes| quotes.text.clone());
    for text in preprocessed.iter().chain([fatbin_source]) {
        let zeroed = fatbin::zeroed_in(text.bytes(), fatbin_source.bytes());
        replace_digest(key, text.digest(), Digest::of(&zeroed));
    }
}

fn replace_digest(key: &mut Key, old: Digest, new: Digest) {
    for field in &mut key.fields.0 {
        if field.value == Value::Content(old) {
            field.value = Value::Content(new);
        }
    }
}

/// Whether the real fatbin gives the stand-in that was compiled.
pub fn confirm(kind: StandIn, compiled_from: &[u8], real: &[u8]) -> Decision {
    match stand_in(kind, real) {
        Ok(source) if source == compiled_from => Ok(()),
        _ => Err("the real fatbin has other C around its data".into()),
    }
}

/// Puts the real fatbin's data into an object. That was compiled with a fatbin of the same size as
/// the one in `compiled_from`.
pub fn fill_object(
    call: &Call,
    mut compiled: Outcome,
    compiled_from: &[u8],
    real: &[u8],
) -> Decision<Outcome> {
    check_messages(&compiled)?;
    let old_size = fatbin::assembled_data(compiled_from)
        .ok_or(UNKNOWN_FORM)?
        .len();
    let data = fatbin::assembled_data(real).ok_or(UNKNOWN_FORM)?;
    let object = compiled.only_file();
    let pieces = object_file::replace_section(object.bytes(), fatbin::LABEL, old_size, &data)
        .ok_or("the object has no section that holds only the fatbin")?;
    let filled = object.spliced(&pieces, &call.temporary_directory());
    let filled = filled.map_err(|error| format!("the object cannot be written: {error}"))?;
    compiled.files[0].1 = filled.into();
    Ok(compiled)
}

fn check_messages(compiled: &Outcome) -> Decision {
    if compiled.messages.mention(b".fatbin.c") {
        return Err("a message names a line of the fatbin's source".into());
    }
    Ok(())
}

/// The action that assembles what was compiled, with the real fatbin's data in it.
pub fn assembling(context: Context, compiled: &Outcome, real: &[u8]) -> Decision<Action> {
    check_messages(compiled)?;
    let assembly = fatbin::split(real)
        .and_then(|real| fatbin::fill(compiled.only_file().bytes(), &real.data))
        .ok_or("the assembly has no single place for the fatbin's data")?;
    // The assembly takes the place of the source on the command line.
    let source = context.stage().reads[0];
    let mut action = context.action(vec![(source, Artifact::new(assembly))]);
    action.name = "assemble";
    action.replace_arg("c++", "assembler");
    Ok(action)
}

/// The error of the whole compile, from that of its first half.
pub fn error_of_whole(
    context: Context,
    kind: StandIn,
    error: CompileError,
) -> Decision<CompileError> {
    // The assembler counts the lines of the fatbin's data.
    let signs: [&[u8]; 3] = [b".fatbin.c", b"<inline asm>", b".s:"];
    if signs.iter().any(|sign| error.messages.mention(sign)) {
        return Err("an error may depend on the fatbin".into());
    }
    if kind == StandIn::Zeros {
        return Ok(error);
    }
    // gcc leaves an old object alone until it starts the assembler, which `-pipe` does at once.
    let may_pipe = |flag: &BString| {
        flag.ends_with(b"-pipe") || flag.starts_with(b"@") || flag.contains_str("-specs")
    };
    if context.stage().texts().any(may_pipe) {
        return Err("under -pipe, the assembler has a part in an error".into());
    }
    Ok(CompileError {
        changed_outputs: Vec::new(),
        ..error
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::gcc::flags::Traits;

    fn fatbin_source(section: &str, data: &str) -> Vec<u8> {
        format!("asm(\"{section}\\n\"\n\".quad {data}\\n\"\n);\n").into()
    }

    #[test]
    fn the_method_suits_the_compiler_and_its_flags() {
        let on = Switches::default();
        let method = |is_clang, flags: &str| {
            let flags: Vec<_> = flags.split(' ').map(Into::into).collect();
            let host = HostCompiler {
                is_clang,
                traits: Traits::of(&flags),
                ..HostCompiler::default()
            };
            decide(&host, &[1], on).ok()
        };
        assert_eq!(
            method(false, "-pedantic"),
            Some(Method::OnStandIn(StandIn::Placeholder))
        );
        assert_eq!(method(true, "-O2"), Some(Method::OnStandIn(StandIn::Zeros)));
        assert_eq!(method(true, "-pedantic"), None);
        for is_clang in [false, true] {
            assert_eq!(method(is_clang, "-g"), Some(Method::Overwrite));
            assert_eq!(method(is_clang, "-g -flto"), None);
            assert_eq!(method(is_clang, "-g -gembed-source"), None);
        }
    }

    #[test]
    fn only_a_bare_compiler_with_one_fatbin_is_split() {
        let on = Switches::default();
        let mut host = HostCompiler::default();
        assert!(decide(&host, &[1], on).is_ok());
        assert!(decide(&host, &[1, 2], on).is_err());
        assert!(decide(&host, &[1], Switches::OFF).is_err());
        host.wrapper = Wrapper::Transparent;
        assert!(decide(&host, &[1], on).is_err());
    }

    #[test]
    fn the_data_goes_in_only_if_the_c_around_it_is_as_compiled() {
        for kind in [StandIn::Placeholder, StandIn::Zeros] {
            let source = stand_in(kind, &fatbin_source(".text", "0x1")).unwrap();
            assert!(confirm(kind, &source, &fatbin_source(".text", "0x7,0x8")).is_ok());
            assert!(confirm(kind, &source, &fatbin_source(".data", "0x7")).is_err());
        }
    }
}
