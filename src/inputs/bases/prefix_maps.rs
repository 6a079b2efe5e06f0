//! This file reads the flags with which a user has the host compiler rewrite paths, such as
//! `-ffile-prefix-map=OLD=NEW`.

use bstr::{BString, ByteSlice};

const FLAG_ENDING: &str = "-prefix-map=";

/// Where a rewritten path goes.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Target {
    /// `__FILE__` and its relatives.
    Macro,
    Debug,
}

#[derive(Clone, PartialEq, Debug)]
pub struct PrefixMap {
    pub target: Target,
    pub old: BString,
}

impl Target {
    /// The start of the flag for this target alone.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Macro => "-fmacro-prefix-map=",
            Self::Debug => "-fdebug-prefix-map=",
        }
    }
}

/// Finds the maps anywhere in the words, since one word of nvcc can hold several flags.
pub fn find(words: &[BString]) -> Vec<PrefixMap> {
    let mut maps = Vec::new();
    for word in words {
        for at in word.find_iter(FLAG_ENDING) {
            let targets: &[Target] = match &word[..at] {
                start if start.ends_with(b"-ffile") => &[Target::Macro, Target::Debug],
                start if start.ends_with(b"-fmacro") => &[Target::Macro],
                start if start.ends_with(b"-fdebug") => &[Target::Debug],
                _ => continue,
            };
            let value = &word[at + FLAG_ENDING.len()..];
            let old = value.split_str("=").next().unwrap_or_default();
            maps.extend(targets.iter().map(|&target| PrefixMap {
                target,
                old: old.into(),
            }));
        }
    }
    maps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_flags_gives_each_map() {
        let word =
            "-Xcompiler=-ffile-prefix-map=/a=.,-fprofile-prefix-map=/b=.,-fdebug-prefix-map=/c=/d";
        let expected = [
            (Target::Macro, "/a".into()),
            (Target::Debug, "/a".into()),
            (Target::Debug, "/c".into()),
        ];
        let expected = expected.map(|(target, old)| PrefixMap { target, old });
        assert_eq!(find(&[word.into()]), expected);
    }
}
