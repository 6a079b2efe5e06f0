//! This file lets checkouts in different places share entries. A base is a directory whose location
//! should not matter, and keys and stored text hold a token in its place.
//!
//! A path under a base has three forms:
//!
//! - local, as the caller knows it: `/home/me/repo/a.cu`
//! - portable, in keys and in the store: `<nvcache-base-0>/a.cu`
//! - relative, in outputs: `./a.cu`

pub mod paths;
pub mod prefix_maps;
pub mod roots;
mod tops;

use std::cmp::Reverse;
use std::path::Path;

use bstr::{BString, ByteSlice, ByteVec};
use memchr::{memchr_iter, memmem};
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::fields::{Fields, Label};
use crate::base::os::{as_bytes, as_path, concat};
pub use paths::replace_path;
use prefix_maps::{PrefixMap, Target};
use roots::Places;

/// The setting that has nvcache find the bases.
pub const AUTO: &str = "auto";
/// Every token is this, a number, perhaps some letters, and `>`.
pub const TOKEN_START: &str = "<nvcache-base-";

#[derive(Clone, Default)]
pub struct Bases {
    list: Vec<(&'static str, BString)>,
    /// The longest comes first, so that a base inside another one wins.
    spellings: Vec<Spelling>,
    /// The prefix maps on the command line, which win over nvcache's own.
    users_maps: Vec<PrefixMap>,
}

/// A base that must be where it was, because a file spells out its path. This type is stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pin {
    token: String,
    path: BString,
}

/// One way to write a base. Each base has two: as it was given, and with its links resolved.
/// A base with a byte outside ASCII also has the garbled form of each.
#[derive(Clone)]
struct Spelling {
    path: BString,
    token: String,
    base_number: usize,
    /// The path is as short as `/src` or `/io`, and so occurs by chance in `./src/a.cu` and
    /// `bits/ios_base.h`. Such places are ignored, unless a macro may have pasted the path there.
    is_common_word: bool,
}

impl Spelling {
    fn is_named_in(&self, text: &[u8]) -> bool {
        let is_by_chance = |start: usize| {
            self.is_common_word
                && paths::is_inside_longer_path(text, start..start + self.path.len())
        };
        memmem::find_iter(text, &self.path).any(|start| !is_by_chance(start))
    }
}

impl Bases {
    /// `configured` holds directories, or the word `auto`, which finds them from `places`.
    pub fn new(configured: &[BString], places: &Places) -> Self {
        let mut bases = Self::default();
        for directory in configured.iter().filter(|setting| *setting != AUTO) {
            bases.add(directory.clone(), bases.list.len(), "listed");
        }
        if configured.iter().any(|setting| setting == AUTO) {
            let listed: Vec<&Path> = bases.paths().map(|path| as_path(path)).collect();
            let first_number = bases.list.len();
            for (role, directory) in roots::discover(places, &listed) {
                let number = first_number + role.number();
                bases.add(as_bytes(&directory).into(), number, role.name());
            }
        }
        for spelling in &mut bases.spellings {
            let path = &spelling.path;
            let may_be_macro = |word: &BString| word.contains(&b'=') && word.contains_str(path);
            spelling.is_common_word =
                path.rfind_byte(b'/') == Some(0) && !places.words.iter().any(may_be_macro);
        }
        if !bases.is_empty() {
            bases.users_maps = prefix_maps::find(places.words);
        }
        bases
            .spellings
            .sort_by_key(|spelling| Reverse(spelling.path.len()));
        bases
    }

    fn add(&mut self, directory: BString, base_number: usize, role: &'static str) {
        if !can_be_base(&directory) || self.is_base(&directory) {
            return;
        }
        self.list.push((role, directory.clone()));
        let physical = match as_path(&directory).canonicalize() {
            Ok(resolved) => as_bytes(&resolved).into(),
            Err(_) => directory.clone(),
        };
        for (path, letter) in [(directory, ""), (physical, "p")] {
            let mut add = |path: BString, letters: &str| {
                self.spellings.push(Spelling {
                    path,
                    token: format!("{TOKEN_START}{base_number}{letters}>"),
                    base_number,
                    is_common_word: false,
                });
            };
            add(path.clone(), letter);
            if !path.is_ascii() {
                add(garbled(&path), &format!("{letter}g"));
            }
        }
    }

