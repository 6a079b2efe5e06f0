//! Base directories: where a checkout happens to be. Keys and stored text hold a token in their place.
//!
//! A path has three forms: *local* (`/home/me/repo/a.cu`), *portable* (`<nvcache-base-0>/a.cu`) and, in outputs,
//! *relative* (`./a.cu`).

use std::path::Path;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::memmem;

use crate::digest::Digest;
use crate::os::{as_bytes, as_path, concat};

const TOKEN: &str = "<nvcache-base-";

#[derive(Default)]
pub struct Bases {
    /// Each spelling of a base and its token, the longest first.
    spellings: Vec<(BString, String)>,
}

impl Bases {
    /// `words` are searched for temporary build directories, and `source` for its repository.
    pub fn new(
        configured: &[BString],
        cwd: &Path,
        program: &Path,
        source: Option<&[u8]>,
        words: &[BString],
    ) -> Self {
        let mut roots: Vec<BString> = Vec::new();
        for base in configured {
            if base != "auto" {
                roots.push(base.clone());
                continue;
            }
            let source = source
                .map(as_path)
                .filter(|source| source.is_absolute())
                .and_then(Path::parent);
            roots.extend(
                source
                    .into_iter()
                    .chain([cwd])
                    .filter_map(outermost_repository),
            );
            roots.extend(
                [as_bytes(cwd).as_bytes()]
                    .into_iter()
                    .chain(words.iter().map(|word| &word[..]))
                    .filter_map(temporary_build_directory),
            );
            roots.extend(
                program
                    .ancestors()
                    .nth(2)
                    .filter(|toolkit| *toolkit != Path::new("/usr"))
                    .map(|toolkit| as_bytes(toolkit).into()),
            );
        }
        // Such characters are escaped in line markers, or end the old prefix in the compiler's flags.
        roots.retain(|root| root.len() > 1 && root.find_byteset("\"\\=\n").is_none());
        let mut spellings: Vec<(BString, String)> = Vec::new();
        for root in roots {
            if spellings.iter().all(|(known, _)| *known != root) {
                let index = spellings.len() / 2;
                let physical = as_path(&root)
                    .canonicalize()
                    .map_or(root.clone(), |path| as_bytes(&path).into());
                spellings.extend([
                    (root, format!("{TOKEN}{index}>")),
                    (physical, format!("{TOKEN}{index}p>")),
                ]);
            }
        }
        spellings.sort_by_key(|(spelling, _)| std::cmp::Reverse(spelling.len()));
        Self { spellings }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// Tells this checkout from every other.
    pub fn identity(&self) -> Digest {
        Digest::of_parts(self.spellings.iter().map(|(spelling, _)| spelling))
    }

    pub fn is_named_in(&self, text: &[u8]) -> bool {
        self.spellings
            .iter()
            .any(|(spelling, _)| memmem::find(text, spelling).is_some())
    }

    pub fn portable(&self, text: &[u8]) -> BString {
        self.spellings
            .iter()
            .fold(text.into(), |text, (spelling, token)| {
                replace_path(text, spelling, token.as_bytes())
            })
    }

    pub fn local(&self, portable: &[u8]) -> BString {
        self.replace_tokens(portable, |spelling, _| spelling.clone())
    }

    pub fn relative(&self, portable: &[u8]) -> BString {
        self.replace_tokens(portable, |_, _| ".".into())
    }

    /// Relative, but different for each base.
    pub fn distinct_relative(&self, portable: &[u8]) -> BString {
        self.replace_tokens(portable, |_, token| {
            match token[TOKEN.len()..].trim_end_matches(['p', '>']) {
                "0" => ".".into(),
                index => format!("./.base{index}").into(),
            }
        })
    }

    fn replace_tokens(
        &self,
        text: &[u8],
        replacement: impl Fn(&BString, &str) -> BString,
    ) -> BString {
        let (mut replaced, mut copied) = (BString::from(Vec::with_capacity(text.len())), 0);
        for at in memchr::memchr_iter(b'<', text) {
            if let Some((spelling, token)) = self
                .spellings
                .iter()
                .find(|(_, token)| text[at..].starts_with_str(token))
            {
                replaced.push_str(&text[copied..at]);
                replaced.push_str(replacement(spelling, token));
                copied = at + token.len();
            }
        }
        replaced.push_str(&text[copied..]);
        replaced
    }

    /// The host compiler's flags that make `kind` (`macro` or `debug`) paths relative. The last that fits wins.
    pub fn prefix_maps(&self, kind: &str) -> Vec<BString> {
        let mut maps: Vec<_> = self
            .spellings
            .iter()
            .rev()
            .map(|(spelling, _)| {
                concat(&[b"-f", kind.as_bytes(), b"-prefix-map=", spelling, b"/=./"])
            })
            .collect();
        maps.dedup();
        maps
    }

    pub fn is_base(&self, directory: &[u8]) -> bool {
        self.spellings
            .iter()
            .any(|(spelling, _)| spelling == directory)
    }
}

/// Replaces `path` where it is a whole path, or the leading directories of one.
pub fn replace_path(text: BString, path: &[u8], replacement: &[u8]) -> BString {
    let (mut replaced, mut copied) = (BString::default(), 0);
    for at in text.find_iter(path) {
        if starts_path(&text[..at]) && !text.get(at + path.len()).is_some_and(is_name_byte) {
            replaced.extend([&text[copied..at], replacement].concat());
            copied = at + path.len();
        }
    }
    if copied == 0 {
        return text;
    }
    replaced.push_str(&text[copied..]);
    replaced
}

fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-+~@".contains(byte) || !byte.is_ascii()
}

