//! This file describes the programs that only nvcc runs, and the files that they write.
//!
//! On a full disk, cudafe++, cicc and fatbinary can leave a file that is cut short or empty, and still
//! report success. So each file is checked for the end that its format requires.

use bstr::ByteSlice;

use crate::drivers::common::whole;
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::drivers::ptxas::stage::{PTX, PTXAS, looks_like_ptx};
use crate::plan::{
    Cost, Form, Format, InKey, NO_DIRECTORY, Plan, RawOutput, Stage, Tool, Wholeness,
};

/// The front end, which takes the host code out of a CUDA source.
pub const CUDAFE: Tool = Tool {
    name: "cudafe++",
    usual_cost: Cost::new(2000, 1024),
    colours_messages: true,
    wholeness: |format, bytes| match format {
        HOST_SOURCE => ends_line_and(
            bytes,
            tail(bytes).contains_str(".stub.c\"") || ends_with_last_table(bytes),
        ),
        _ => whole::of_binary(bytes),
    },
    ..PTXAS
};

/// The compiler from device code to PTX. It has a front end of its own.
pub const CICC: Tool = Tool {
    name: "cicc",
    usual_cost: Cost::new(5000, 2048),
    colours_messages: true,
    records_directory: true,
    wholeness: |format, bytes| match format {
        MODULE_ID => Wholeness::Likely,
        HOST_SOURCE => ends_line_and(bytes, tail(bytes).contains_str(LAST_CALL_OF_STUB)),
        _ if bytes.starts_with(b"//") => ends_line_and(bytes, has_closed_every_brace(bytes)),
        _ => whole::of_binary(bytes),
    },
    make_portable: |output| Ok(without_directory(output)),
    ..PTXAS
};

/// The compiler from tile code to a cubin.
pub const TILEIRAS: Tool = Tool {
    name: "tileiras",
    colours_messages: true,
    ..PTXAS
};

/// The tool that packs the code for all architectures into a fatbin.
pub const FATBINARY: Tool = Tool {
    name: "fatbinary",
    usual_cost: Cost::new(10, 128),
    wholeness: |format, bytes| match format {
        FATBIN_SOURCE => ends_line_and(bytes, bytes.trim_ascii_end().ends_with(b"#endif")),
        _ => whole::of_binary(bytes),
    },
    ..PTXAS
};

/// The linker for relocatable device code.
pub const NVLINK: Tool = Tool {
    name: "nvlink",
    wholeness: |format, bytes| match format {
        LINKED_MODULES => ends_line_and(bytes, lists_every_module(bytes)),
        _ => whole::of_binary(bytes),
    },
    ..PTXAS
};

/// The stage that writes the depfile. It runs no program, since nvcc does that work itself.
pub const DEPFILE_WRITER: Tool = Tool {
    name: "depfile",
    ..FATBINARY
};

/// Source that cudafe++ or cicc writes for the host compiler. cicc's is the *stub*.
pub const HOST_SOURCE: Format = Format {
    name: "HostSource",
    has_line_markers: true,
    ..Format::OTHER
};

/// A fatbin written as C.
pub const FATBIN_SOURCE: Format = Format {
    name: "FatbinSource",
    // The host compile is split as a rule, and then does not wait for the fatbin.
    is_needed_late: true,
    ..Format::OTHER
};

pub const MODULE_ID: Format = Format {
    name: "ModuleId",
    in_key: InKey::Text("the module id"),
    // cicc writes no id where it writes no stub.
    is_optional: true,
    ..Format::OTHER
};

/// The device code as C. No stage reads it, but it is part of the fingerprint.
pub const DEVICE_SOURCE: Format = Format {
    name: "DeviceSource",
    ..UNUSED
};

/// The modules that nvlink has linked, as C for the host compiler.
pub const LINKED_MODULES: Format = Format {
    name: "LinkedModules",
    // nvlink takes a list that exists for the work of another run.
    must_be_new: true,
    ..Format::OTHER
};

pub const DEPFILE: Format = Format {
    name: "Depfile",
    form: Form::Depfile,
    ..Format::OTHER
};

const UNUSED: Format = Format {
    name: "Unused",
    is_kept: false,
    ..Format::OTHER
};

/// This stands for the name of a cubin, if a program made that up.
pub const MADE_UP_CUBIN: &[u8] = b"output.cubin";
/// nvcc gives this to the host compiler for an object that is made from PTX.
pub const MODULE_ID_DEFINE: &str = "-D__NV_MODULE_ID=";

/// A stub ends with a call of `__cudaRegisterBinary`, or of `__cudaRegisterLinkedBinary`.
const LAST_CALL_OF_STUB: &str = "Binary(__nv_cudaEntityRegisterCallback)";

