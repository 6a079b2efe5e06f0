//! This file gives cicc a module id that is the same for every source, and then puts the true id into
//! its PTX and its stub.
//!
//! cicc only copies the id into names. Most of those state their length, so that changes with the id. An
//! id in a place of any other form makes the fork useless, and cicc runs again on the true id.

use bstr::ByteSlice;

use crate::base::words::is_identifier_byte;
use crate::plan::{Artifact, FileId, NeutralInput, Piece};

const NEUTRAL_ID: &str = "_00000000_18_nvcache_neutral_cu_00000000";
const SIGN: &str = "nvcache_neutral";

/// A mangled name has the length of each of its parts, and then the part. These parts end in the id.
const MANGLED_PARTS: [&str; 2] = ["_INTERNAL", "_GLOBAL__N_"];
/// Relocatable code exports what has internal linkage under this, the id's length, `_`, and the id.
const EXPORTED_PREFIX: &str = "__nv_static_";
/// The stub defines a macro as the bare id.
const DEFINITION: &str = "#define __NV_MODULE_ID ";

pub fn input(file: FileId) -> NeutralInput {
    NeutralInput {
        file,
        content: NEUTRAL_ID,
        restore,
    }
}

/// The ways in which a result can show the neutral id: as text, and as the numbers of a string in PTX.
pub fn traces() -> [String; 2] {
    let numbers = Vec::from_iter(SIGN.bytes().map(|byte| byte.to_string()));
    [SIGN.into(), numbers.join(", ")]
}

fn restore(output: &Artifact, id: &[u8]) -> Option<Vec<Piece<'static>>> {
    let text = output.bytes();
    let neutral_leads = leads(NEUTRAL_ID.len());
    let true_leads = leads(id.len());
    let mut pieces = Vec::new();
    let mut copied_up_to = 0;
    for offset in output.offsets_of(NEUTRAL_ID.as_bytes()) {
        let before = &text[..offset];
        let form = neutral_leads
            .iter()
            .position(|lead| before.ends_with_str(lead))?;
        if id.is_empty() || may_be_in_nested_name(before) {
            return None;
        }
        pieces.push(Piece::Old(copied_up_to..offset - neutral_leads[form].len()));
        pieces.push(Piece::New(
            [true_leads[form].as_bytes(), id].concat().into(),
        ));
        copied_up_to = offset + NEUTRAL_ID.len();
    }
    pieces.push(Piece::Old(copied_up_to..text.len()));
    Some(pieces)
}

/// What stands before an id of this length, in each known kind of place.
fn leads(id_length: usize) -> Vec<String> {
    let mangled = MANGLED_PARTS.map(|part| format!("{}{part}", part.len() + id_length));
    let others = [format!("{EXPORTED_PREFIX}{id_length}_"), DEFINITION.into()];
    [mangled, others].concat()
}

/// A mangled name can be a part of another, which then states a length that holds the id's too.
fn may_be_in_nested_name(before: &[u8]) -> bool {
    let length = before
        .iter()
        .rev()
        .take_while(|byte| is_identifier_byte(byte))
        .count();
    let name = &before[before.len() - length..];
    let follows_length = |at: usize| name[..at].last().is_some_and(u8::is_ascii_digit);
    let mut starts = name.find_iter("_Z").chain(name.find_iter(EXPORTED_PREFIX));
    starts.any(follows_length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restored(template: &str) -> Option<String> {
        let output = Artifact::new(template.replace('@', NEUTRAL_ID));
        let pieces = restore(&output, b"_id")?;
        let restored = output.spliced(&pieces, &std::env::temp_dir()).unwrap();
        Some(restored.bytes().to_str().unwrap().into())
    }

    #[test]
    fn each_length_changes_with_the_id() {
        let neutral =
            "#define __NV_MODULE_ID @\n__nv_static_40_@__ZN49_INTERNAL@51_GLOBAL__N_@1kEv";
        let expected =
            "#define __NV_MODULE_ID _id\n__nv_static_3__id__ZN12_INTERNAL_id14_GLOBAL__N__id1kEv";
        assert_eq!(restored(neutral).unwrap(), expected);
    }

    #[test]
    fn an_id_in_an_unknown_place_is_refused() {
        for text in ["x@", "_ZN48_INTERNAL@1fEv", "_ZZ58_ZN49_INTERNAL@1fEvE1x"] {
            assert_eq!(restored(text), None, "{text}");
        }
    }
}
