//! This file looks for many names in many directories, as a compiler's search does.
//!
//! A condition that listed every name in every directory would grow with their product. A scan holds
//! each name and each directory once, with a digest of where the names were found. It reads each
//! directory's listing, and walks whichever is shorter: the listing or the names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::digests::Digests;
use super::listing::{self, EntryKind, Listing};
use super::stamp::{Stamp, Trail};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::os::{as_bytes, as_path};

/// How far the search for a name goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Extent {
    /// It ends at the first of the ordered directories that has a file of that name.
    FirstFile,
    /// Whatever has that name counts, in any directory.
    Everything,
}

/// What to look for, and where. Names are relative paths.
#[derive(Clone, Default)]
pub struct Wanted {
    /// Directories in which a match does not end the search.
    pub unordered: Vec<BString>,
    pub ordered: Vec<BString>,
    pub names: BTreeMap<BString, Extent>,
}

/// A search and its result. This type is stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    /// The paths are portable, with the unordered ones first.
    directories: Vec<BString>,
    unordered_count: usize,
    /// The names whose search ends at the first file. Each ends in a NUL.
    first_file_names: BString,
    /// The names that count in every directory. Each ends in a NUL.
    everything_names: BString,
    /// For each directory that exists, the index of the first that is the same directory. Compilers
    /// warn of missing directories, and drop repeated ones.
    identities: Vec<Option<usize>>,
    matches: Digest,
}

/// One name in one directory.
pub struct Match<'a> {
    pub directory: &'a BString,
    pub name: &'a BString,
}

struct ScanResult {
    identities: Vec<Option<usize>>,
    /// The index of a name, and that of a directory which has it.
    matches: Vec<(usize, usize)>,
}

/// The wanted names, as a tree of their components. The nodes stand in one list, because a name can
/// have more components than the stack has room for calls.
struct Names<'a> {
    /// The root comes first.
    nodes: Vec<Node<'a>>,
    /// The index of each node, by that of its parent and its own component.
    by_component: HashMap<(usize, &'a [u8]), usize>,
    /// The index of each node that is not irregular, by that of its parent and its component's hash.
    by_hash: HashMap<(usize, u64), usize>,
}

/// One component of the names that start with the same components.
#[derive(Default)]
struct Node<'a> {
    component: &'a [u8],
    hash: u64,
    /// The index of the name that ends here.
    name: Option<usize>,
    children: Vec<usize>,
    /// The children that no listing would show, and those that share another's hash.
    irregular: Vec<usize>,
}

const ROOT: usize = 0;

impl Wanted {
    /// Of two extents for one name, the wider stays.
    pub fn add(&mut self, name: &[u8], extent: Extent) {
        if !name.is_empty() && !name.contains(&0) {
            let known = self.names.entry(name.into()).or_insert(extent);
            *known = extent.max(*known);
        }
    }

    fn names_with(&self, wanted: Extent) -> impl Iterator<Item = &BString> {
        let names = self.names.iter();
        names.filter_map(move |(name, &extent)| (extent == wanted).then_some(name))
    }
}

