//! Retraces the preprocessor's search. It observes every file that was read, and every place where
//! the preprocessor may have looked in vain, since a header that appears there would be read instead.

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice};

use super::before::Before;
use super::directives::Lookup;
use super::observer::Observer;
use crate::digest::Digest;
use crate::host::probe::SearchPath;
use crate::os::{as_bytes, concat, file_name};

/// One run of the preprocessor, or several with the same search path.
pub struct Pass<'a> {
    pub search: &'a SearchPath,
    /// The files that line markers say were entered.
    pub read: &'a BTreeSet<BString>,
    /// The names given to `-include`.
    pub forced: &'a [BString],
    /// The source was an intermediate file. It is not among those read, so its directives are unknown.
    pub has_generated_source: bool,
    pub before: &'a Before,
}

/// What the files of a pass may have asked the preprocessor to look for.
#[derive(Default)]
struct Requests {
    /// Each with the directory in which the search for a quoted name starts.
    lookups: HashSet<(BString, Lookup)>,
    /// The directories of the files that have an `#include MACRO`.
    computed_origins: BTreeSet<BString>,
}

pub fn observe(observer: &mut Observer, pass: &Pass) {
    let requests = read_directives(observer, pass);
    follow_those_reached(observer, pass, &requests.lookups);
    if pass.has_generated_source || !requests.computed_origins.is_empty() {
        observe_shadows(observer, pass, &requests.computed_origins);
    }
    for directory in &pass.search.missing {
        observer.file(directory.trim_end_with(|c| c == '/'));
    }
}

fn read_directives(observer: &mut Observer, pass: &Pass) -> Requests {
    let all_directories: BTreeSet<BString> = pass.read.iter().map(directory_of).collect();
    let mut requests = Requests::default();
    for file in pass.read {
        let path = observer.resolve(file);
        let digest = observer.file(file);
        let directives = digest.and_then(|digest| observer.view.digests.directives(&path, digest));
        let Some((digest, directives)) = digest.zip(directives) else {
            observer.distrust(format!(
                "{file} changed during the compile, or cannot be read"
            ));
            continue;
        };
        if let Some(what) = directives.untraceable {
            observer.distrust(format!("{file} uses {what}"));
        }
        if directives.is_read_once {
            observer.read_once(digest);
        }
        if directives.has_computed_include {
            requests.computed_origins.insert(directory_of(file));
        }
        for lookup in &directives.lookups {
            let origins = match (lookup.is_quoted, lookup.is_in_macro) {
                // Any file may expand the macro.
                (true, true) => all_directories.iter().cloned().collect(),
                (true, false) => vec![directory_of(file)],
                (false, _) => vec![BString::default()],
            };
            let lookups = origins.into_iter().map(|origin| (origin, lookup.clone()));
            requests.lookups.extend(lookups);
        }
    }

    let mut include_from_cwd = |name: &[u8], is_quoted| {
        let lookup = Lookup {
            name: name.into(),
            is_quoted,
            is_next: false,
            is_test: false,
            is_in_macro: false,
        };
        requests.lookups.insert((BString::default(), lookup));
    };
    for name in pass.forced {
        include_from_cwd(name, true);
    }
    // gcc includes this one by itself.
    include_from_cwd(b"stdc-predef.h", false);
    requests
}

/// An `#include` that leads to nothing that was read, by name or by content, stands in a branch that
/// was skipped. It is left out, so that an edit of what it names causes no miss.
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
    let mut trial = Observer::new(observer.view);
    for (origin, lookup) in lookups {
        let mut leads_to_read_content = || {
            let found = follow(&mut trial, pass, origin, lookup);
            found.iter().any(|content| contents.contains(content))
        };
        if lookup.is_test || names.contains(file_name(&lookup.name)) || leads_to_read_content() {
            follow(observer, pass, origin, lookup);
        }
    }
    // That reasoning fails if what an `#include` leads to has changed since the preprocessor ran.
    trial.require_settled_by(pass.before.moment);
    if let Err(why) = trial.confirm() {
        observer.distrust(why);
    }
}

/// Observes each place where the preprocessor looks, and returns the contents that it comes upon.
fn follow(observer: &mut Observer, pass: &Pass, origin: &BString, lookup: &Lookup) -> Vec<Digest> {
    let mut contents = Vec::new();
    let mut look_in = |directory: &BString| {
        let path = join(directory, &lookup.name);
        let found = observer.file(&path);
        contents.extend(found);
        if lookup.is_test && found.is_none() && !pass.before.was_absent(&observer.resolve(&path)) {
            observer.distrust(format!(
                "the directory of {path} changed during the compile"
            ));
        }
        found.is_some()
    };
    // The compiler dropped these as repeats of another directory, which they may cease to be.
    for directory in &pass.search.repeated {
        look_in(directory);
    }
    // `#include_next` goes on from wherever its own file was found, so it may look anywhere.
    let own_directory = lookup.is_quoted.then_some(origin);
    let quoted = pass
        .search
        .quoted
        .iter()
        .filter(|_| lookup.is_quoted || lookup.is_next);
    for directory in own_directory
        .into_iter()
        .chain(quoted)
        .chain(&pass.search.angled)
    {
        if look_in(directory) && !lookup.is_next {
            break;
        }
    }
    contents
}

