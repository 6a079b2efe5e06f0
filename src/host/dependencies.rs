//! This file reads the list of files that gcc writes with `-MD`.

use bstr::{BString, ByteSlice};

/// Returns the prerequisites of the one rule in `text`. Its target must have no `: ` in it.
pub fn prerequisites(text: &[u8]) -> Option<Vec<BString>> {
    let (_, mut rest) = text.split_once_str(": ")?;
    let mut names = vec![BString::default()];
    while let Some(name) = names.last_mut() {
        rest = match rest {
            [] => break,
            [b'\\', b'\n', rest @ ..] | [b' ' | b'\n', rest @ ..] => {
                names.push(BString::default());
                rest
            }
            [b'\\', byte @ (b' ' | b'\t' | b'#' | b':'), rest @ ..]
            | [b'$', byte @ b'$', rest @ ..]
            | [byte, rest @ ..] => {
                name.push(*byte);
                rest
            }
        };
    }
    names.retain(|name| !name.is_empty());
    Some(names)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn names_survive_the_escapes_of_make(names in prop::collection::vec("[ab/ #$é]{1,6}", 1..5)) {
            let escape = |name: &String| name.replace(' ', "\\ ").replace('#', "\\#").replace('$', "$$");
            let escaped: Vec<String> = names.iter().map(escape).collect();
            let rule = format!("a.o: {}\n", escaped.join(" \\\n "));
            prop_assert_eq!(prerequisites(rule.as_bytes()).unwrap(), names);
        }
    }
}
