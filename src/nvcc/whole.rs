//! This file tells whether a tool's output is whole. On a full disk, cudafe++, cicc and fatbinary
//! can leave a file that is cut short or empty, and still report success.

use bstr::ByteSlice;

use super::stage::{Kind, Tool};

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = b"\x50\xed\x55\xba";
/// A stub ends with a call of `__cudaRegisterBinary`, or of `__cudaRegisterLinkedBinary`.
const LAST_CALL_OF_STUB: &str = "Binary(__nv_cudaEntityRegisterCallback)";
/// Every file system's blocks are a multiple of this.
const SMALLEST_BLOCK_BYTES: usize = 512;

/// Whether the file ends as its format requires. Some formats, such as LTO IR, do not show that.
pub fn ends_properly(tool: Tool, kind: Kind, bytes: &[u8]) -> bool {
    let tail = &bytes[bytes.len().saturating_sub(4096)..];
    let ends_line = bytes.ends_with(b"\n");
    match (tool, kind) {
        // cicc writes no id where it writes no stub.
        (Tool::Cicc, Kind::ModuleId) => true,
        (Tool::Cudafe, Kind::HostSource) => {
            ends_line && (tail.contains_str(".stub.c\"") || ends_with_last_table(bytes))
        }
        (_, Kind::DeviceSource | Kind::HostDepfile(_)) => ends_line,
        (_, Kind::LinkedModules) => ends_line && lists_every_module(bytes),
        (Tool::Cicc, Kind::HostSource) => ends_line && tail.contains_str(LAST_CALL_OF_STUB),
        (_, Kind::FatbinSource) => ends_line && tail.trim_ascii_end().ends_with(b"#endif"),
        (Tool::Cicc, _) if bytes.starts_with(b"//") => ends_line && has_closed_every_brace(bytes),
        // The tables that say where the sections are stand at the end of an ELF file.
        _ if is_elf(bytes) => object::File::parse(bytes).is_ok(),
        _ if bytes.starts_with(FATBIN_MAGIC) => {
            fatbin_length(bytes).is_some_and(|length| length <= bytes.len() as u64)
        }
        _ => !bytes.is_empty(),
    }
}

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(ELF_MAGIC)
}

/// Whether a full disk may have cut the file, although it [`ends_properly`]. A disk cuts a file at
/// the end of a block, and the formats that state their own length show every cut.
pub fn may_hide_cut(bytes: &[u8]) -> bool {
    let states_length = is_elf(bytes) || bytes.starts_with(FATBIN_MAGIC);
    !states_length && !bytes.is_empty() && bytes.len().is_multiple_of(SMALLEST_BLOCK_BYTES)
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

/// The header gives its own length and that of the rest.
fn fatbin_length(bytes: &[u8]) -> Option<u64> {
    let header = u16::from_le_bytes(bytes.get(6..8)?.try_into().ok()?);
    let rest = u64::from_le_bytes(bytes.get(8..16)?.try_into().ok()?);
    rest.checked_add(header.into())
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
            (Tool::Nvlink, Kind::LinkedModules, modules),
            (Tool::Cicc, Kind::HostSource, stub),
            (Tool::Cudafe, Kind::HostSource, host),
            (Tool::Cudafe, Kind::HostSource, tables),
            (Tool::Fatbinary, Kind::FatbinSource, fatbin),
        ] {
            for length in 0..=text.len() {
                let is_whole = ends_properly(tool, kind, &text.as_bytes()[..length]);
                assert_eq!(is_whole, length == text.len(), "{tool:?} {length}");
            }
        }
    }

    #[test]
    fn ptx_that_ends_inside_a_function_is_cut() {
        let ptx = "//\n.target sm_80\n.entry k()\n{\n\t{ asm; }\n\tret;\n}\n";
        let is_whole = |text: &str| ends_properly(Tool::Cicc, Kind::Ptx, text.as_bytes());
        assert!(is_whole(ptx));
        assert!(!is_whole(ptx.strip_suffix("}\n").unwrap()));
        assert!(!is_whole("//\n") && !is_whole(""));
    }

    #[test]
    fn an_elf_file_or_a_fatbin_without_its_end_is_cut() {
        let elf = std::fs::read("/bin/sh").unwrap();
        let fatbin = b"\x50\xed\x55\xba\x01\0\x10\0\x04\0\0\0\0\0\0\0data".to_vec();
        for whole in [elf, fatbin] {
            assert!(ends_properly(Tool::Ptxas, Kind::Other, &whole));
            assert!(!ends_properly(
                Tool::Ptxas,
                Kind::Other,
                &whole[..whole.len() - 1]
            ));
        }
    }
}