/// A name that no directive spells led to one of the files that were read. So each file is taken as
/// found under every name that it could have had, and all earlier places for that name are observed.
fn observe_shadows(observer: &mut Observer, pass: &Pass, origins: &BTreeSet<BString>) {
    let directories: Vec<&BString> = pass
        .search
        .quoted
        .iter()
        .chain(&pass.search.angled)
        .collect();
    for (index, &directory) in directories.iter().enumerate() {
        let mut prefixes = vec![join(directory, b"")];
        // gcc names a system header by its real path when that is shorter.
        if let Ok(real) = observer.resolve(directory).canonicalize() {
            prefixes.push(join(as_bytes(&real), b""));
        }
        for file in pass.read {
            let Some(name) = prefixes
                .iter()
                .find_map(|prefix| file.strip_prefix(&prefix[..]))
            else {
                continue;
            };
            let earlier = directories[..=index].iter().copied();
            for place in origins.iter().chain(&pass.search.repeated).chain(earlier) {
                observer.file(&join(place, name));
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
    let cwd = BString::default();
    for name in names {
        for directory in [&cwd]
            .into_iter()
            .chain(&search.quoted)
            .chain(&search.angled)
        {
            for ending in [".gch", ".pch"] {
                let path = concat(&[&join(directory, name), ending.as_bytes()]);
                observer.file(&path);
                if observer.resolve(&path).exists() {
                    return Some(path);
                }
            }
        }
    }
    None
}

/// With its final slash, or empty.
fn directory_of(file: &BString) -> BString {
    file[..file.len() - file_name(file).len()].into()
}

/// Spells the path as the preprocessor does.
fn join(directory: &[u8], name: &[u8]) -> BString {
    if name.starts_with(b"/") {
        name.into()
    } else if directory.is_empty() || directory.ends_with(b"/") {
        concat(&[directory, name])
    } else {
        concat(&[directory, b"/", name])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inputs::condition::Condition;
    use crate::inputs::testing::Tree;

    /// The condition of a pass over `a.cu` that searched `first` and `second`, and read `headers`.
    fn retrace(tree: &Tree, headers: &[&str]) -> Result<Condition, String> {
        let search = SearchPath {
            angled: vec!["first".into(), "second".into()],
            ..SearchPath::default()
        };
        let pass = Pass {
            search: &search,
            read: &headers
                .iter()
                .chain(&["a.cu"])
                .map(|&path| path.into())
                .collect(),
            forced: &[],
            has_generated_source: false,
            before: &Before::take(Vec::new()),
        };
        let mut observer = Observer::new(tree.view());
        observe(&mut observer, &pass);
        observer.confirm().map(|()| observer.condition())
    }

    /// Whether the record of `source`, which read `second/h.h`, outlasts a write to `written`.
    fn survives(source: &str, written: &str) -> bool {
        let files = [
            ("a.cu", source),
            ("first/old.h", "old"),
            ("second/h.h", "h"),
        ];
        let tree = Tree::new(&files);
        let condition = retrace(&tree, &["second/h.h"]).unwrap();
        assert!(tree.view().satisfies(&condition));
        tree.write(written, "new");
        tree.view().satisfies(&condition)
    }

    #[test]
    fn a_header_that_would_be_found_first_ends_the_record() {
        assert!(!survives("#include <h.h>", "first/h.h"));
        assert!(!survives("#include \"h.h\"", "h.h"));
        assert!(!survives("#include NAME", "first/h.h"));
        assert!(!survives(
            "#include <h.h>\n#if __has_include(<x.h>)",
            "second/x.h"
        ));
    }

    #[test]
    fn files_that_the_preprocessor_would_not_come_upon_do_not() {
        assert!(survives("#include <h.h>", "h.h"));
        assert!(survives("#include <h.h>", "first/new.h"));
        assert!(survives(
            "#include <h.h>\n#if 0\n#include <old.h>",
            "first/old.h"
        ));
    }

    #[test]
    fn a_search_that_cannot_be_retraced_gives_no_record() {
        let tree = Tree::new(&[("a.cu", "#if __has_include(NAME)")]);
        assert!(
            retrace(&tree, &[])
                .err()
                .unwrap()
                .contains("__has_include of a macro")
        );
    }
}