/// Tells an intermediate file's format from the ending of its name.
pub fn format_of(name: &[u8]) -> Format {
    const BY_ENDING: &[(&str, Format)] = &[
        (".ii", PREPROCESSED),
        (".i", PREPROCESSED),
        (".cudafe1.cpp", HOST_SOURCE),
        (".stub.c", HOST_SOURCE),
        (".fatbin.c", FATBIN_SOURCE),
        (".reg.c", LINKED_MODULES),
        (".module_id", MODULE_ID),
        (".ptx", PTX),
        (".cudafe1.gpu", DEVICE_SOURCE),
        (".cudafe1.c", UNUSED),
    ];
    let known = BY_ENDING
        .iter()
        .find(|(ending, _)| name.ends_with_str(ending));
    known.map_or(Format::OTHER, |&(_, format)| format)
}

pub fn is_front_end(stage: &Stage) -> bool {
    [CUDAFE, CICC].contains(&stage.tool)
}

/// The toolkit's major and minor version, which nvcc tells the host compiler.
pub fn version(plan: &Plan) -> Option<(u32, u32)> {
    let number = |define: &str| {
        let mut flags = plan.stages.iter().flat_map(|stage| stage.texts());
        let digits = flags.find_map(|flag| flag.strip_prefix(define.as_bytes()))?;
        digits.to_str().ok()?.parse().ok()
    };
    number("-D__CUDACC_VER_MAJOR__=").zip(number("-D__CUDACC_VER_MINOR__="))
}

/// cicc puts its directory before each relative name in a `.file` directive.
fn without_directory(output: &RawOutput) -> Option<Vec<u8>> {
    let bytes = output.content.bytes();
    let is_affected = output.has_relative_paths && looks_like_ptx(&bytes[..bytes.len().min(4096)]);
    is_affected.then(|| bytes.replace(format!("\"{NO_DIRECTORY}/"), "\""))
}

fn ends_line_and(text: &[u8], has_its_end: bool) -> Wholeness {
    Wholeness::likely_if(has_its_end && text.ends_with(b"\n"))
}

fn tail(text: &[u8]) -> &[u8] {
    &text[text.len().saturating_sub(4096)..]
}

/// With a device link, tables of the device symbols follow the stub. They can have any length.
fn ends_with_last_table(host_source: &[u8]) -> bool {
    host_source.ends_with(b"};\n}\n") && host_source.rfind("(\".nvHRCE\")").is_some()
}

/// The first line defines the number of modules, and each has a line after it.
fn lists_every_module(list: &[u8]) -> bool {
    let count = list.lines().count().saturating_sub(1);
    list.starts_with_str(format!("#define NUM_PRELINKED_OBJECTS {count}\n"))
}

/// Only braces at the start of a line are counted. Those are cicc's own, around each function, and
/// the ones in the user's inline assembly and in copied source lines are indented.
fn has_closed_every_brace(ptx: &[u8]) -> bool {
    let last_opened = ptx.rfind("\n{\n");
    ptx.contains_str(".target ") && last_opened.is_none_or(|at| ptx[at..].contains_str("\n}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_of_a_generated_source_passes_for_whole() {
        let stub = "void all() { __cudaRegisterBinary(__nv_cudaEntityRegisterCallback); }\n";
        let host = "int x;\n#include \"a.cudafe1.stub.c\"\n";
        let tables = "section (\".nvHRKI\") = {\n0x0};\n}\nsection (\".nvHRCE\") = {\n0x0};\n}\n";
        let fatbin = "asm(\".quad 0\");\n#ifdef __cplusplus\n}\n#endif\n";
        let modules = "#define NUM_PRELINKED_OBJECTS 2\nDEFINE(a)\nDEFINE(b)\n";
        for (tool, kind, text) in [
            (NVLINK, LINKED_MODULES, modules),
            (CICC, HOST_SOURCE, stub),
            (CUDAFE, HOST_SOURCE, host),
            (CUDAFE, HOST_SOURCE, tables),
            (FATBINARY, FATBIN_SOURCE, fatbin),
        ] {
            for length in 0..=text.len() {
                let is_whole = (tool.wholeness)(kind, &text.as_bytes()[..length]) != Wholeness::Cut;
                assert_eq!(is_whole, length == text.len(), "{} {length}", tool.name);
            }
        }
    }

    #[test]
    fn ptx_that_ends_inside_a_function_is_cut() {
        let ptx = "//\n.target sm_80\n.entry k()\n{\n\t{ asm; }\n\tret;\n}\n";
        let is_whole = |text: &str| (CICC.wholeness)(PTX, text.as_bytes()) != Wholeness::Cut;
        assert!(is_whole(ptx));
        assert!(!is_whole(ptx.strip_suffix("}\n").unwrap()));
        assert!(!is_whole("//\n") && !is_whole(""));
    }
}
