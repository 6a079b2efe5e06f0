//! Retraces the preprocessor's search: every file that it read, and every place where it may have looked in vain.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};

use super::digests::Stamp;
use super::directives::Lookup;
use super::observer::Observer;
use crate::digest::Digest;
use crate::host::probe::SearchPath;
use crate::os::{as_bytes, as_path, concat, file_name};

/// The state before the preprocessor ran. A file that `__has_include` found, and that is gone by the time it is
/// observed, leaves no other trace.
pub struct Before {
    pub moment: SystemTime,
    listings: HashMap<PathBuf, HashSet<OsString>>,
}

impl Before {
    /// Lists the directories that builds write to while they compile. Others are judged by their timestamps.
    pub fn take(directories: impl IntoIterator<Item = PathBuf>) -> Self {
        let list = |directory: PathBuf| {
            let names = crate::files::children(&directory)
                .map(|child| child.file_name())
                .collect();
            (directory, names)
        };
        let directories: HashSet<_> = directories.into_iter().collect();
        Self {
            listings: directories.into_iter().map(list).collect(),
            moment: SystemTime::now(),
        }
    }

    fn was_absent(&self, path: &Path) -> bool {
        let nearest = path
            .ancestors()
            .zip(path.ancestors().skip(1))
            .find_map(|(child, parent)| Some((child, parent, Stamp::of(parent)?)));
        nearest.is_none_or(|(child, parent, stamp)| {
            let is_unlisted = |names: &HashSet<OsString>| {
                child.file_name().is_some_and(|name| !names.contains(name))
            };
            stamp.settled_by(self.moment) || self.listings.get(parent).is_some_and(is_unlisted)
        })
    }
}

/// One run of the preprocessor, or several with the same search path.
pub struct Pass<'a> {
    pub search: &'a SearchPath,
    /// The files that line markers say were entered.
    pub read: &'a BTreeSet<BString>,
    /// The names given to `-include`.
    pub forced: &'a [BString],
    /// The source was an intermediate file, which is not among those read.
    pub has_generated_source: bool,
    pub before: &'a Before,
}

pub fn observe(observer: &mut Observer, pass: &Pass) {
    let directory_of = |file: &BString| BString::from(&file[..file.len() - file_name(file).len()]);
    let all_directories: BTreeSet<BString> = pass.read.iter().map(directory_of).collect();
    // Where `#include MACRO` starts to look.
    let mut unspelled_origins = BTreeSet::new();
    let mut lookups: HashSet<(BString, Lookup)> = HashSet::new();
    for file in pass.read {
        let digest = observer.file(file);
        let directives = digest.and_then(|digest| {
            observer
                .view
                .digests
                .directives(&observer.resolve(file), digest)
        });
        let Some(directives) = directives else {
            observer.doubt(format!(
                "{file} changed during the compile, or cannot be read"
            ));
            continue;
        };
        if let Some(what) = directives.untraceable {
            observer.doubt(format!("{file} uses {what}"));
        }
        observer
            .read_once
            .extend(digest.filter(|_| directives.is_read_once));
        if directives.has_computed_include {
            unspelled_origins.insert(directory_of(file));
        }
        for lookup in &directives.lookups {
            match (lookup.is_quoted, lookup.is_in_macro) {
                (true, true) => lookups.extend(
                    all_directories
                        .iter()
                        .map(|origin| (origin.clone(), lookup.clone())),
                ),
                (true, false) => lookups.extend([(directory_of(file), lookup.clone())]),
                (false, _) => lookups.extend([(BString::default(), lookup.clone())]),
            }
        }
    }
    let plain = |name: &[u8], is_quoted| Lookup {
        name: name.into(),
        is_quoted,
        is_next: false,
        is_test: false,
        is_in_macro: false,
    };
    lookups.extend(
        pass.forced
            .iter()
            .map(|name| (BString::default(), plain(name, true))),
    );
    // gcc includes this one by itself.
    lookups.insert((BString::default(), plain(b"stdc-predef.h", false)));
    follow_those_reached(observer, pass, &lookups);
    if pass.has_generated_source || !unspelled_origins.is_empty() {
        observe_shadows(observer, pass, &unspelled_origins);
    }
    for directory in &pass.search.missing {
        observer.file(directory.trim_end_with(|c| c == '/'));
    }
}

