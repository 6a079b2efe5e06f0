//! This file lets checkouts in different places share entries. A base is a directory whose location
//! should not matter, and keys and stored text hold a token in its place.
//!
//! A path under a base has three forms:
//!
//! - local, as the caller knows it: `/home/me/repo/a.cu`
//! - portable, in keys and in the store: `<nvcache-base-0>/a.cu`
//! - relative, in outputs: `./a.cu`

use std::cmp::Reverse;
use std::path::Path;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::{memchr_iter, memmem};

pub use super::paths::replace_path;
use super::roots;
use crate::digest::Digest;
use crate::os::{as_bytes, as_path, concat};

#[derive(Default)]
pub struct Bases {
    /// The longest comes first, so that a base inside another one wins.
    spellings: Vec<Spelling>,
}

/// One way to write a base. Each base has two: as it was given, and with its links resolved.
/// A base with a byte outside ASCII also has the garbled form of each.
struct Spelling {
    path: BString,
    token: String,
    base_number: usize,
}

impl Bases {
    /// `configured` holds directories, or the word `auto`. The other arguments describe the call,
    /// and are what `auto` finds its directories from.
    pub fn new(
        configured: &[BString],
        cwd: &Path,
        program: &Path,
        source: Option<&[u8]>,
        words: &[BString],
    ) -> Self {
        let mut directories = Vec::new();
        for setting in configured {
            if setting == "auto" {
                directories.extend(roots::discover(cwd, program, source, words));
            } else {
                directories.push(setting.clone());
            }
        }
        let mut bases = Self::default();
        for directory in directories {
            if can_be_base(&directory) && !bases.is_base(&directory) {
                bases.add(directory);
            }
        }
        bases
            .spellings
            .sort_by_key(|spelling| Reverse(spelling.path.len()));
        bases
    }

    fn add(&mut self, directory: BString) {
        let base_number = self.spellings.last().map_or(0, |last| last.base_number + 1);
        let physical = match as_path(&directory).canonicalize() {
            Ok(resolved) => as_bytes(&resolved).into(),
            Err(_) => directory.clone(),
        };
        for (path, letter) in [(directory, ""), (physical, "p")] {
            let mut add = |path: BString, letters: &str| {
                self.spellings.push(Spelling {
                    path,
                    token: format!("<nvcache-base-{base_number}{letters}>"),
                    base_number,
                });
            };
            add(path.clone(), letter);
            if !path.is_ascii() {
                add(garbled(&path), &format!("{letter}g"));
            }
        }
    }

    pub fn paths(&self) -> impl DoubleEndedIterator<Item = &BString> {
        self.spellings.iter().map(|spelling| &spelling.path)
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn is_base(&self, directory: &[u8]) -> bool {
        self.paths().any(|path| path == directory)
    }

    /// Returns a digest that tells this checkout from every other.
    pub fn identity(&self) -> Digest {
        Digest::of_parts(self.paths())
    }

    /// Returns a digest that is equal only for bases which give every path the same token.
    pub fn identity_with_tokens(&self) -> Digest {
        let tokens = self.spellings.iter().map(|spelling| &spelling.token);
        Digest::of_parts([self.identity(), Digest::of_parts(tokens)])
    }

    /// Whether a tool may print a base in a form that is not its path. Tools escape or drop bytes
    /// outside ASCII, each in its own way.
    pub fn can_be_garbled(&self) -> bool {
        let is_printable = |byte: &u8| (b' '..=b'~').contains(byte);
        !self.paths().all(|path| path.iter().all(is_printable))
    }

    /// The tokens that stand for garbled paths. Checkouts share entries only if they have the same.
    pub fn garbled_tokens(&self) -> String {
        let tokens = self
            .spellings
            .iter()
            .map(|spelling| spelling.token.as_str());
        let mut garbled: Vec<&str> = tokens.filter(|token| token.ends_with("g>")).collect();
        garbled.sort_unstable();
        garbled.concat()
    }

    /// Whether the local path of any base occurs in `text`.
    pub fn is_named_in(&self, text: &[u8]) -> bool {
        self.paths().any(|path| memmem::find(text, path).is_some())
    }

    /// Turns the local paths in `text` into portable ones.
    pub fn portable(&self, text: &[u8]) -> BString {
        let mut text = BString::from(text);
        for spelling in &self.spellings {
            text = replace_path(text, &spelling.path, spelling.token.as_bytes());
        }
        text
    }

    /// Turns portable paths into local ones.
    pub fn local(&self, portable: &[u8]) -> BString {
        self.replace_tokens(portable, |spelling| spelling.path.clone())
    }

    /// Turns portable paths into relative ones.
    pub fn relative(&self, portable: &[u8]) -> BString {
        self.replace_tokens(portable, |_| ".".into())
    }

    /// Like [`Self::relative`], but files of the same name under different bases stay different.
    pub fn distinct_relative(&self, portable: &[u8]) -> BString {
        self.replace_tokens(portable, |spelling| match spelling.base_number {
            0 => ".".into(),
            number => format!("./.base{number}").into(),
        })
    }

    fn replace_tokens(&self, text: &[u8], replacement: impl Fn(&Spelling) -> BString) -> BString {
        let mut replaced = Vec::with_capacity(text.len());
        let mut copied_up_to = 0;
        for start in memchr_iter(b'<', text) {
            let is_here = |spelling: &&Spelling| text[start..].starts_with_str(&spelling.token);
            if let Some(spelling) = self.spellings.iter().find(is_here) {
                replaced.push_str(&text[copied_up_to..start]);
                replaced.push_str(replacement(spelling));
                copied_up_to = start + spelling.token.len();
            }
        }
        replaced.push_str(&text[copied_up_to..]);
        replaced.into()
    }

    /// Returns the flags that make the host compiler write relative paths. `kind` is `macro` or
    /// `debug`. The compiler uses the last flag that fits, so the longest base comes last.
    pub fn prefix_maps(&self, kind: &str) -> Vec<BString> {
        let flag = format!("-f{kind}-prefix-map=");
        let shortest_first = self.paths().rev();
        let mut maps: Vec<_> = shortest_first
            .map(|path| concat(&[flag.as_bytes(), path, b"/=./"]))
            .collect();
        maps.dedup();
        maps
    }
}

/// The front ends of CUDA 13.5 write a byte outside ASCII as three octal digits, with no backslash.
fn garbled(path: &[u8]) -> BString {
    let mut garbled = BString::default();
    for &byte in path {
        if byte.is_ascii() {
            garbled.push(byte);
        } else {
            garbled.push_str(format!("{byte:03o}"));
        }
    }
    garbled
}

/// `/` would match every path. Line markers escape quotes, backslashes and newlines, and an `=`
/// would end the path in a prefix map.
fn can_be_base(directory: &[u8]) -> bool {
    directory.len() > 1 && directory.find_byteset("\"\\=\n").is_none()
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
}
