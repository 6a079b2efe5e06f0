//! The disk as one call sees it, and the check of a condition against it.

use std::path::{Path, PathBuf};
use std::thread;

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, Mode};

use super::condition::{Condition, Directory, Search, Timestamp, Twins};
use super::digests::Digests;
use super::stamp::Stamp;
use crate::digest::Digest;
use crate::key::bases::Bases;
use crate::os::{Env, as_bytes, as_path, is_executable};
use crate::progress;

/// A file this large that has no digest yet is hashed in a thread of its own.
const SLOW_TO_HASH_BYTES: u64 = 8 << 20;
const MAX_HASHING_THREADS: usize = 16;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub digests: &'a Digests,
    pub cwd: &'a Path,
    pub env: &'a Env,
    pub bases: &'a Bases,
    /// A digest of the caller's locale and terminal.
    pub presentation: Digest,
}

/// A large file whose check has been put off.
struct Unhashed {
    path: PathBuf,
    stamp: Stamp,
    expected: Digest,
}

impl View<'_> {
    /// What the list of directories in `variable` gives for a name now.
    pub fn search(&self, variable: &str, name: &[u8]) -> Search {
        let fits = |path: &PathBuf| match variable {
            "PATH" => is_executable(path),
            _ => path.is_file(),
        };
        let candidates = self.env.candidates(variable, name);
        let found = candidates.map(|path| self.cwd.join(path)).find(fits);
        Search {
            variable: variable.into(),
            name: name.into(),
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

    /// Checks all of a condition but its positions, which only a stage's key can judge.
    pub fn satisfies(&self, condition: &Condition) -> bool {
        let is_for_this_caller = condition
            .presentation
            .is_none_or(|made_for| made_for == self.presentation)
            && condition
                .checkout
                .is_none_or(|made_in| made_in == self.bases.identity());
        let is_same_timestamp = |old: &Timestamp| *old == self.timestamp(&old.path);
        let is_same_search = |old: &Search| *old == self.search(&old.variable, &old.name);
        // Compilers that have not been seen before take longest, so they come after the other files.
        let mut unhashed = Vec::new();
        is_for_this_caller
            && condition.timestamps.iter().all(is_same_timestamp)
            && condition
                .directories
                .iter()
                .all(|old| self.is_unchanged(old, &mut unhashed))
            && condition.twins.iter().all(|twins| self.are_as_alike(twins))
            && self.all_hash_as_expected(&unhashed)
            && condition.searches.iter().all(is_same_search)
    }

    fn is_unchanged(&self, directory: &Directory, unhashed: &mut Vec<Unhashed>) -> bool {
        let path = self.locate(&directory.path);
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let opened = match fcntl::open(&path, flags, Mode::empty()) {
            Ok(opened) => opened,
            Err(Errno::ENOENT | Errno::ENOTDIR) => return directory.present().next().is_none(),
            Err(_) => return false,
        };
        for (name, expected) in directory.present() {
            let Ok(found) = stat::fstatat(&opened, as_path(name), AtFlags::empty()) else {
                return false;
            };
            let stamp = Stamp::from(found);
            let digest = match self.digests.remembered(stamp) {
                Some(known) => Some(known),
                None if stamp.size > SLOW_TO_HASH_BYTES && unhashed.len() < MAX_HASHING_THREADS => {
                    unhashed.push(Unhashed {
                        path: path.join(as_path(name)),
                        stamp,
                        expected,
                    });
                    continue;
                }
                None => self.digests.of(&path.join(as_path(name)), stamp),
            };
            if digest != Some(expected) {
                tracing::debug!("{} has changed", path.join(as_path(name)).display());
                return false;
            }
        }
        directory.absent().is_empty() || self.digests.all_absent(&opened, directory.absent())
    }

    fn all_hash_as_expected(&self, files: &[Unhashed]) -> bool {
        let is_as_expected =
            |file: &Unhashed| self.digests.of(&file.path, file.stamp) == Some(file.expected);
        let _waiting = progress::excuse(progress::LONGEST_WORK);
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