impl Scan {
    /// Searches now. `portable` and `locate` turn a directory into its stored form, and that form
    /// into an absolute path.
    pub fn take<'a>(
        wanted: &'a Wanted,
        digests: &Digests,
        portable: impl Fn(&[u8]) -> BString,
        locate: impl Fn(&[u8]) -> PathBuf,
    ) -> (Self, Vec<Match<'a>>) {
        let directories: Vec<&BString> = wanted.unordered.iter().chain(&wanted.ordered).collect();
        let packed = |extent| {
            let names = wanted.names_with(extent);
            names
                .flat_map(|name| name.iter().copied().chain([0]))
                .collect()
        };
        let mut scan = Self {
            directories: directories.iter().map(|path| portable(path)).collect(),
            unordered_count: wanted.unordered.len(),
            first_file_names: packed(Extent::FirstFile),
            everything_names: packed(Extent::Everything),
            identities: Vec::new(),
            matches: Digest::default(),
        };
        let paths = scan.paths(&locate);
        let found = scan.search(digests, &paths, &mut Trail::default());
        scan.matches = Digest::of(&codec::encode(&found.matches));
        scan.identities = found.identities;

        let first_file = wanted.names_with(Extent::FirstFile);
        let names: Vec<_> = first_file
            .chain(wanted.names_with(Extent::Everything))
            .collect();
        let matches = found.matches.into_iter().map(|(name, directory)| Match {
            directory: directories[directory],
            name: names[name],
        });
        (scan, matches.collect())
    }

    /// Whether each of the searches still has the same result.
    pub fn all_hold(scans: &[Self], digests: &Digests, locate: impl Fn(&[u8]) -> PathBuf) -> bool {
        let paths: Vec<_> = scans.iter().map(|scan| scan.paths(&locate)).collect();
        let places = Digest::of_parts(paths.iter().flatten().map(as_bytes));
        let question = Digest::of(&codec::encode(&(scans, places)));
        let last_trail = digests.trails.get(&question);
        if last_trail.is_some_and(|trail| trail.is_unchanged()) {
            return true;
        }

        let mut trail = Trail::default();
        for (scan, paths) in scans.iter().zip(&paths) {
            let found = scan.search(digests, paths, &mut trail);
            let matches = Digest::of(&codec::encode(&found.matches));
            if found.identities != scan.identities || matches != scan.matches {
                return false;
            }
        }
        let weight = trail.len() + 1;
        digests.trails.insert(question, Arc::new(trail), weight);
        true
    }

    fn paths(&self, locate: impl Fn(&[u8]) -> PathBuf) -> Vec<PathBuf> {
        self.directories.iter().map(|path| locate(path)).collect()
    }

    /// The portable paths of the directories that existed.
    pub fn existing_directories(&self) -> impl Iterator<Item = &BString> {
        let directories = self.directories.iter().zip(&self.identities);
        directories.filter_map(|(path, identity)| identity.map(|_| path))
    }

    fn search(&self, digests: &Digests, paths: &[PathBuf], trail: &mut Trail) -> ScanResult {
        let mut names = Names::new();
        let mut extents = Vec::new();
        for (packed, extent) in [
            (&self.first_file_names, Extent::FirstFile),
            (&self.everything_names, Extent::Everything),
        ] {
            for name in packed.split_str("\0").filter(|name| !name.is_empty()) {
                names.insert(name, extents.len());
                extents.push(extent);
            }
        }

        let mut identities = Vec::new();
        let mut first_with_identity = HashMap::default();
        let mut matches = Vec::new();
        let mut has_ended = vec![false; extents.len()];
        for (index, path) in paths.iter().enumerate() {
            let Some(stamp) = trail.stamp(path).filter(Stamp::is_directory) else {
                identities.push(None);
                continue;
            };
            let first = first_with_identity.entry(stamp.identity()).or_insert(index);
            identities.push(Some(*first));
            let mut found = |name: usize, kind| match extents[name] {
                Extent::Everything => matches.push((name, index)),
                Extent::FirstFile if kind == EntryKind::File && !has_ended[name] => {
                    matches.push((name, index));
                    has_ended[name] = index >= self.unordered_count;
                }
                Extent::FirstFile => {}
            };
            names.walk(digests, path, stamp, trail, &mut found);
        }
        matches.sort_unstable();
        ScanResult {
            identities,
            matches,
        }
    }
}

impl<'a> Names<'a> {
    fn new() -> Self {
        Self {
            nodes: vec![Node::default()],
            by_component: HashMap::default(),
            by_hash: HashMap::default(),
        }
    }

    fn insert(&mut self, name: &'a [u8], index: usize) {
        let mut node = ROOT;
        for component in name.split(|&byte| byte == b'/') {
            node = self.child(node, component);
        }
        self.nodes[node].name = Some(index);
    }

    fn child(&mut self, parent: usize, component: &'a [u8]) -> usize {
        let new = self.nodes.len();
        let child = *self.by_component.entry((parent, component)).or_insert(new);
        if child != new {
            return child;
        }
        let hash = listing::name_hash(component);
        if listing::can_be_listed(component) && !self.by_hash.contains_key(&(parent, hash)) {
            self.by_hash.insert((parent, hash), child);
        } else {
            self.nodes[parent].irregular.push(child);
        }
        self.nodes[parent].children.push(child);
        self.nodes.push(Node {
            component,
            hash,
            ..Node::default()
        });
        child
    }

    /// The children of a node that may be in a directory with this listing.
    fn candidates(&self, parent: usize, listing: Option<&Listing>) -> Vec<usize> {
        let node = &self.nodes[parent];
        match listing {
            Some(listing) if listing.len() < node.children.len() => {
                let hashes = listing.name_hashes();
                let listed = hashes.filter_map(|hash| self.by_hash.get(&(parent, hash)));
                listed.chain(&node.irregular).copied().collect()
            }
            _ => node.children.clone(),
        }
    }

