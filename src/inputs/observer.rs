//! This file collects what a compile depends on, and notices if any of it changes meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};

use super::bases::Pin;
use super::clocks::Clocks;
use super::condition::{CallCondition, Condition, Contents, Directory, Search, Timestamp, Twins};
use super::scan::{Match, Scan, Wanted};
use super::stamp::Stamp;
use super::view::View;
use crate::base::digest::Digest;
use crate::base::files;
use crate::base::os::{as_bytes, as_path, concat, file_name, is_script, is_too_long};

/// What has been seen so far, as plain data. Paths are local, and spelled as the compiler does.
#[derive(Clone, Default)]
pub struct Observations {
    /// `None` for a path that is absent.
    paths: BTreeMap<BString, Option<Seen>>,
    searches: BTreeSet<Search>,
    scans: Vec<Scan>,
    contents: BTreeSet<Contents>,
    tools: BTreeSet<BString>,
    timestamps: BTreeSet<Timestamp>,
    /// The contents that have `#pragma once`.
    read_once: HashSet<Digest>,
    pins: BTreeSet<Pin>,
    /// Why checking these observations cannot stand in for running the tools.
    why_untrusted: Option<String>,
}

#[derive(Clone, Copy)]
struct Seen {
    stamp: Stamp,
    /// Zero for anything but a regular file.
    digest: Digest,
}

pub struct Observer<'a> {
    pub view: View<'a>,
    seen: Observations,
}

impl Observations {
    /// Returns a copy of only the files, which is enough to notice that one changes.
    pub fn only_files(&self) -> Self {
        Self {
            paths: self.paths.clone(),
            ..Self::default()
        }
    }

    /// Checks that the observations can be trusted, and that the files are still as they were.
    pub fn confirm(&self, view: View) -> Result<(), String> {
        if let Some(why) = &self.why_untrusted {
            return Err(why.clone());
        }
        for (path, seen) in self.regular_files() {
            let resolved = view.cwd.join(as_path(path));
            // The stamp alone would not do for a file that had only just changed when it was seen.
            if Stamp::of(&resolved) != Some(seen.stamp)
                || view.digests.of(&resolved, seen.stamp) != Some(seen.digest)
            {
                return Err(changed(path));
            }
        }
        Ok(())
    }

    /// The [identity](Stamp::identity) of each file that was seen, under any path.
    pub fn identities(&self) -> HashSet<(u64, u64)> {
        let files = self.regular_files();
        files.map(|(_, seen)| seen.stamp.identity()).collect()
    }

    fn regular_files(&self) -> impl Iterator<Item = (&BString, Seen)> {
        let present = self
            .paths
            .iter()
            .filter_map(|(path, seen)| Some((path, (*seen)?)));
        present.filter(|(_, seen)| seen.stamp.is_file())
    }
}

