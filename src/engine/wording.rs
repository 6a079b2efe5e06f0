//! This file turns the names that nvcache uses inside into those that a user knows, for `explain`.

use std::path::Path;

use bstr::{BString, ByteSlice};

use crate::base::os::{as_bytes, as_path, normalized};
use crate::config::Config;
use crate::inputs::bases::{AUTO, TOKEN_START};
use crate::plan::{CANONICAL_PREFIX, Call, TEMPORARY_PREFIX, WORKSPACE_TOKEN};
use crate::report::causes::Wording;

impl Wording for Call<'_> {
    fn plain(&self, text: &[u8]) -> BString {
        let local = self.bases.local(text);
        let without_scratch = local.replace(format!("{WORKSPACE_TOKEN}/"), "");
        // A token is left where an earlier call had a base that this one lacks.
        let text = with_tokens_as(
            "(elsewhere)",
            &without_scratch.replace(CANONICAL_PREFIX, ""),
        );
        let words = text
            .split_str(" ")
            .map(|word| without_dots(word, self.cwd()));
        bstr::join(" ", words).into()
    }

    fn advice_on_moving(&self) -> Option<&'static str> {
        advice_on_moving(self.config)
    }
}

pub fn advice_on_moving(config: &Config) -> Option<&'static str> {
    match &config.basedirs[..] {
        [] => Some("set NVCACHE_BASEDIRS=auto to share between directories"),
        listed if listed.iter().any(|base| base == AUTO) => None,
        _ => Some("add it, or auto, to NVCACHE_BASEDIRS to share between directories"),
    }
}

/// Turns each path such as `/tmp/x/tmpxft_00000b6d_00000000-6_a.ptx` into the name at its end.
pub fn without_temporary_names(text: &str) -> String {
    let words = text
        .split(' ')
        .map(|word| match word.rsplit_once(TEMPORARY_PREFIX) {
            Some((_, numbered)) => numbered.splitn(3, '_').last().unwrap_or(numbered),
            None => word,
        });
    words.collect::<Vec<_>>().join(" ")
}

pub fn with_tokens_as(replacement: &str, text: &[u8]) -> Vec<u8> {
    let mut parts = text.split_str(TOKEN_START);
    let mut plain = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        plain.extend(replacement.as_bytes());
        plain.extend(part.split_once_str(">").map_or(part, |(_, rest)| rest));
    }
    plain
}

/// Resolves the `.` and `..` of a path, which may follow a flag.
fn without_dots(word: &[u8], cwd: &Path) -> BString {
    if !word.contains_str("./") && !word.contains_str("/..") && !word.ends_with(b"I..") {
        return word.into();
    }
    let flag_length = match word.first() {
        Some(b'-') => word.find_byteset("./").unwrap_or(0),
        _ => 0,
    };
    let (flag, path) = word.split_at(flag_length);
    let mut path = normalized(as_path(path.strip_prefix(b"./").unwrap_or(path)));
    if path.starts_with("..") {
        path = normalized(&cwd.join(path));
    }
    [flag, as_bytes(&path)].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::CallFixture;

    #[test]
    fn no_token_temporary_name_or_dots_are_left() {
        let fixture = CallFixture::new(&[("NVCACHE_BASEDIRS", "/src")]);
        let call = fixture.call();
        let scratch_file = format!("{WORKSPACE_TOKEN}/{CANONICAL_PREFIX}a.ptx");
        for (inside, plain) in [
            ("<nvcache-base-0>/a/../b.h", "/src/b.h"),
            ("-I<nvcache-base-7p>/inc", "-I(elsewhere)/inc"),
            (&scratch_file, "a.ptx"),
            ("./inc/./x/../b.h", "inc/b.h"),
            ("-DA=1.5", "-DA=1.5"),
        ] {
            assert_eq!(call.plain(inside.as_bytes()), plain);
        }
        assert_eq!(without_dots(b"-I../inc", Path::new("/p/b")), "-I/p/inc");
        let line = "cp /tmp/x/tmpxft_00000b6d_00000000-6_a_b.ptx c";
        assert_eq!(without_temporary_names(line), "cp a_b.ptx c");
    }

    /// Reading the long name again for each `..` would take far longer than anyone waits.
    #[test]
    fn a_huge_path_loses_its_dots() {
        let name = "n".repeat(1_000_000);
        let path = format!("{name}{}", "/x/..".repeat(500_000));
        assert!(without_dots(path.as_bytes(), Path::new("/")) == name);
    }
}
