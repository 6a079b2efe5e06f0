//! This file lets a record outlast the value of a macro that nothing uses. Builds give a commit id or a
//! version to every source, and few sources use it.
//!
//! No search of the files shows that a macro is unused, because `##` can make any name. gcc shows it: with
//! `-dU` it lists each macro that it expands or tests.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};

use crate::base::words::is_identifier_byte;
use crate::drivers::gcc::flags;

/// The definitions whose values could be left out of a record's key, each with the text before its value.
/// `flags` are the words that are options by themselves, and `all_words` the whole command line.
pub fn among<'a>(
    flags: impl Iterator<Item = &'a BString>,
    all_words: &[BString],
) -> BTreeMap<BString, BString> {
    let mut counts = BTreeMap::new();
    for name in flags::macro_names(all_words) {
        *counts.entry(name).or_insert(0) += 1;
    }
    let loose = flags.filter_map(|flag| {
        let (name, value) = name_and_value(flag)?;
        // A second definition, or one of a built-in macro such as `linux`, warns unless the values agree.
        let is_only_definition = counts.get(name.as_bstr()) == Some(&1)
            && name.first().is_some_and(u8::is_ascii_uppercase);
        let stand_in = &flag[..flag.len() - value.len()];
        (is_only_definition && name.iter().all(is_identifier_byte) && is_harmless(value))
            .then(|| (flag.clone(), [stand_in, b"\0"].concat().into()))
    });
    loose.collect()
}

/// Those of the loose words whose macros `is_unused` accepts.
pub fn idle(
    loose: &BTreeMap<BString, BString>,
    is_unused: impl Fn(&[u8]) -> bool,
) -> BTreeSet<BString> {
    let is_idle = |word: &&BString| name_and_value(word).is_some_and(|(name, _)| is_unused(name));
    loose.keys().filter(is_idle).cloned().collect()
}

fn name_and_value(flag: &[u8]) -> Option<(&[u8], &[u8])> {
    flag.strip_prefix(b"-D")?.split_once_str("=")
}

/// Whether the value is a number, a hash or a plain string. Merely reading one of those gives no message.
fn is_harmless(value: &[u8]) -> bool {
    match value {
        [b'"', inside @ .., b'"'] => {
            let is_plain = |byte: &u8| is_identifier_byte(byte) || b" .:+-".contains(byte);
            inside.iter().all(is_plain)
        }
        _ => value
            .iter()
            .all(|byte| byte.is_ascii_hexdigit() || *byte == b'.'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_definition_of_a_macro_with_a_plain_value_is_loose() {
        let line = r#"-DID="1f-dirty" -DV=1.2 -DTWICE=1 -Wp,-DTWICE=1 -Dlinux=1 -DF(x)=1 -DQ=" -DP=## -DN"#;
        let words = Vec::from_iter(line.split(' ').map(BString::from));
        let loose = among(words.iter(), &words);
        assert_eq!(Vec::from_iter(loose.keys()), [&words[0], &words[1]]);
    }
}