    /// Each base as it was given or found, after the name of its role.
    pub fn list(&self) -> &[(&'static str, BString)] {
        &self.list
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

    /// Returns the tokens of garbled paths. Checkouts share entries only if these are equal.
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
        self.spellings.iter().any(|it| it.is_named_in(text))
    }

    /// The bases whose local paths occur in `text`.
    pub fn pins_for(&self, text: &[u8]) -> impl Iterator<Item = Pin> {
        let named = self.spellings.iter().filter(|it| it.is_named_in(text));
        named.map(|spelling| Pin {
            token: spelling.token.clone(),
            path: spelling.path.clone(),
        })
    }

    pub fn has_in_place(&self, pin: &Pin) -> bool {
        self.local(pin.token.as_bytes()) == pin.path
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

    /// Returns the flags that make the host compiler write relative paths. gcc uses the last flag
    /// that fits, so the longest base comes last.
    pub fn prefix_maps(&self, target: Target) -> Vec<BString> {
        let shortest_first = self.paths().rev();
        let mut maps: Vec<_> = shortest_first
            .filter(|path| self.is_made_relative(path, target))
            .map(|path| concat(&[target.flag().as_bytes(), path, b"/=./"]))
            .collect();
        maps.dedup();
        maps
    }

    /// Whether nvcache's own maps decide how a path under a base is written, and not the user's.
    pub fn is_made_relative(&self, path: &[u8], target: Target) -> bool {
        let is_users = |map: &PrefixMap| map.target == target && rest_after(map, path).is_some();
        !self.users_maps.iter().any(is_users)
    }

    /// Adds what the user's maps leave of each base's path, since that reaches the output.
    pub fn add_mapped_places(&self, fields: &mut Fields) {
        for map in &self.users_maps {
            for spelling in &self.spellings {
                if let Some(rest) = rest_after(map, &spelling.path) {
                    let name = format!("what a prefix map leaves of {}", spelling.token);
                    fields.text(Label::Path, name, rest);
                }
            }
        }
    }

    /// Whether a map applies to a base, but is not on the command line, as when a wrapper adds it.
    pub fn is_mapped_unseen(&self, map: &PrefixMap) -> bool {
        let overlaps = |path: &BString| map.old.starts_with(path) || path.starts_with(&map.old);
        self.paths().any(overlaps) && !self.users_maps.contains(map)
    }
}

/// Returns the directory's path without the map's prefix, or `None` if it does not start with that.
fn rest_after(map: &PrefixMap, directory: &[u8]) -> Option<BString> {
    let with_slash = concat(&[directory, b"/"]);
    with_slash.strip_prefix(&map.old[..]).map(BString::from)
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

    fn listed(directories: &[BString], words: &[BString]) -> Bases {
        let places = Places {
            cwd: Path::new("/"),
            cwd_name: Path::new("/"),
            program: Path::new("nvcc"),
            source: None,
            output: None,
            words,
            env: &Default::default(),
        };
        Bases::new(directories, &places)
    }

    #[test]
    fn a_short_base_is_not_seen_inside_other_paths_unless_a_macro_holds_it() {
        let by_chance = b"\"./io/a.cu\" <nvcache-base-0>/io/a.h /usr/io/b.h /iostream";
        let bases = listed(&["/io".into()], &["-I/io".into()]);
        assert!(!bases.is_named_in(by_chance));
        assert!(bases.is_named_in(b"\"/io/a.cu\"") && bases.is_named_in(b"\0x/io\0"));
        assert!(listed(&["/io".into()], &["-DA=/io".into()]).is_named_in(by_chance));
    }

    #[test]
    fn only_whole_paths_are_replaced() {
        let bases = listed(&["/no/src".into(), "/no/src/inner".into()], &[]);
        let text = b"-I/no/src/a \x1b[01m/no/src/inner/b /usr/no/src/c /no/src2/d x=/no/src";
        let portable = bases.portable(text);
        assert_eq!(
            bases.relative(&portable),
            "-I./a \x1b[01m./b /usr/no/src/c /no/src2/d x=."
        );
        assert_eq!(bases.local(&portable), text.as_bstr());
    }
}
