//! This file defines conditions. A condition says what must still be true for a stored entry to apply.
//!
//! These types are stored, so the order and the types of their fields must not change.

use std::collections::HashMap;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::links::ResolvedPath;
use super::scan::Scan;
use super::stamp::Stamp;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::os::concat;

/// Paths are portable, and relative ones are relative to the call's directory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub directories: Vec<Directory>,
    /// Those of the files that are programs, for `explain`.
    pub tools: Vec<BString>,
    pub searches: Vec<Search>,
    pub timestamps: Vec<Timestamp>,
    pub twins: Vec<Twins>,
    /// If the entry has messages: a digest of the locale and the terminal that they were made for.
    pub presentation: Option<Digest>,
    /// If the entry holds a path under a base: a digest of the bases of its checkout.
    pub checkout: Option<Digest>,
    pub positions: Option<Positions>,
}

/// The condition of a call's record. A stage needs less, because its key is made from the
/// preprocessed text, which shows where every search led.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallCondition {
    pub files: Condition,
    /// Where the paths of those files lead, sorted.
    pub links: Vec<ResolvedPath>,
    pub scans: Vec<Scan>,
    pub contents: Vec<Contents>,
}

/// All the names in a directory, for a program that chooses among whatever it finds there.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Contents {
    pub path: BString,
    /// `None` if the directory is missing.
    pub names: Option<Digest>,
}

/// The line numbers that a stage's entry was made with, where its key leaves them out.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    /// A digest of the stage's inputs with their line numbers.
    pub inputs: Digest,
    /// Whether the result depends on the line numbers.
    pub matter: bool,
}

/// What must be in one directory, and what must not.
///
/// The lists are packed into single strings, because a thousand small allocations would be a large
/// part of a hit.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// It ends in a slash, or is empty for the call's own directory.
    pub path: BString,
    /// Each name ends in a NUL.
    names: BString,
    /// 32 bytes for each name. They are zero for a directory.
    digests: BString,
    /// Each name ends in a NUL.
    absent: BString,
}

/// What the caller's `PATH` or `LD_LIBRARY_PATH` gave for a name. The lists themselves are left out,
/// because they differ from job to job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Search {
    pub variable: String,
    pub name: BString,
    pub found: Option<BString>,
}

/// A file's mtime and size, for an output that records them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp {
    pub path: BString,
    pub found: Option<(u64, u64)>,
}

/// Several paths to one content that has `#pragma once`. clang treats two of them as the same header
/// if they are one file, and gcc does if their mtimes are in the same second.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Twins {
    pub paths: Vec<BString>,
    /// For each path: the first path that is the same file, and the first with the same mtime.
    pub likeness: Vec<[Option<usize>; 2]>,
}

impl Condition {
    /// A digest that is the same for equal conditions, in whatever order they check directories.
    pub fn identity(&self) -> Digest {
        let mut sorted = self.clone();
        sorted.directories.sort_by(|a, b| a.path.cmp(&b.path));
        Digest::of(&codec::encode(&sorted))
    }

    /// Each regular file's portable path and digest.
    pub fn files(&self) -> impl Iterator<Item = (BString, Digest)> + '_ {
        self.directories.iter().flat_map(|directory| {
            let present = directory.present();
            let files = present.filter(|(_, digest)| *digest != Digest::default());
            files.map(|(name, digest)| (concat(&[&directory.path, name]), digest))
        })
    }
}

impl CallCondition {
    pub fn identity(&self) -> Digest {
        let rest = codec::encode(&(&self.links, &self.scans, &self.contents));
        Digest::of_parts([self.files.identity().as_ref(), &rest])
    }
}

impl Directory {
    pub fn new(path: BString) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    pub fn add_present(&mut self, name: &[u8], digest: Digest) {
        self.names.extend_from_slice(name);
        self.names.push(0);
        self.digests.extend_from_slice(&digest.0);
    }

    pub fn add_absent(&mut self, name: &[u8]) {
        self.absent.extend_from_slice(name);
        self.absent.push(0);
    }

    pub fn present(&self) -> impl Iterator<Item = (&[u8], Digest)> {
        let (digests, _) = self.digests.as_chunks();
        let names = self.names.split(|&byte| byte == 0);
        names.zip(digests.iter().copied().map(Digest))
    }

    pub fn absent(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.absent.split(|&byte| byte == 0);
        names.filter(|name| !name.is_empty())
    }
}

impl Twins {
    pub fn likeness(stamps: &[Stamp]) -> Vec<[Option<usize>; 2]> {
        let mut first_of_file = HashMap::new();
        let mut first_of_second = HashMap::new();
        let firsts = |(index, stamp): (usize, &Stamp)| {
            let same_file = *first_of_file.entry(stamp.identity()).or_insert(index);
            let same_second = *first_of_second.entry(stamp.mtime.0).or_insert(index);
            [Some(same_file), Some(same_second)]
        };
        stamps.iter().enumerate().map(firsts).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_many_twins_is_told_the_first_that_it_is_like() {
        let mut found = nix::sys::stat::stat("/").unwrap();
        let stamp = |index: u32| {
            found.st_ino = (index / 2).into();
            found.st_mtime = (index / 3).into();
            Stamp::from(found)
        };
        let stamps: Vec<Stamp> = (0..100_000).map(stamp).collect();
        let expected = (0..stamps.len()).map(|index| [Some(index / 2 * 2), Some(index / 3 * 3)]);
        assert!(Twins::likeness(&stamps).into_iter().eq(expected));
    }
}
