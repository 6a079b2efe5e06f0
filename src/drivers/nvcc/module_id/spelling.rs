//! This file reads and makes module ids.
//!
//! An id is `_<CRC of the path>_<length of the file name>_<file name>_<ending>`, with one of two
//! endings:
//!
//! - If the front end has seen an external definition by the time that it needs the id, the ending
//!   is at most eight characters derived from the first one, as in `_c2de202b_4_a_cu__Z1kPf`. Every
//!   compile gives the same id. In relocatable code, it needs the id at the first kernel launch.
//! - Otherwise it is eight hex digits and the front end's process id, as in
//!   `_c2de202b_4_a_cu_a4fe46f0_9103`. No two compiles agree, so nvcache makes an id of its own.

use bstr::{BString, ByteSlice};
use memchr::memmem;

use crate::base::digest::Digest;
use crate::base::os::{concat, file_name};
use crate::base::words::is_identifier_byte;

/// The flag that makes a stage create the id, where other stages read it.
pub const GENERATE_FLAG: &str = "--gen_module_id_file";

/// A file name has at most 255 bytes, so no id is longer than this.
const MAX_LENGTH: usize = 512;

pub fn ends_in_process_id(id: &[u8]) -> bool {
    let Some((hash, process)) = ending(id).and_then(|ending| ending.split_once_str("_")) else {
        return false;
    };
    let is_hash = hash.len() == 8 && hash.iter().all(u8::is_ascii_hexdigit);
    let is_process_id = !process.is_empty() && process.iter().all(u8::is_ascii_digit);
    is_hash && is_process_id
}

/// Returns what follows the file name. The name can hold underscores, so its length is needed.
fn ending(id: &[u8]) -> Option<&[u8]> {
    let mut after_crc = id.splitn_str(4, "_").skip(2);
    let name_length: usize = after_crc.next()?.to_str().ok()?.parse().ok()?;
    let name_and_ending = after_crc.next()?;
    let after_name = name_and_ending.get(name_length..)?;
    after_name.get("_".len()..)
}

/// The start of every id for the source at this path.
fn crc_part(source: &[u8]) -> String {
    format!("_{:08x}_", crc32fast::hash(source))
}

/// The source's file name as an id spells it.
fn name_part(source: &[u8]) -> String {
    let spell = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() {
            char::from(byte)
        } else {
            '_'
        }
    };
    file_name(source).iter().map(spell).collect()
}

/// Whether a name in the PTX holds an id that ends in a process id. Under `-ptx`, cicc does not say
/// which id it made, so the PTX has to be searched.
pub fn is_unstable_in(ptx: &[u8], source: &[u8]) -> bool {
    memmem::find_iter(ptx, &crc_part(source)).any(|at| starts_with_unstable_id(&ptx[at..]))
}

/// A mangled name goes on straight after the id, so every digit is tried as the id's last byte.
fn starts_with_unstable_id(text: &[u8]) -> bool {
    let name = text
        .iter()
        .take(MAX_LENGTH)
        .take_while(|byte| is_identifier_byte(byte));
    name.enumerate()
        .any(|(last, byte)| byte.is_ascii_digit() && ends_in_process_id(&text[..=last]))
}

/// Makes an id that looks as if it ends in a process id, but depends only on the source's path and
/// on `object`, which identifies the output.
pub fn repeatable(source: &[u8], object: &[u8]) -> BString {
    let crc = crc_part(source);
    let name = name_part(source);
    let ending = made_up_ending(Digest::of_parts([source, object]));
    format!("{crc}{}_{name}_{ending}", name.len()).into()
}

/// Returns an id of the same length and form, with digits from `digest`. They take the place of a
/// made-up ending if there is one, and otherwise that of the path's CRC.
pub fn with_digits_from(id: &[u8], digest: Digest) -> Option<BString> {
    if !ends_in_process_id(id) {
        let crc = crc_part(&digest.0);
        return Some(concat(&[crc.as_bytes(), id.get(crc.len()..)?]));
    }
    let new = made_up_ending(digest);
    let old = ending(id).filter(|old| old.len() == new.len())?;
    Some(concat(&[id.strip_suffix(old)?, new.as_bytes()]))
}

fn made_up_ending(digest: Digest) -> String {
    let (numbers, _) = digest.0.as_chunks();
    let hash = u32::from_le_bytes(numbers[0]);
    let seven_digits = 1_000_000 + u32::from_le_bytes(numbers[1]) % 9_000_000;
    format!("{hash:08x}_{seven_digits}")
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
    fn an_unstable_id_is_found_inside_a_mangled_name() {
        let unstable = b".entry _ZN41_GLOBAL__N__c2de202b_4_a_cu_a4fe46f0_91031kEv(";
        let stable = b".entry _ZN35_GLOBAL__N__c2de202b_4_a_cu_57f012b41kEv(";
        assert!(is_unstable_in(unstable, b"/tmp/x/a.cu"));
        assert!(!is_unstable_in(stable, b"/tmp/x/a.cu"));
    }
}