impl<'a> Observer<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self {
            view,
            seen: Observations::default(),
        }
    }

    pub fn finish(self) -> Observations {
        self.seen
    }

    pub fn resolve(&self, path: &[u8]) -> PathBuf {
        self.view.cwd.join(as_path(path))
    }

    /// Makes [`Self::confirm`] fail. The first reason is kept.
    pub fn distrust(&mut self, why: impl Into<String>) {
        self.seen.why_untrusted.get_or_insert(why.into());
    }

    /// Notes what is at `path`, and returns its digest if it is a regular file.
    pub fn file(&mut self, path: &[u8]) -> Option<Digest> {
        let seen = match self.seen.paths.get(path.as_bstr()) {
            Some(known) => *known,
            None => self.look_at(path),
        };
        Some(seen?.digest).filter(|digest| *digest != Digest::default())
    }

    fn look_at(&mut self, path: &[u8]) -> Option<Seen> {
        let resolved = self.resolve(path);
        let Some(stamp) = Stamp::of(&resolved).filter(|_| !file_name(path).is_empty()) else {
            self.note_absent(path);
            return None;
        };
        let digest = self.view.digests.of(&resolved, stamp);
        if digest.is_none() || !(stamp.is_file() || stamp.is_directory()) {
            let path = path.as_bstr();
            self.distrust(format!("{path} is changing, unreadable or no regular file"));
        }
        let seen = Seen {
            stamp,
            digest: digest.unwrap_or_default(),
        };
        self.seen.paths.insert(path.into(), Some(seen));
        Some(seen)
    }

    /// Notes the first missing component of the path, which stands for everything below it.
    fn note_absent(&mut self, mut path: &[u8]) {
        while let Some((parent, _)) = path.rsplit_once_str("/") {
            if matches!(self.seen.paths.get(parent.as_bstr()), Some(None)) {
                return;
            }
            let exists = !is_too_long(as_path(parent)) && self.resolve(parent).exists();
            if parent.is_empty() || exists {
                break;
            }
            path = parent;
        }
        if !file_name(path).is_empty() && !path.contains(&0) {
            self.seen.paths.entry(path.into()).or_insert(None);
        }
    }

    /// Notes a file that was read earlier, and must still have the digest that it had then.
    pub fn expect_file(&mut self, path: &[u8], digest: Digest) {
        if self.file(path) != Some(digest) {
            self.distrust(format!("{} changed during the compile", path.as_bstr()));
        }
    }

    /// Like [`Self::file`], for a file that `explain` should call a tool.
    pub fn tool(&mut self, path: &[u8]) -> Option<Digest> {
        self.seen.tools.insert(self.view.bases.portable(path));
        self.file(path)
    }

    /// Notes what the list of directories in `variable` gives for a name.
    pub fn search(&mut self, variable: &str, name: &[u8]) {
        self.seen.searches.insert(self.view.search(variable, name));
    }

    /// Notes where the wanted names are. Their contents are not noted.
    pub fn scan<'w>(&mut self, wanted: &'w Wanted) -> Vec<Match<'w>> {
        let (scan, matches) = self.view.scan(wanted);
        self.add_scan(&scan);
        matches
    }

    fn add_scan(&mut self, scan: &Scan) {
        if !self.seen.scans.contains(scan) {
            self.seen.scans.push(scan.clone());
        }
    }

    /// Notes all the names in a directory.
    pub fn contents(&mut self, directory: &[u8]) {
        let portable = self.view.bases.portable(directory);
        self.seen.contents.insert(self.view.contents(&portable));
    }

    /// Notes all the names in a directory, and returns their paths in order.
    pub fn children(&mut self, directory: &[u8]) -> Vec<BString> {
        self.contents(directory);
        let children = files::children(&self.resolve(directory));
        let path = |name: &[u8]| concat(&[directory, b"/", name]);
        let paths = BTreeSet::from_iter(children.map(|child| path(as_bytes(&child.file_name()))));
        paths.into_iter().collect()
    }

    /// Notes what is at `path`, and each file in it if it is a directory. Returns the files' paths.
    pub fn file_or_children(&mut self, path: &[u8]) -> Vec<BString> {
        if self.file(path).is_some() {
            return vec![path.into()];
        }
        if !self.resolve(path).is_dir() {
            return Vec::new();
        }
        let mut children = self.children(path);
        children.retain(|child| self.file(child).is_some());
        children
    }

    /// Pins the bases whose paths `text` spells out, since those paths do not move with a checkout.
    pub(super) fn pin_bases_in(&mut self, text: &[u8]) {
        self.seen.pins.extend(self.view.bases.pins_for(text));
    }

    /// The bases that must stay where they are. A file that spells out a path under one, as an
    /// absolute `#include` does, would lead another checkout to this one's files and not to its own.
    pub fn pins(&self) -> BTreeSet<Pin> {
        let mut pins = self.seen.pins.clone();
        if self.view.bases.is_empty() {
            return pins;
        }
        let paths = self
            .seen
            .regular_files()
            .map(|(path, _)| self.resolve(path));
        // Programs, objects and archives are large, and name no file for the compiler to read.
        for path in
            paths.filter(|path| is_script(path) && path.extension().is_none_or(|it| it != "a"))
        {
            let text = std::fs::read(path).unwrap_or_default();
            pins.extend(self.view.bases.pins_for(&text));
        }
        pins
    }

    pub fn timestamp(&mut self, timestamp: Timestamp) {
        self.seen.timestamps.insert(timestamp);
    }

    /// Notes that the header with this content has `#pragma once`.
    pub(super) fn read_once(&mut self, content: Digest) {
        self.seen.read_once.insert(content);
    }

    pub fn merge(&mut self, other: &Observations) {
        let digest = |seen: &Option<Seen>| seen.map(|seen| seen.digest);
        for (path, theirs) in &other.paths {
            let ours = self.seen.paths.entry(path.clone()).or_insert(*theirs);
            if digest(ours) != digest(theirs) {
                self.distrust(changed(path));
            }
        }
        for scan in &other.scans {
            self.add_scan(scan);
        }
        let seen = &mut self.seen;
        seen.searches.extend(other.searches.iter().cloned());
        seen.pins.extend(other.pins.iter().cloned());
        seen.contents.extend(other.contents.iter().cloned());
        seen.tools.extend(other.tools.iter().cloned());
        seen.timestamps.extend(other.timestamps.iter().cloned());
        if let Some(why) = &other.why_untrusted {
            self.distrust(why);
        }
    }

    /// Distrusts any file that may have changed or moved since `moment`. This is for files that were
    /// observed only after a tool had read them.
    pub fn require_settled_by(&mut self, moment: SystemTime) {
        let mut checked = HashSet::new();
        let is_unsettled = |(path, seen): &(&BString, Seen)| {
            let path = self.resolve(path);
            let clocks = &self.view.digests.clocks;
            !clocks.is_settled(&path, seen.stamp, moment)
                || may_have_moved(&path, moment, clocks, &mut checked)
        };
        let unsettled = self.seen.regular_files().find(is_unsettled);
        if let Some(why) = unsettled.map(|(path, _)| changed(path)) {
            self.distrust(why);
        }
    }

    pub fn confirm(&self) -> Result<(), String> {
        self.seen.confirm(self.view)
    }

    pub fn call_condition(&mut self) -> CallCondition {
        let files = self.condition();
        let links = self.view.links_if_satisfied(&files);
        if links.is_none() && self.confirm().is_ok() {
            self.distrust("a file appeared or went during the compile");
        }
        CallCondition {
            files,
            links: links.unwrap_or_default(),
            scans: self.seen.scans.clone(),
            contents: self.seen.contents.iter().cloned().collect(),
        }
    }

    pub fn condition(&self) -> Condition {
        Condition {
            directories: self.directories(),
            searches: self.seen.searches.iter().cloned().collect(),
            tools: self.seen.tools.iter().cloned().collect(),
            timestamps: self.seen.timestamps.iter().cloned().collect(),
            twins: self.twins(),
            ..Condition::default()
        }
    }

    /// The directory with the newest file comes first. That is where people edit, so a stale entry
    /// is given up soon.
    fn directories(&self) -> Vec<Directory> {
        let mut by_path = BTreeMap::new();
        for (path, seen) in &self.seen.paths {
            let name = file_name(path);
            let parent = &path[..path.len() - name.len()];
            let new = || (None, Directory::new(self.view.bases.portable(parent)));
            let (newest, directory) = by_path.entry(parent).or_insert_with(new);
            match seen {
                Some(seen) => directory.add_present(name, seen.digest),
                None => directory.add_absent(name),
            }
            *newest = seen.map(|seen| seen.stamp.ctime).max(*newest);
        }
        let mut directories: Vec<_> = by_path.into_values().collect();
        directories.sort_by_key(|(newest, _)| Reverse(*newest));
        directories
            .into_iter()
            .map(|(_, directory)| directory)
            .collect()
    }

    fn twins(&self) -> Vec<Twins> {
        let mut by_content: BTreeMap<Digest, (Vec<BString>, Vec<Stamp>)> = BTreeMap::new();
        for (path, seen) in self.seen.regular_files() {
            if self.seen.read_once.contains(&seen.digest) {
                let (paths, stamps) = by_content.entry(seen.digest).or_default();
                paths.push(self.view.bases.portable(path));
                stamps.push(seen.stamp);
            }
        }
        let repeated = by_content
            .into_values()
            .filter(|(paths, _)| paths.len() > 1);
        let twins = repeated.map(|(paths, stamps)| Twins {
            paths,
            likeness: Twins::likeness(&stamps),
        });
        twins.collect()
    }
}