fn join(directory: &[u8], name: &[u8]) -> BString {
    let separator: &[u8] = if directory.is_empty() || directory.ends_with(b"/") {
        b""
    } else {
        b"/"
    };
    if name.starts_with(b"/") {
        name.into()
    } else {
        concat(&[directory, separator, name])
    }
}

/// An `#include` that leads to nothing that was read, by name or by content, stands in a skipped branch.
fn follow_those_reached(
    observer: &mut Observer,
    pass: &Pass,
    lookups: &HashSet<(BString, Lookup)>,
) {
    let names: HashSet<_> = pass.read.iter().map(|file| file_name(file)).collect();
    let contents: HashSet<Digest> = pass
        .read
        .iter()
        .filter_map(|file| observer.file(file))
        .collect();
    let mut doubtful = Observer::new(observer.view);
    for (origin, lookup) in lookups {
        if lookup.is_test
            || names.contains(file_name(&lookup.name))
            || follow(&mut doubtful, pass, origin, lookup)
                .iter()
                .any(|found| contents.contains(found))
        {
            follow(observer, pass, origin, lookup);
        }
    }
    // Unless what it leads to has come since.
    doubtful.require_settled_by(pass.before.moment);
    doubtful.confirm().unwrap_or_else(|why| observer.doubt(why));
}

/// Returns the contents that it comes upon.
fn follow(observer: &mut Observer, pass: &Pass, origin: &BString, lookup: &Lookup) -> Vec<Digest> {
    let mut contents = Vec::new();
    let mut look = |directory: &BString| {
        let path = join(directory, &lookup.name);
        let is_found = observer
            .file(&path)
            .map(|digest| contents.push(digest))
            .is_some();
        if lookup.is_test && !is_found && !pass.before.was_absent(&observer.resolve(&path)) {
            observer.doubt(format!(
                "the directory of {path} changed during the compile"
            ));
        }
        is_found
    };
    pass.search
        .repeated
        .iter()
        .for_each(|directory| _ = look(directory));
    // `#include_next` goes on from wherever its own file was found.
    let quoted = [origin].into_iter().filter(|_| lookup.is_quoted).chain(
        pass.search
            .quoted
            .iter()
            .filter(|_| lookup.is_quoted || lookup.is_next),
    );
    for directory in quoted.chain(&pass.search.angled) {
        if look(directory) && !lookup.is_next {
            break;
        }
    }
    contents
}

/// A computed name led to one of the files that were read. So each is taken as found under every name that it
/// could have had, and all earlier places for that name are observed.
fn observe_shadows(observer: &mut Observer, pass: &Pass, origins: &BTreeSet<BString>) {
    let directories: Vec<&BString> = pass
        .search
        .quoted
        .iter()
        .chain(&pass.search.angled)
        .collect();
    for (index, &directory) in directories.iter().enumerate() {
        // gcc names system headers by their real path when that is shorter.
        let real = observer
            .resolve(directory)
            .canonicalize()
            .map(|real| as_bytes(&real).to_owned());
        let prefixes: Vec<BString> = [directory.clone()]
            .into_iter()
            .chain(real)
            .map(|prefix| join(&prefix, b""))
            .collect();
        for name in pass.read.iter().filter_map(|file| {
            prefixes
                .iter()
                .find_map(|prefix| file.strip_prefix(&prefix[..]))
        }) {
            for earlier in origins
                .iter()
                .chain(&pass.search.repeated)
                .chain(directories[..=index].iter().copied())
            {
                observer.file(&join(earlier, name));
            }
        }
    }
}

/// A precompiled header that gcc or clang could use in place of one of these files.
pub fn precompiled_header<'a>(
    observer: &mut Observer,
    search: &SearchPath,
    names: impl IntoIterator<Item = &'a BString>,
) -> Option<BString> {
    let here = BString::default();
    let directories: Vec<_> = [&here]
        .into_iter()
        .chain(&search.quoted)
        .chain(&search.angled)
        .collect();
    let places = names.into_iter().flat_map(|name| {
        directories
            .iter()
            .map(move |directory| join(directory, name))
    });
    places
        .flat_map(|place| [concat(&[&place, b".gch"]), concat(&[&place, b".pch"])])
        .find(|path| {
            observer.file(path);
            observer.view.cwd.join(as_path(path)).exists()
        })
}
