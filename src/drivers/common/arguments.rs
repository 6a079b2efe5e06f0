//! This file picks options out of a list of flags, for any tool whose options are spelled like gcc's.

use bstr::{BString, ByteSlice};

use crate::plan::{Arg, Stage};

/// These flags act only through the preprocessed text, so a key that holds the text can omit them.
pub const PREPROCESSOR_FLAGS: &[&str] = &["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter"];

/// A pattern that ends in `*` matches every flag with that prefix.
pub fn matches(flag: &[u8], pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => flag.starts_with_str(prefix),
        None => flag == pattern.as_bytes(),
    }
}

/// A stage's arguments without its source and the plan's files.
pub fn flags_of(stage: &Stage) -> Vec<BString> {
    let mut flags = Vec::new();
    for (index, arg) in stage.args.iter().enumerate() {
        let Arg::Text(text) = arg else { continue };
        let is_output = text == "-o" && matches!(stage.args.get(index + 1), Some(Arg::Path(..)));
        if !is_output {
            flags.push(text.clone());
        }
    }
    flags
}

/// A word for each argument. It is empty if the argument names one of the plan's files.
pub fn words_of(stage: &Stage) -> impl Iterator<Item = &[u8]> + Clone {
    stage
        .args
        .iter()
        .map(|arg| arg.text().map_or(&b""[..], |text| text))
}

/// Says for each word whether it belongs to one of the options in `names`. With the name `-D`, that
/// holds for `-DX` and for both words of `-D X`.
pub fn mask<'a>(flags: impl IntoIterator<Item = &'a [u8]>, names: &[&str]) -> Vec<bool> {
    /// What the previous word makes of the next one.
    enum Next {
        Flag,
        ValueOfNamedOption,
        /// What follows `-Xassembler` and its like is not the compiler's own flag.
        ForAnotherProgram,
    }

    let mut mask = Vec::new();
    let mut next = Next::Flag;
    for flag in flags {
        let is_named = match next {
            Next::ValueOfNamedOption => {
                mask.push(true);
                next = Next::Flag;
                continue;
            }
            Next::ForAnotherProgram => false,
            Next::Flag => names.iter().any(|name| flag.starts_with_str(name)),
        };
        mask.push(is_named);
        next = if is_named && names.iter().any(|name| flag == name.as_bytes()) {
            Next::ValueOfNamedOption
        } else if flag.starts_with(b"-X") {
            Next::ForAnotherProgram
        } else {
            Next::Flag
        };
    }
    mask
}

/// Returns the flags without the options in `names` and their values.
pub fn without(flags: &[BString], names: &[&str]) -> Vec<BString> {
    let is_named = mask(flags.iter().map(|flag| flag.as_slice()), names);
    flags
        .iter()
        .zip(is_named)
        .filter(|(_, is_named)| !is_named)
        .map(|(flag, _)| flag.clone())
        .collect()
}

/// Returns every part of a flag that could name a file that the tool reads: the whole flag, what
/// follows each `=`, and each item of a list with commas. A part may come more than once.
pub fn possible_file_names(flag: &[u8]) -> impl Iterator<Item = &[u8]> {
    const MAX_PATH_BYTES: usize = 4096;
    let items = flag.split_str(",");
    let whole_and_items = std::iter::once(flag).chain(items);
    whole_and_items
        .flat_map(|part| {
            let tail = &part[part.len().saturating_sub(MAX_PATH_BYTES + 1)..];
            let values = tail.find_iter("=").map(move |at| &tail[at + 1..]);
            std::iter::once(part).chain(values)
        })
        .map(|part| part.strip_prefix(b"@").unwrap_or(part))
        .filter(|part| !part.is_empty() && !part.starts_with(b"-"))
}

/// Splits `name=value`. A word without `=` is a name with no value.
pub fn split_at_equals(word: &[u8]) -> (&[u8], Option<&[u8]>) {
    match word.split_once_str("=") {
        Some((name, value)) => (name, Some(value)),
        None => (word, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Vec<BString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_long_list_of_values_gives_few_names_for_each() {
        let flag = "a=b,".repeat(100_000);
        assert!(possible_file_names(flag.as_bytes()).count() < 300_000);
    }

    #[test]
    fn preprocessor_flags_go_with_their_values() {
        assert_eq!(
            without(
                &flags("-D A -DB -I -D -O2 -Xassembler -Ix"),
                PREPROCESSOR_FLAGS
            ),
            flags("-O2 -Xassembler -Ix")
        );
    }
}