/// Whether a path can begin after this text: not in the middle of another, but after `-I` or a colour.
fn starts_path(before: &[u8]) -> bool {
    let run = before
        .iter()
        .rev()
        .take_while(|byte| is_name_byte(byte) || b"/>".contains(byte))
        .count();
    let (earlier, run) = before.split_at(before.len() - run);
    run.is_empty()
        || (!run.contains(&b'/')
            && (run.starts_with(b"-")
                || earlier.last().is_some_and(|byte| b"[;".contains(byte))
                    && earlier.contains(&0x1b)))
}

fn outermost_repository(directory: &Path) -> Option<BString> {
    let is_root = |candidate: &&Path| {
        [".git", ".hg", ".jj"]
            .iter()
            .any(|marker| candidate.join(marker).exists())
    };
    directory
        .ancestors()
        .filter(|candidate| candidate.parent().is_some())
        .filter(is_root)
        .last()
        .map(|root| as_bytes(root).into())
}

/// The path in `word`, up to the last directory that pip, uv, build or setuptools names at random.
fn temporary_build_directory(word: &[u8]) -> Option<BString> {
    let path = &word[word
        .find_byte(b'/')
        .filter(|&slash| starts_path(&word[..slash]))?..];
    let parts: Vec<&[u8]> = path.split_str("/").collect();
    let begins = |index: usize, prefixes: &[&str]| {
        prefixes
            .iter()
            .any(|prefix| parts[index].starts_with_str(prefix))
    };
    let end = (1..parts.len()).find_map(|index| {
        if begins(index, &["pip-install-", "pip-wheel-"]) && index + 1 < parts.len() {
            // The package's directory inside has a random ending too.
            Some(index + 1)
        } else if begins(index, &["sdists-v"]) {
            (index..parts.len()).find(|&inner| parts[inner] == b"src")
        } else {
            let is_random = begins(
                index,
                &[
                    "pip-req-build-",
                    "pip-build-env-",
                    "build-env-",
                    "build-via-sdist-",
                ],
            ) || (begins(index, &[".tmp"]) && begins(index - 1, &["builds-v"]))
                || (begins(index, &["tmp"])
                    && (parts[index].ends_with(b".build-temp")
                        || (parts[index].len() == 11
                            && parts.get(index + 1) == Some(&&b"build"[..]))));
            is_random.then_some(index)
        }
    })?;
    Some(bstr::join("/", &parts[..=end]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_replaced() {
        let bases = Bases::new(
            &["/no/src".into(), "/no/src/inner".into()],
            Path::new("/"),
            Path::new("nvcc"),
            None,
            &[],
        );
        let text = b"-I/no/src/a \x1b[01m/no/src/inner/b /usr/no/src/c /no/src2/d x=/no/src";
        let portable = bases.portable(text);
        assert_eq!(
            bases.relative(&portable),
            "-I./a \x1b[01m./b /usr/no/src/c /no/src2/d x=."
        );
        assert_eq!(bases.local(&portable), text.as_bstr());
    }

    #[test]
    fn temporary_build_directories_are_recognised() {
        for (word, base) in [
            (
                "-I/tmp/pip-req-build-x1/csrc",
                Some("/tmp/pip-req-build-x1"),
            ),
            (
                "/tmp/pip-install-ab/pkg_0f3/a.cu",
                Some("/tmp/pip-install-ab/pkg_0f3"),
            ),
            (
                "-I/h/.cache/uv/builds-v0/.tmpAb/lib/torch",
                Some("/h/.cache/uv/builds-v0/.tmpAb"),
            ),
            (
                "/h/uv/sdists-v9/pypi/p/1.0/Xy/src/a.cu",
                Some("/h/uv/sdists-v9/pypi/p/1.0/Xy/src"),
            ),
            (
                "/tmp/tmpab12cd34.build-temp/a.o",
                Some("/tmp/tmpab12cd34.build-temp"),
            ),
            ("/tmp/project/a.cu", None),
        ] {
            assert_eq!(
                temporary_build_directory(word.as_bytes()),
                base.map(Into::into),
                "{word}"
            );
        }
    }
}
