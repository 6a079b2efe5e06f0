//! Collects what a compile depends on, and notices if any of it changes meanwhile.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use nix::sys::stat;

use super::condition::{Condition, Directory, Search, Timestamp, Twins, View};
use super::digests::Stamp;
use crate::digest::Digest;
use crate::os::{as_path, file_name};

/// Paths are local, and spelled as the compiler spells them.
#[derive(Clone)]
pub struct Observer<'a> {
    pub view: View<'a>,
    /// `None` for what is absent.
    seen: BTreeMap<BString, Option<(Stamp, Digest)>>,
    searches: BTreeSet<Search>,
    tools: BTreeSet<BString>,
    pub timestamps: BTreeSet<Timestamp>,
    /// The contents that have `#pragma once`.
    pub read_once: HashSet<Digest>,
    /// Why the observations cannot stand in for running the preprocessor.
    doubt: Option<String>,
}

impl<'a> Observer<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self {
            view,
            seen: BTreeMap::new(),
            searches: BTreeSet::new(),
            tools: BTreeSet::new(),
            timestamps: BTreeSet::new(),
            read_once: HashSet::new(),
            doubt: None,
        }
    }

    /// A copy that only watches the files for changes.
    pub fn only_files(&self) -> Self {
        Self {
            seen: self.seen.clone(),
            ..Self::new(self.view)
        }
    }

    pub fn resolve(&self, path: &[u8]) -> PathBuf {
        self.view.cwd.join(as_path(path))
    }

    pub fn doubt(&mut self, why: impl Into<String>) {
        self.doubt.get_or_insert(why.into());
    }

    /// Notes what is at `path`, and returns its digest if it is a regular file.
    pub fn file(&mut self, path: &[u8]) -> Option<Digest> {
        if !self.seen.contains_key(path.as_bstr()) {
            let resolved = self.resolve(path);
            let Some(stamp) = Stamp::of(&resolved).filter(|_| !file_name(path).is_empty()) else {
                self.absent(path);
                return None;
            };
            let digest = self.view.digests.of(&resolved, stamp);
            if digest.is_none() || !(stamp.is_file() || stamp.is_directory()) {
                self.doubt(format!(
                    "{} is changing, unreadable or no regular file",
                    path.as_bstr()
                ));
            }
            self.seen
                .insert(path.into(), Some((stamp, digest.unwrap_or_default())));
        }
        self.seen[path.as_bstr()]
            .map(|(_, digest)| digest)
            .filter(|digest| *digest != Digest::default())
    }

    pub fn tool(&mut self, path: &[u8]) -> Option<Digest> {
        self.tools.insert(self.view.bases.portable(path));
        self.file(path)
    }

    /// Notes the first missing component, which stands for everything below it.
    fn absent(&mut self, mut path: &[u8]) {
        while let Some((parent, _)) = path
            .rsplit_once_str("/")
            .filter(|(parent, _)| !parent.is_empty())
        {
            if self.seen.get(parent.as_bstr()) == Some(&None) {
                return;
            }
            if self.resolve(parent).exists() {
                break;
            }
            path = parent;
        }
        if !file_name(path).is_empty() && !path.contains(&0) {
            self.seen.entry(path.into()).or_insert(None);
        }
    }

    pub fn search(&mut self, variable: &str, name: &[u8]) {
        self.searches.insert(self.view.search(variable, name));
    }

    pub fn merge(&mut self, other: &Self) {
        for (path, state) in &other.seen {
            let digest = |state: &Option<(Stamp, Digest)>| state.map(|(_, digest)| digest);
            if digest(self.seen.entry(path.clone()).or_insert(*state)) != digest(state) {
                self.doubt(changed(path));
            }
        }
        self.searches.extend(other.searches.iter().cloned());
        self.tools.extend(other.tools.iter().cloned());
        self.timestamps.extend(other.timestamps.iter().cloned());
        self.doubt = self.doubt.take().or(other.doubt.clone());
    }

    /// For files that were observed only after a tool read them: doubts any that may have changed since `moment`,
    /// or that the path may not have led to then.
    pub fn require_settled_by(&mut self, moment: SystemTime) {
        let files = self.seen.iter().filter_map(|(path, state)| {
            Some((path, state.filter(|(stamp, _)| stamp.is_file())?.0))
        });
        let mut checked = HashSet::new();
        let mut was_redirected = |path: &BString| {
            as_path(path)
                .ancestors()
                .take_while(|step| checked.insert(step.to_path_buf()))
                .any(|step| {
                    let Ok(stamp) = stat::lstat(&self.view.cwd.join(step)).map(Stamp::from) else {
                        return true;
                    };
                    // A new entry sets both of a directory's times; renaming the directory sets only this one.
                    !stamp.settled_by(moment)
                        && (!stamp.is_directory() || stamp.ctime != stamp.mtime)
                })
        };
        let unsettled = files
            .into_iter()
            .find(|(path, stamp)| !stamp.settled_by(moment) || was_redirected(path));
        if let Some(why) = unsettled.map(|(path, _)| changed(path)) {
            self.doubt(why);
        }
    }

    /// Checks that the files are still as they were observed.
    pub fn confirm(&self) -> Result<(), String> {
        let has_changed = |(path, state): &(&BString, &Option<(Stamp, Digest)>)| {
            let resolved = self.resolve(path);
            state.is_some_and(|(stamp, digest)| {
                stamp.is_file()
                    && (Stamp::of(&resolved) != Some(stamp)
                        || self.view.digests.of(&resolved, stamp) != Some(digest))
            })
        };
        let why = self.doubt.clone().or_else(|| {
            self.seen
                .iter()
                .find(has_changed)
                .map(|(path, _)| changed(path))
        });
        why.map_or(Ok(()), Err)
    }

    pub fn condition(&self) -> Condition {
        let mut directories: BTreeMap<&[u8], Directory> = BTreeMap::new();
        for (path, state) in &self.seen {
            let name = file_name(path);
            let parent = &path[..path.len() - name.len()];
            let new = || Directory::new(self.view.bases.portable(parent));
            directories
                .entry(parent)
                .or_insert_with(new)
                .add(name, state.map(|(_, digest)| digest));
        }
        // What people edit is checked first, so that a stale entry is given up soon.
        let newest = |parent: &[u8], directory: &Directory| {
            let ctime = |(name, _): (&[u8], Digest)| {
                self.seen[crate::os::concat(&[parent, name]).as_bstr()]
                    .map(|(stamp, _)| stamp.ctime)
            };
            std::cmp::Reverse(directory.files().filter_map(ctime).max())
        };
        let mut directories: Vec<_> = directories.into_iter().collect();
        directories.sort_by_cached_key(|(parent, directory)| newest(parent, directory));
        Condition {
            directories: directories
                .into_iter()
                .map(|(_, directory)| directory)
                .collect(),
            searches: self.searches.iter().cloned().collect(),
            tools: self.tools.iter().cloned().collect(),
            timestamps: self.timestamps.iter().cloned().collect(),
            twins: self.twins(),
            ..Condition::default()
        }
    }

    fn twins(&self) -> Vec<Twins> {
        let mut groups: BTreeMap<[u8; 32], (Vec<BString>, Vec<Stamp>)> = BTreeMap::new();
        for (path, state) in &self.seen {
            if let Some((stamp, digest)) =
                state.filter(|(_, digest)| self.read_once.contains(digest))
            {
                groups
                    .entry(digest.0)
                    .or_default()
                    .extend([(self.view.bases.portable(path), stamp)]);
            }
        }
        let groups = groups.into_values().filter(|(paths, _)| paths.len() > 1);
        groups
            .map(|(paths, stamps)| Twins {
                paths,
                likeness: Twins::likeness(&stamps),
            })
            .collect()
    }
}

fn changed(path: &[u8]) -> String {
    format!(
        "{} changed during the compile, or just before it",
        path.as_bstr()
    )
}