/// Whether a component of the path, or of a link's target on the way, may have been renamed or
/// linked there since `moment`. `checked` holds the paths that have passed.
fn may_have_moved(
    path: &Path,
    moment: SystemTime,
    clocks: &Clocks,
    checked: &mut HashSet<PathBuf>,
) -> bool {
    for component in path.ancestors() {
        if !checked.insert(component.to_owned()) {
            return false;
        }
        let Some(stamp) = Stamp::without_following(component) else {
            return true;
        };
        // A new file in a directory sets both of its times. Renaming it sets only the ctime.
        let only_gained_a_file = stamp.is_directory() && stamp.ctime == stamp.mtime;
        if !only_gained_a_file && !clocks.is_settled(component, stamp, moment) {
            return true;
        }
        if let Ok(target) = component.read_link()
            && may_have_moved(&component.with_file_name(target), moment, clocks, checked)
        {
            return true;
        }
    }
    false
}

fn changed(path: &[u8]) -> String {
    format!(
        "{} changed during the compile, or just before it",
        path.as_bstr()
    )
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::inputs::testing::Tree;

    #[test]
    fn a_file_that_changes_after_it_was_seen_is_not_confirmed() {
        let tree = Tree::new(&[("a.h", "one")]);
        let mut observer = Observer::new(tree.view());
        observer.file(b"a.h");
        assert_eq!(observer.confirm(), Ok(()));
        tree.write("a.h", "two");
        assert!(observer.confirm().unwrap_err().starts_with("a.h changed"));
    }

    #[test]
    fn a_file_that_was_written_or_moved_in_since_the_tool_started_is_distrusted() {
        type Change = fn(&Tree);
        let changes: [(Change, bool); 3] = [
            (|tree| tree.write("dir/other.h", ""), true),
            (|tree| tree.write("dir/a.h", "two"), false),
            (
                |tree| {
                    fs::rename(tree.path("dir"), tree.path("old")).unwrap();
                    fs::rename(tree.path("new"), tree.path("dir")).unwrap();
                },
                false,
            ),
        ];
        for (change, is_trusted) in changes {
            let tree = Tree::new(&[("dir/a.h", "one"), ("new/a.h", "two")]);
            let started = SystemTime::now();
            change(&tree);
            let mut observer = Observer::new(tree.view());
            observer.file(b"dir/a.h");
            observer.require_settled_by(started);
            assert_eq!(observer.confirm().is_ok(), is_trusted);
        }
    }

    #[test]
    fn two_observers_must_agree() {
        let tree = Tree::new(&[]);
        let mut earlier = Observer::new(tree.view());
        earlier.file(b"a.h");
        tree.write("a.h", "");
        let mut later = Observer::new(tree.view());
        later.file(b"a.h");
        later.merge(&earlier.finish());
        assert!(later.confirm().is_err());
    }

    #[test]
    fn the_first_missing_component_stands_for_a_very_deep_path() {
        let tree = Tree::new(&[("dir/a.h", "")]);
        let mut observer = Observer::new(tree.view());
        observer.file(format!("dir/{}a.h", "missing/".repeat(500_000)).as_bytes());
        assert_eq!(Vec::from_iter(observer.seen.paths.keys()), ["dir/missing"]);
    }
}
