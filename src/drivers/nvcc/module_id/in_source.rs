//! This file changes the module id in the source that cudafe++ writes for the host compiler.
//!
//! The id stands in two kinds of places. In the code it names the anonymous namespace. With a device
//! link, the source also ends in *reference tables*, which list the device symbols that the host code
//! uses. A table is sorted, and has each name as a comment and then as numbers:
//!
//! ```text
//! extern __attribute__ ((section (".nvHRKE"))) ... hostRefKernelArrayExternalLinkage[] = {
//! /* _Z1k* */
//! 0x5f,0x5a,0x31,0x6b,0x2a,0x0,
//! };
//! ```

use bstr::{BString, ByteSlice, ByteVec};
use memchr::memmem;

use crate::base::os::concat;
use crate::base::words::is_identifier_byte;

const NAMESPACE: &[u8] = b"_GLOBAL__N_";
/// The names of the tables' sections start with this.
const TABLE_SECTION: &str = ".nvHR";
const TABLE_END: &str = "};\n";
const EMPTY_TABLE: &[u8] = b"0x0";

/// The source as cudafe++ would write it for the id `new`. `None` if the id stands in a place, or a
/// table has a form, that is not known.
pub fn in_host_source(source: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let mut swapped = Vec::with_capacity(source.len());
    let mut rest = source;
    while let Some(section) = rest.find(TABLE_SECTION) {
        let head_length = rest[section..].find_byte(b'\n')? + 1;
        let (code, table_and_rest) = rest.split_at(section + head_length);
        let (table, after_table) = table_and_rest.split_once_str(TABLE_END)?;
        swapped.push_str(swap_in_code(code, old, new)?);
        swapped.push_str(swap_in_table(table, old, new)?);
        swapped.push_str(TABLE_END);
        rest = after_table;
    }
    swapped.push_str(swap_in_code(rest, old, new)?);
    Some(swapped)
}

/// Any source for the host compiler with `new`, which is as long as `old`. Only a table spells the
/// id in another way than as text.
pub fn with_same_length(source: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    if source.contains_str(TABLE_SECTION) {
        return in_host_source(source, old, new);
    }
    Some(source.replace(old, new))
}

fn swap_in_code(code: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let names_the_namespace = |at: usize| {
        let Some(before) = code[..at].strip_suffix(NAMESPACE) else {
            return false;
        };
        let after = &code[at + old.len()..];
        !before.last().is_some_and(is_identifier_byte)
            && !after.first().is_some_and(is_identifier_byte)
    };
    let is_understood = memmem::find_iter(code, old).all(names_the_namespace);
    is_understood.then(|| code.replace(old, new))
}

fn swap_in_table(table: &[u8], old: &[u8], new: &[u8]) -> Option<BString> {
    if table == EMPTY_TABLE {
        return Some(table.into());
    }
    let comments = table.lines().step_by(2);
    let names = comments.map(|line| line.strip_prefix(b"/* ")?.strip_suffix(b" */"));
    let names: Vec<&[u8]> = names.collect::<Option<_>>()?;
    let swapped = names.iter().map(|name| swap_in_name(name, old, new));
    let swapped: Vec<BString> = swapped.collect::<Option<_>>()?;
    // Writing the old names again proves the table's form, its order, and that the numbers spell
    // the comments. How cudafe++ sorts bytes outside ASCII is not known.
    let is_understood = table.is_ascii() && sorted_entries(names) == table;
    is_understood.then(|| sorted_entries(swapped))
}

/// A symbol's name holds the id's length too, in one of two ways.
fn swap_in_name(name: &[u8], old: &[u8], new: &[u8]) -> Option<BString> {
    let spellings = |id: &[u8]| {
        let internal_prefix = format!("__nv_static_{}_", id.len());
        let namespace_length = (NAMESPACE.len() + id.len()).to_string();
        [
            concat(&[internal_prefix.as_bytes(), id]),
            concat(&[namespace_length.as_bytes(), NAMESPACE, id]),
        ]
    };
    let mut swapped = name.to_vec();
    let mut known_places = 0;
    for (before, after) in spellings(old).into_iter().zip(spellings(new)) {
        known_places += name.find_iter(&before).count();
        swapped = swapped.replace(before, after);
    }
    (known_places == name.find_iter(old).count()).then(|| swapped.into())
}

fn sorted_entries(mut names: Vec<impl AsRef<[u8]> + Ord>) -> BString {
    names.sort();
    entries(&names)
}

fn entries(names: &[impl AsRef<[u8]>]) -> BString {
    let mut text = BString::default();
    for name in names {
        text.push_str(concat(&[b"/* ", name.as_ref(), b" */\n"]));
        for byte in name.as_ref() {
            text.push_str(format!("{byte:#x},"));
        }
        text.push_str("0x0,\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn table(names: &[impl AsRef<[u8]>]) -> String {
        let head = "__attribute__ ((section (\".nvHRKI\"))) char names[] = {";
        format!("{head}\n{}{TABLE_END}", entries(names))
    }

    fn swapped(source: &str) -> Option<String> {
        let swapped = in_host_source(source.as_bytes(), b"_old", b"_newer")?;
        Some(String::from_utf8(swapped).unwrap())
    }

    #[test]
    fn in_code_only_the_name_of_the_namespace_is_swapped() {
        let namespace = swapped("namespace _GLOBAL__N__old {}");
        assert_eq!(namespace.unwrap(), "namespace _GLOBAL__N__newer {}");
        assert_eq!(swapped("_ZN15_GLOBAL__N__old4bump"), None);
    }

    #[test]
    fn a_table_gets_new_lengths_numbers_and_order() {
        assert_eq!(entries(&["_Z"]), "/* _Z */\n0x5f,0x5a,0x0,\n");
        let before = table(&["*15_GLOBAL__N__old1k", "*16k", "__nv_static_4__old_*n"]);
        let after = table(&["*16k", "*17_GLOBAL__N__newer1k", "__nv_static_6__newer_*n"]);
        assert_eq!(swapped(&before), Some(after));
    }

    #[test]
    fn a_table_of_an_unknown_form_is_refused() {
        let known = table(&["__nv_static_4__old_*n"]);
        for unknown in [
            table(&["13_INTERNAL_old"]),
            table(&["b", "a15_GLOBAL__N__old"]),
            known.replace("/* __nv_static_4__old_*n */", "/* n */"),
            known.replace("/* __nv_static_4__old_*n */\n", ""),
            known.replace(TABLE_END, "0x1};\n"),
        ] {
            assert_eq!(swapped(&unknown), None, "{unknown}");
        }
    }

    proptest! {
        #[test]
        fn swapping_back_gives_the_source_again(
            names in prop::collection::btree_set(
                r"(__nv_static_4__old_)?(\*|1[4-8]k|15_GLOBAL__N__old){1,3}",
                0..6,
            ),
        ) {
            let source = format!("using _GLOBAL__N__old;\n{}}}\n", table(&Vec::from_iter(names)));
            let there = swapped(&source).unwrap();
            prop_assert!(!there.contains("_old"));
            let back = in_host_source(there.as_bytes(), b"_newer", b"_old").unwrap();
            prop_assert_eq!(back.as_bstr(), source.as_bytes().as_bstr());
        }
    }
}
