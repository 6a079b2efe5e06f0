//! This file shows the disk as one call sees it, and checks conditions against that.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::thread;

use foldhash::HashMap;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, Mode};

use super::bases::Bases;
use super::condition::{CallCondition, Condition, Contents, Directory, Search, Timestamp, Twins};
use super::digests::Digests;
use super::links::{self, ResolvedPath};
use super::listing;
use super::scan::{Match, Scan, Wanted};
use super::stamp::Stamp;
use crate::base::digest::Digest;
use crate::base::os::{Env, as_bytes, as_path};
use crate::base::{locate, watchdog};

/// A file this large that has no digest yet is hashed in a thread of its own.
const SLOW_TO_HASH_BYTES: u64 = 8 << 20;
const MAX_HASHING_THREADS: usize = 16;
/// Up to this many absent names are checked one by one, and not in a listing. The build's own
/// directory changes all the time, so its listing would be read anew for every call.
const TOO_FEW_TO_LIST: usize = 2;
/// Opens a file without the right to read it, only to ask about it.
const OPEN_PATH: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub digests: &'a Digests,
    pub cwd: &'a Path,
    pub env: &'a Env,
    pub bases: &'a Bases,
    /// A digest of the caller's locale and terminal.
    pub presentation: Digest,
}

/// What the check of a condition's directories gathers on its way.
#[derive(Default)]
struct DirectoryCheck<'c> {
    links: Vec<ResolvedPath>,
    unhashed: Vec<Unhashed>,
    /// The files that have passed, by the real path of their directory. They are not checked again
    /// under another spelling of it. Links are left out, since each spelling of a link is noted.
    checked: HashMap<PathBuf, HashMap<&'c [u8], Digest>>,
}

/// A large file whose check has been put off.
struct Unhashed {
    path: PathBuf,
    stamp: Stamp,
    expected: Digest,
}

