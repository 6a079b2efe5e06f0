//! What must still be true for a stored entry to apply.

use std::path::Path;

use bstr::BString;
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, Mode};
use serde::{Deserialize, Serialize};

use super::digests::{Digests, Stamp};
use crate::digest::Digest;
use crate::key::bases::Bases;
use crate::os::{Env, as_path};

/// Paths are portable, and relative ones are relative to the call's directory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub directories: Vec<Directory>,
    /// Those of the files that are programs, for `explain`.
    pub tools: Vec<BString>,
    pub searches: Vec<Search>,
    pub timestamps: Vec<Timestamp>,
    pub twins: Vec<Twins>,
    /// The entry has messages, which look this way.
    pub presentation: Option<Digest>,
    /// The entry names this checkout's base directories.
    pub checkout: Option<Digest>,
    /// The digest of a stage's inputs with their line numbers, and whether the result depends on those.
    pub positions: Option<(Digest, bool)>,
}

/// Lists are packed into single strings: a thousand small allocations would be a large part of a hit.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub path: BString,
    /// Each name ends in a NUL.
    names: BString,
    digests: BString,
    absent: BString,
}

impl Directory {
    pub fn new(path: BString) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    /// `None` for a name that is absent.
    pub fn add(&mut self, name: &[u8], digest: Option<Digest>) {
        let list = if digest.is_some() {
            &mut self.names
        } else {
            &mut self.absent
        };
        list.extend(name.iter().chain(b"\0"));
        self.digests
            .extend(digest.iter().flat_map(|digest| digest.0));
    }

    pub fn files(&self) -> impl Iterator<Item = (&[u8], Digest)> {
        self.names
            .split(|&byte| byte == 0)
            .zip(self.digests.as_chunks().0.iter().copied().map(Digest))
    }
}

/// What the caller's `PATH` or `LD_LIBRARY_PATH` gave for a name. The lists themselves differ from job to job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Search {
    pub variable: String,
    pub name: BString,
    pub found: Option<BString>,
}

/// A file's mtime and size, where an output records them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp {
    pub path: BString,
    pub found: Option<(u64, u64)>,
}

/// Paths to one content with `#pragma once`. Two count as one header for clang if they are one file, and for gcc
/// if their mtimes are in the same second.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Twins {
    pub paths: Vec<BString>,
    /// For each, the first that is the same file, and the first with the same mtime.
    pub likeness: Vec<[Option<usize>; 2]>,
}

impl Twins {
    pub fn likeness(stamps: &[Stamp]) -> Vec<[Option<usize>; 2]> {
        let firsts = |stamp: &Stamp| {
            let same_file = stamps.iter().position(|other| other.is_same_file(stamp));
            [
                same_file,
                stamps
                    .iter()
                    .position(|other| other.mtime.0 == stamp.mtime.0),
            ]
        };
        stamps.iter().map(firsts).collect()
    }
}

/// The disk as one call sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub digests: &'a Digests,
    pub cwd: &'a Path,
    pub env: &'a Env,
    pub bases: &'a Bases,
    pub presentation: Digest,
}

impl View<'_> {
    pub fn search(&self, variable: &str, name: &[u8]) -> Search {
        let mut candidates = self
            .env
            .candidates(variable, name)
            .map(|path| self.cwd.join(path));
        let path = candidates.find(|path| {
            if variable == "PATH" {
                crate::os::is_executable(path)
            } else {
                path.is_file()
            }
        });
        let found = path.map(|path| self.bases.portable(crate::os::as_bytes(&path)));
        Search {
            variable: variable.into(),
            name: name.into(),
            found,
        }
    }

    pub fn timestamp(&self, portable: &[u8]) -> Timestamp {
        Timestamp {
            path: portable.into(),
            found: self
                .stamp(portable)
                .map(|stamp| (stamp.mtime.0 as u64, stamp.size)),
        }
    }

    fn stamp(&self, portable: &[u8]) -> Option<Stamp> {
        Stamp::of(&self.cwd.join(as_path(&self.bases.local(portable))))
    }

    fn are_as_alike(&self, twins: &Twins) -> bool {
        let stamps: Vec<Stamp> = twins
            .paths
            .iter()
            .filter_map(|path| self.stamp(path))
            .collect();
        Twins::likeness(&stamps) == twins.likeness
    }

    /// Checks all but the positions.
    pub fn satisfies(&self, condition: &Condition) -> bool {
        // Compilers not seen before take longest, and are hashed side by side once all else holds.
        let mut large = Vec::new();
        condition
            .presentation
            .is_none_or(|presentation| presentation == self.presentation)
            && condition
                .checkout
                .is_none_or(|checkout| checkout == self.bases.identity())
            && condition
                .timestamps
                .iter()
                .all(|timestamp| *timestamp == self.timestamp(&timestamp.path))
            && condition
                .directories
                .iter()
                .all(|directory| self.is_unchanged(directory, &mut large))
            && condition.twins.iter().all(|twins| self.are_as_alike(twins))
            && std::thread::scope(|scope| {
                let checks = large.iter().map(|(path, stamp, digest)| {
                    scope.spawn(|| self.digests.of(path, *stamp) == Some(*digest))
                });
                checks
                    .collect::<Vec<_>>()
                    .into_iter()
                    .all(|check| check.join().unwrap_or(false))
            })
            && condition
                .searches
                .iter()
                .all(|search| *search == self.search(&search.variable, &search.name))
    }

    fn is_unchanged(
        &self,
        directory: &Directory,
        large: &mut Vec<(std::path::PathBuf, Stamp, Digest)>,
    ) -> bool {
        let path = self.cwd.join(as_path(&self.bases.local(&directory.path)));
        let opened = match fcntl::open(
            &path,
            OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
            Mode::empty(),
        ) {
            Ok(opened) => opened,
            Err(error) => {
                return directory.names.is_empty()
                    && matches!(error, Errno::ENOENT | Errno::ENOTDIR);
            }
        };
        let is_same = |(name, digest): (&[u8], Digest)| {
            let Ok(stamp) =
                stat::fstatat(&opened, as_path(name), AtFlags::empty()).map(Stamp::from)
            else {
                return false;
            };
            match self.digests.remembered(stamp) {
                Some(known) => known == digest,
                None if stamp.size > 8 << 20 && large.len() < 16 => {
                    large.push((path.join(as_path(name)), stamp, digest));
                    true
                }
                None => self.digests.of(&path.join(as_path(name)), stamp) == Some(digest),
            }
        };
        directory.files().all(is_same)
            && (directory.absent.is_empty() || self.digests.all_absent(&opened, &directory.absent))
    }
}

impl Condition {
    /// The same for equal conditions, whatever order their directories are checked in.
    pub fn identity(&self) -> Digest {
        let mut sorted = self.clone();
        sorted.directories.sort_by(|a, b| a.path.cmp(&b.path));
        Digest::of(&crate::codec::encode(&sorted))
    }

    /// Each regular file's portable path and digest.
    pub fn files(&self) -> impl Iterator<Item = (BString, Digest)> + '_ {
        self.directories.iter().flat_map(|directory| {
            let files = directory
                .files()
                .filter(|(_, digest)| *digest != Digest::default());
            files.map(|(name, digest)| (crate::os::concat(&[&directory.path, name]), digest))
        })
    }
}