    /// Calls `found` for each name that exists in the directory `top`.
    fn walk(
        &self,
        digests: &Digests,
        top: &Path,
        stamp: Stamp,
        trail: &mut Trail,
        found: &mut impl FnMut(usize, EntryKind),
    ) {
        let mut unvisited = vec![(ROOT, top.to_owned(), stamp)];
        while let Some((parent, directory, stamp)) = unvisited.pop() {
            let listing = digests.remembered_listing(stamp).or_else(|| {
                trail.note_gap();
                digests.listing(&directory, stamp)
            });
            for index in self.candidates(parent, listing.as_deref()) {
                let child = &self.nodes[index];
                let path = || directory.join(as_path(child.component));
                let mut look = || trail.stamp(&path());
                let kind = match &listing {
                    Some(listing) => listing.kind_of(child.component, child.hash, look),
                    None => look().map(EntryKind::from),
                };
                let Some(kind) = kind else { continue };
                if let Some(name) = child.name {
                    found(name, kind);
                }
                if kind == EntryKind::Directory && !child.children.is_empty() {
                    let path = path();
                    if let Some(stamp) = trail.stamp(&path) {
                        unvisited.push((index, path, stamp));
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;
    use crate::inputs::testing::Tree;

    /// The same search, with a `stat` for every name in every directory.
    fn plainly(root: &Path, wanted: &Wanted) -> Vec<(BString, BString)> {
        let mut matches = Vec::new();
        for (name, extent) in &wanted.names {
            for directory in wanted.unordered.iter().chain(&wanted.ordered) {
                let path = root.join(as_path(directory)).join(as_path(name));
                let is_directory = root.join(as_path(directory)).is_dir();
                if is_directory
                    && (path.is_file() || (*extent == Extent::Everything && path.exists()))
                {
                    matches.push((name.clone(), directory.clone()));
                    if *extent == Extent::FirstFile && wanted.ordered.contains(directory) {
                        break;
                    }
                }
            }
        }
        matches
    }

    #[test]
    fn a_scan_that_has_held_before_ends_when_a_name_appears() {
        for appearing in ["a/sub/x.h", "elsewhere/x.h"] {
            let tree = Tree::new(&[
                ("a/sub/old.h", ""),
                ("b/old.h", ""),
                ("elsewhere/old.h", ""),
            ]);
            let view = tree.view();
            std::os::unix::fs::symlink("../elsewhere/x.h", view.cwd.join("b/link.h")).unwrap();
            // This waits until the directories are old enough to be trusted.
            tree.write("tick", "");
            let mut wanted = Wanted {
                ordered: vec!["a".into(), "b".into()],
                ..Wanted::default()
            };
            wanted.add(b"sub/x.h", Extent::FirstFile);
            wanted.add(b"link.h", Extent::FirstFile);
            let scans = [view.scan(&wanted).0];
            let holds =
                || Scan::all_hold(&scans, view.digests, |path| view.cwd.join(as_path(path)));
            assert!(holds() && holds());
            tree.write(appearing, "");
            assert!(!holds(), "{appearing}");
        }
    }

    #[test]
    fn names_may_be_very_deep_and_very_many() {
        let tree = Tree::new(&[("a/x.h", ""), ("a/sub/x.h", "")]);
        let mut wanted = Wanted {
            ordered: vec!["a".into()],
            ..Wanted::default()
        };
        let with_slashes = format!("sub{}x.h", "/".repeat(50_000));
        let mut names = vec![with_slashes.clone(), "b/".repeat(50_000), "x.h".into()];
        names.extend((0..50_000).map(|number| format!("c/é{number}")));
        for name in &names {
            wanted.add(name.as_bytes(), Extent::FirstFile);
        }
        let (_, matches) = tree.view().scan(&wanted);
        let found: Vec<_> = matches.iter().map(|found| found.name).collect();
        assert_eq!(found, [with_slashes.as_str(), "x.h"]);
    }

    proptest! {
        #[test]
        fn it_finds_what_a_stat_of_each_place_finds(
            files in prop::collection::vec("[abc](/[abAé]){1,3}", 0..12),
            names in prop::collection::vec(("([abAé]|\\.\\.)(/{1,2}[abAé]){0,2}", any::<bool>()), 0..12),
        ) {
            let root = tempfile::tempdir().unwrap();
            let root = root.path().join("deep/enough");
            for file in &files {
                // A path may lead through a file that is there already.
                let path = root.join(file);
                let _ = fs::create_dir_all(path.parent().unwrap());
                let _ = fs::write(path, "");
            }
            let mut wanted = Wanted {
                unordered: vec!["a".into()],
                ordered: vec!["b".into(), "c".into()],
                ..Wanted::default()
            };
            for (name, goes_on) in &names {
                let extent = if *goes_on { Extent::Everything } else { Extent::FirstFile };
                wanted.add(name.as_bytes(), extent);
            }

            let digests = Digests::new(&root);
            let locate = |path: &[u8]| root.join(as_path(path));
            let (scan, matches) = Scan::take(&wanted, &digests, |path| path.into(), locate);
            let pairs = matches.iter().map(|found| (found.name.clone(), found.directory.clone()));
            let mut pairs: Vec<_> = pairs.collect();
            pairs.sort();
            prop_assert_eq!(pairs, plainly(&root, &wanted));
            prop_assert!(Scan::all_hold(&[scan], &digests, locate));
        }
    }
}
