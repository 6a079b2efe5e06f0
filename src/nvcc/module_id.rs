//! The module id: a name, made by the front end, that host and device symbols share.
//!
//! It is `_<CRC of the path>_<length>_<file name>_` and then either at most eight characters taken from the first
//! external definition, or, if there is none, eight hex digits and the front end's process id.

use bstr::{BString, ByteSlice};
use memchr::memmem;

use crate::digest::Digest;
use crate::os::{concat, file_name};

pub const GENERATE_FLAG: &str = "--gen_module_id_file";

pub fn ends_in_process_id(id: &[u8]) -> bool {
    let ending = || {
        let [_, _, length, named] = id.splitn_str(4, "_").collect::<Vec<_>>()[..] else {
            return None;
        };
        named
            .get(
                length
                    .to_str()
                    .ok()?
                    .parse::<usize>()
                    .ok()?
                    .checked_add(1)?..,
            )?
            .split_once_str("_")
    };
    ending().is_some_and(|(hash, process)| {
        hash.len() == 8
            && hash.iter().all(u8::is_ascii_hexdigit)
            && !process.is_empty()
            && process.iter().all(u8::is_ascii_digit)
    })
}

fn prefix(source: &[u8]) -> String {
    let plain = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() {
            byte as char
        } else {
            '_'
        }
    };
    let name: String = file_name(source).iter().map(plain).collect();
    format!("_{:08x}_{}_{name}_", crc32fast::hash(source), name.len())
}

/// Whether names in the PTX hold an id that ends in a process id. Under `-ptx`, cicc does not say which id it made.
pub fn is_unstable_in(ptx: &[u8], source: &[u8]) -> bool {
    let crc = format!("_{:08x}_", crc32fast::hash(source));
    memmem::find_iter(ptx, &crc).any(|at| {
        // Mangling goes on straight after the id, so where its digits end cannot be told.
        let name = ptx[at..]
            .split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')
            .next()
            .unwrap_or_default();
        name.iter()
            .take(512)
            .enumerate()
            .any(|(end, byte)| byte.is_ascii_digit() && ends_in_process_id(&name[..=end]))
    })
}

/// An id of the second form that depends on nothing but the source's path and what identifies the object.
pub fn repeatable(source: &[u8], object: &[u8]) -> BString {
    let [a, b, c, d, e, f, g, h, ..] = Digest::of_parts([source, object]).0;
    let (hash, process) = (
        u32::from_le_bytes([a, b, c, d]),
        u32::from_le_bytes([e, f, g, h]) % 9_000_000 + 1_000_000,
    );
    format!("{}{hash:08x}_{process}", prefix(source)).into()
}

/// cudafe++'s output under another id, if the id stands only as the name of the anonymous namespace. Mangled names
/// carry its length and cannot be changed as text; they appear with relocatable device code.
pub fn swap_in_host_source(text: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    const NAMESPACE: &[u8] = b"_GLOBAL__N_";
    let in_name =
        |byte: Option<&u8>| byte.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_namespace = |at: usize| {
        text[..at]
            .strip_suffix(NAMESPACE)
            .is_some_and(|before| !in_name(before.last()))
            && !in_name(text.get(at + old.len()))
    };
    let is_swappable =
        memmem::find_iter(text, old).all(is_namespace) && !text.contains_str(".nvHR");
    is_swappable.then(|| text.replace(concat(&[NAMESPACE, old]), concat(&[NAMESPACE, new])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_forms_are_told_apart() {
        for stable in [
            "_c2de202b_4_a_cu__Z1kPf",
            "_c2de202b_4_a_cu_57f012b4",
            "_c2de202b_15_a_12345678_1_cu_abc_12",
            "",
        ] {
            assert!(!ends_in_process_id(stable.as_bytes()), "{stable}");
        }
        assert!(ends_in_process_id(b"_a94f50f5_8_noext_cu_a4fe46f0_9103"));
    }

    #[test]
    fn a_repeatable_id_has_nvccs_form_and_follows_the_object() {
        let id = repeatable(b"/tmp/x/a.cu", b"one.o");
        assert!(
            id.starts_with(b"_c2de202b_4_a_cu_") && ends_in_process_id(&id),
            "{id}"
        );
        assert_ne!(id, repeatable(b"/tmp/x/a.cu", b"two.o"));
    }

    #[test]
    fn mangled_names_are_never_swapped() {
        assert_eq!(
            swap_in_host_source(b"namespace _GLOBAL__N__old {}", b"_old", b"_newer").unwrap(),
            b"namespace _GLOBAL__N__newer {}"
        );
        assert_eq!(
            swap_in_host_source(b"_ZN15_GLOBAL__N__old4bump", b"_old", b"_newer"),
            None
        );
    }
}