impl View<'_> {
    /// What the list of directories in `variable` gives for a name now. On `PATH`, links to nvcache
    /// are looked through.
    pub fn search(&self, variable: &str, name: &[u8]) -> Search {
        let found = if variable == "PATH" {
            locate::which(name, self.env, self.cwd)
        } else {
            let candidates = self.env.candidates(variable, name);
            candidates
                .map(|path| self.cwd.join(path))
                .find(|path| path.is_file())
        };
        Search {
            variable: variable.into(),
            name: self.bases.portable(name),
            found: found.map(|path| self.bases.portable(as_bytes(&path))),
        }
    }

    pub fn timestamp(&self, portable: &[u8]) -> Timestamp {
        let stamp = Stamp::of(&self.locate(portable));
        Timestamp {
            path: portable.into(),
            found: stamp.map(|stamp| (stamp.mtime.0 as u64, stamp.size)),
        }
    }

    fn locate(&self, portable: &[u8]) -> PathBuf {
        self.cwd.join(as_path(&self.bases.local(portable)))
    }

    pub fn scan<'w>(&self, wanted: &'w Wanted) -> (Scan, Vec<Match<'w>>) {
        let portable = |path: &[u8]| self.bases.portable(path);
        Scan::take(wanted, self.digests, portable, |path| self.locate(path))
    }

    pub fn contents(&self, portable: &[u8]) -> Contents {
        let path = self.locate(portable);
        let listing = Stamp::of(&path).and_then(|stamp| self.digests.listing(&path, stamp));
        Contents {
            path: portable.into(),
            names: listing.map(|listing| listing.digest()),
        }
    }

    pub fn satisfies_call(&self, condition: &CallCondition) -> bool {
        let is_same_contents = |old: &Contents| *old == self.contents(&old.path);
        self.links_if_satisfied(&condition.files).as_ref() == Some(&condition.links)
            && Scan::all_hold(&condition.scans, self.digests, |path| self.locate(path))
            && condition.contents.iter().all(is_same_contents)
    }

    /// Checks all of a condition but its positions, which only a stage's key can judge.
    pub fn satisfies(&self, condition: &Condition) -> bool {
        self.links_if_satisfied(condition).is_some()
    }

    /// Returns where the condition's paths lead, if it holds. That costs no further `stat`.
    pub(super) fn links_if_satisfied(&self, condition: &Condition) -> Option<Vec<ResolvedPath>> {
        let is_for_this_caller = condition
            .presentation
            .is_none_or(|made_for| made_for == self.presentation)
            && condition
                .checkout
                .is_none_or(|made_in| made_in == self.bases.identity());
        let is_same_timestamp = |old: &Timestamp| *old == self.timestamp(&old.path);
        let is_same_search =
            |old: &Search| *old == self.search(&old.variable, &self.bases.local(&old.name));
        // Large files without a known digest take longest, so they are hashed after all the others.
        let mut check = DirectoryCheck::default();
        let holds = is_for_this_caller
            && condition.timestamps.iter().all(is_same_timestamp)
            && condition
                .directories
                .iter()
                .all(|old| self.is_unchanged(old, &mut check))
            && condition.twins.iter().all(|twins| self.are_as_alike(twins))
            && self.all_hash_as_expected(&check.unhashed)
            && condition.searches.iter().all(is_same_search);
        check.links.sort_by(|a, b| a.path.cmp(&b.path));
        holds.then_some(check.links)
    }

    fn is_unchanged<'c>(&self, directory: &'c Directory, check: &mut DirectoryCheck<'c>) -> bool {
        let spelled = self.bases.local(&directory.path);
        let spelled = as_path(&spelled);
        let path = self.cwd.join(spelled);
        if directory.present().next().is_none() {
            return self.all_absent(directory, &path);
        }
        let Ok(opened) = fcntl::open(&path, OPEN_PATH | OFlag::O_DIRECTORY, Mode::empty()) else {
            return false;
        };
        let Some(real) = self.note_link(spelled, &opened, check) else {
            return false;
        };
        let mut checked = check.checked.remove(&real).unwrap_or_default();
        for (name, expected) in directory.present() {
            if checked.get(name) == Some(&expected) {
                continue;
            }
            let Ok(found) = stat::fstatat(&opened, name, AtFlags::AT_SYMLINK_NOFOLLOW) else {
                return false;
            };
            let mut stamp = Stamp::from(found);
            if !stamp.is_link() {
                checked.insert(name, expected);
            } else if let Some(target) = self.follow(&opened, spelled, as_path(name), check) {
                stamp = target;
            } else {
                return false;
            }
            let name = as_path(name);
            let digest = match self.digests.remembered(stamp) {
                Some(known) => Some(known),
                None if stamp.size > SLOW_TO_HASH_BYTES
                    && check.unhashed.len() < MAX_HASHING_THREADS =>
                {
                    check.unhashed.push(Unhashed {
                        path: path.join(name),
                        stamp,
                        expected,
                    });
                    continue;
                }
                None => self.digests.of(&path.join(name), stamp),
            };
            if digest != Some(expected) {
                tracing::debug!("{} has changed", path.join(name).display());
                return false;
            }
        }
        check.checked.insert(real, checked);
        self.all_absent(directory, &path)
    }

    /// The stamp of what a link in an open directory leads to.
    fn follow(
        &self,
        directory: &OwnedFd,
        spelled: &Path,
        name: &Path,
        check: &mut DirectoryCheck,
    ) -> Option<Stamp> {
        let target = fcntl::openat(directory, name, OPEN_PATH, Mode::empty()).ok()?;
        self.note_link(&spelled.join(name), &target, check)?;
        stat::fstat(&target).ok().map(Stamp::from)
    }

    /// Notes where an open file really is, if that matters, and returns its real path.
    fn note_link(
        &self,
        spelled: &Path,
        opened: &OwnedFd,
        check: &mut DirectoryCheck,
    ) -> Option<PathBuf> {
        let real = links::real_path(opened)?;
        check
            .links
            .extend(ResolvedPath::of(spelled, &real, self.cwd, self.bases));
        Some(real)
    }

    fn all_absent(&self, directory: &Directory, path: &Path) -> bool {
        let look = |name| Stamp::of(&path.join(as_path(name)));
        let mut names = directory.absent();
        if directory.absent().count() <= TOO_FEW_TO_LIST {
            return names.all(|name| look(name).is_none());
        }
        let Some(stamp) = Stamp::of(path) else {
            return true;
        };
        let listing = self.digests.listing(path, stamp);
        names.all(|name| match &listing {
            Some(listing) => {
                let hash = listing::name_hash(name);
                listing.kind_of(name, hash, || look(name)).is_none()
            }
            None => look(name).is_none(),
        })
    }

    fn all_hash_as_expected(&self, files: &[Unhashed]) -> bool {
        let is_as_expected =
            |file: &Unhashed| self.digests.of(&file.path, file.stamp) == Some(file.expected);
        let _waiting = watchdog::excuse(watchdog::LONGEST_WORK);
        thread::scope(|scope| {
            let start =
                |file| thread::Builder::new().spawn_scoped(scope, move || is_as_expected(file));
            let threads: Vec<_> = files.iter().map(start).collect();
            files
                .iter()
                .zip(threads)
                .all(|(file, thread)| match thread {
                    Ok(thread) => thread.join().unwrap_or(false),
                    Err(_) => is_as_expected(file),
                })
        })
    }

    fn are_as_alike(&self, twins: &Twins) -> bool {
        let paths = twins.paths.iter();
        let stamps: Vec<Stamp> = paths
            .filter_map(|path| Stamp::of(&self.locate(path)))
            .collect();
        Twins::likeness(&stamps) == twins.likeness
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::inputs::observer::Observer;
    use crate::inputs::testing::Tree;

    fn condition_on(tree: &Tree, paths: &[&str]) -> Condition {
        let mut observer = Observer::new(tree.view());
        for path in paths {
            observer.file(path.as_bytes());
        }
        let condition = observer.condition();
        assert!(tree.view().satisfies(&condition));
        condition
    }

    #[test]
    fn a_file_counts_by_its_content() {
        let tree = Tree::new(&[("dir/a.h", "one")]);
        let condition = condition_on(&tree, &["dir/a.h"]);
        tree.write("dir/a.h", "two");
        assert!(!tree.view().satisfies(&condition));
        tree.write("dir/a.h", "one");
        assert!(tree.view().satisfies(&condition));
        fs::remove_dir_all(tree.path("dir")).unwrap();
        assert!(!tree.view().satisfies(&condition));
    }

    #[test]
    fn an_absent_file_may_not_appear_even_behind_a_link() {
        for (looked_for, appears) in [("a.h", "a.h"), ("x/y/a.h", "x/y/a.h"), ("link", "sub/a.h")] {
            let tree = Tree::new(&[("sub/other.h", "")]);
            symlink("sub/a.h", tree.path("link")).unwrap();
            tree.settle();
            let condition = condition_on(&tree, &[looked_for]);
            tree.write(appears, "");
            assert!(!tree.view().satisfies(&condition), "{looked_for}");
        }
    }

    #[test]
    fn a_link_in_any_component_may_not_lead_elsewhere_even_to_the_same_content() {
        for (link, old_target, new_target, path) in [
            ("dir", "one", "two", "dir/sub/a.h"),
            ("a.h", "one/sub/a.h", "two/sub/a.h", "a.h"),
            ("dir", "one", "two", "chain/sub/a.h"),
        ] {
            let tree = Tree::new(&[("one/sub/a.h", "same"), ("two/sub/a.h", "same")]);
            symlink("dir", tree.path("chain")).unwrap();
            symlink(old_target, tree.path(link)).unwrap();
            let mut observer = Observer::new(tree.view());
            observer.file(path.as_bytes());
            let condition = observer.call_condition();
            assert!(tree.view().satisfies_call(&condition));
            fs::remove_file(tree.path(link)).unwrap();
            symlink(new_target, tree.path(link)).unwrap();
            assert!(!tree.view().satisfies_call(&condition), "{path}");
        }
    }

    #[test]
    fn messages_and_paths_tie_an_entry_to_its_caller() {
        let tree = Tree::new(&[]);
        let holds = |presentation, checkout| {
            tree.view().satisfies(&Condition {
                presentation,
                checkout,
                ..Condition::default()
            })
        };
        let other = Some(Digest::of(b"other"));
        assert!(holds(
            Some(tree.view().presentation),
            Some(tree.view().bases.identity())
        ));
        assert!(!holds(other, None) && !holds(None, other));
    }
}
