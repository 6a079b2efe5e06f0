//! This file retraces the preprocessor's search. It observes every file that was read, and every
//! place that may have been tried in vain, since a header that appears there would be read instead.

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice};

use super::before::Before;
use super::directives::{Directives, Lookup};
use super::observer::Observer;
use super::scan::{Extent, Wanted};
use super::search_path::SearchPath;
use super::stamp::Stamp;
use super::view::View;
use crate::base::digest::Digest;
use crate::base::os::{as_bytes, as_path, concat, file_name};

const PRECOMPILED: &[u8] = b".gch";

/// One run of the preprocessor, or several with the same search path.
pub struct Retraced<'a> {
    pub search: &'a SearchPath,
    /// The files that line markers say were entered.
    pub read: &'a BTreeSet<BString>,
    /// What [`listed_names`] gave for the passes in which a macro may have named a header.
    pub included_names: &'a BTreeSet<BString>,
    /// The names given to `-include`.
    pub forced: &'a [BString],
    pub purpose: Purpose,
    pub before: &'a Before,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The text is all that comes of the pass, so no precompiled header can be used.
    Preprocessing,
    /// The pass stands for a compile of the user's own source.
    CompilingSource,
    /// It stands for a compile of an intermediate file, whose directives are not known here.
    CompilingIntermediate,
}

/// What the files of a pass may have asked the preprocessor to look for.
#[derive(Default)]
struct Requests {
    /// Each lookup comes after the directory in which the search for a quoted name starts.
    lookups: HashSet<(BString, Lookup)>,
    /// The directories in which the search can start for a name that comes out of a macro.
    other_origins: BTreeSet<BString>,
}

pub fn observe(observer: &mut Observer, pass: &Retraced) {
    let requests = read_directives(observer, pass);
    let search = pass.search;
    let mut wanted = Wanted {
        // A directory that the compiler left out may take part in the search next time.
        unordered: [&search.left_out(), &search.quoted[..]].concat(),
        ordered: search.angled.clone(),
        ..Wanted::default()
    };
    wanted
        .unordered
        .extend(requests.other_origins.iter().cloned());

    // The compiler's warning depends on whether such a path is missing or is a file.
    for directory in search.missing.iter().chain(&search.unusable) {
        observer.file(directory.trim_end_with(|c| c == '/'));
    }

    let reached = reached_lookups(observer, pass, &requests, &wanted);
    for (origin, lookup) in &reached {
        if start_search(observer, &mut wanted, origin, lookup).is_none() && lookup.is_test {
            check_test(observer, pass, &[origin], &lookup.name);
        }
    }
    for name in pass.included_names {
        if name.starts_with(b"/") {
            observer.file(name);
            observer.pin_bases_in(name);
        } else {
            wanted.add(name, Extent::Everything);
        }
    }
    if pass.purpose == Purpose::CompilingIntermediate {
        for name in possible_names(observer, pass) {
            wanted.add(name, Extent::Everything);
        }
    }
    want_precompiled_headers(observer, pass, &reached, &mut wanted);

    for found in observer.scan(&wanted) {
        note_match(observer, pass, &join(found.directory, found.name));
    }

    let tests = reached.iter().filter(|(_, lookup)| lookup.is_test);
    let tested: HashSet<&BString> = tests.map(|(_, lookup)| &lookup.name).collect();
    let directories: Vec<_> = wanted.unordered.iter().chain(&wanted.ordered).collect();
    for name in tested {
        check_test(observer, pass, &directories, name);
    }
}

/// What is known of the files that the preprocessor has just read, before its search is retraced.
#[derive(Default)]
pub struct Survey {
    /// One of them has an `#include MACRO`.
    pub has_computed_include: bool,
    /// The digests of those that can change while their stamps stay the same.
    pub unsteady: Vec<(BString, Digest)>,
}

pub fn survey(view: View, files: &BTreeSet<BString>) -> Survey {
    let mut survey = Survey::default();
    for file in files {
        let path = view.cwd.join(as_path(file));
        let stamp = Stamp::of(&path);
        let digest = stamp.and_then(|stamp| view.digests.of(&path, stamp));
        let directives = digest.and_then(|digest| view.digests.directives(&path, digest));
        survey.has_computed_include |= directives.is_some_and(|it| it.has_computed_include);
        let remembered = stamp.and_then(|stamp| view.digests.remembered(stamp));
        if remembered.is_none() {
            let digest = digest.unwrap_or_default();
            survey.unsteady.push((file.clone(), digest));
        }
    }
    survey
}

/// The names in the `#include` lines that the preprocessor prints under `-dI`.
pub fn listed_names(text: &[u8]) -> BTreeSet<BString> {
    let lines = bstr::join("\n", text.lines().filter(|line| is_listed_include(line)));
    let lookups = Directives::scan(&lines).lookups.into_iter();
    lookups.map(|lookup| lookup.name).collect()
}

pub fn is_listed_include(line: &[u8]) -> bool {
    line.starts_with(b"#include") || line.starts_with(b"#import")
}

fn read_directives(observer: &mut Observer, pass: &Retraced) -> Requests {
    let mut requests = Requests::default();
    let mut has_quoted_name_in_macro = false;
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
            requests.other_origins.insert(directory_of(file));
        }
        for lookup in &directives.lookups {
            has_quoted_name_in_macro |= lookup.is_quoted && lookup.is_in_macro;
            let origin = lookup.is_quoted.then(|| directory_of(file));
            requests
                .lookups
                .insert((origin.unwrap_or_default(), lookup.clone()));
        }
    }
    // Any file may expand the macro, and the search starts in that file's directory.
    if has_quoted_name_in_macro {
        requests
            .other_origins
            .extend(pass.read.iter().map(directory_of));
    }

    let forced = pass.forced.iter().map(|name| Lookup::plain(name, true));
    // gcc includes this header by itself.
    let implicit = Lookup::plain(b"stdc-predef.h", false);
    for lookup in forced.chain([implicit]) {
        requests.lookups.insert((BString::default(), lookup));
    }
    requests
}

/// Returns the lookups that the preprocessor may have made. An `#include` whose file was read under
/// no name stands in a branch that was skipped. It is left out, so an edit of that file is no miss.
fn reached_lookups<'a>(
    observer: &mut Observer,
    pass: &Retraced,
    requests: &'a Requests,
    directories: &Wanted,
) -> Vec<&'a (BString, Lookup)> {
    let names: HashSet<_> = pass.read.iter().map(|file| file_name(file)).collect();
    // A header is not entered if gcc reads a precompiled one in its place.
    let is_listed = |name| pass.included_names.contains(name) || pass.forced.contains(name);
    let is_evident = |lookup: &'a Lookup| {
        lookup.is_test || names.contains(file_name(&lookup.name)) || is_listed(&lookup.name)
    };
    let lookups = requests.lookups.iter();
    let (mut reached, doubtful): (Vec<_>, Vec<_>) =
        lookups.partition(|(_, lookup)| is_evident(lookup));

    // A file that `#pragma once` joins with another is found, but not entered under its own name.
    let contents: HashSet<Digest> = pass
        .read
        .iter()
        .filter_map(|file| observer.file(file))
        .collect();
    let was_read = |found: Option<Digest>| found.is_some_and(|digest| contents.contains(&digest));
    let mut trial = Observer::new(observer.view);
    let mut wanted = directories.clone();
    let mut names_of_read_contents = HashSet::new();
    for (origin, lookup) in &doubtful {
        if was_read(start_search(&mut trial, &mut wanted, origin, lookup)) {
            names_of_read_contents.insert(&lookup.name);
        }
    }
    for found in trial.view.scan(&wanted).1 {
        if was_read(trial.file(&join(found.directory, found.name))) {
            names_of_read_contents.insert(found.name);
        }
    }
    let joined = doubtful
        .iter()
        .filter(|(_, lookup)| names_of_read_contents.contains(&lookup.name));
    reached.extend(joined);

    // Comparing contents proves nothing if a file has changed since the preprocessor ran.
    trial.require_settled_by(pass.before.moment);
    if let Err(why) = trial.confirm() {
        observer.distrust(why);
    }
    reached
}

/// Observes the place where a quoted or absolute name is tried first, and returns the content there.
/// If the search can go on, the name is added to those that are wanted along the search path.
fn start_search(
    observer: &mut Observer,
    wanted: &mut Wanted,
    origin: &BString,
    lookup: &Lookup,
) -> Option<Digest> {
    let is_absolute = lookup.name.starts_with(b"/");
    let has_own_place = lookup.is_quoted || is_absolute;
    let found = has_own_place
        .then(|| observer.file(&join(origin, &lookup.name)))
        .flatten();
    if is_absolute {
        observer.pin_bases_in(&lookup.name);
        return found;
    }
    // `#include_next` goes on from wherever its own file was found, so it may look anywhere.
    if lookup.is_next {
        wanted.add(&lookup.name, Extent::Everything);
    } else if found.is_none() || lookup.is_in_macro {
        wanted.add(&lookup.name, Extent::FirstFile);
    }
    found
}

/// Distrusts the pass if `__has_include` may have found a file that is gone by now.
fn check_test(observer: &mut Observer, pass: &Retraced, directories: &[&BString], name: &[u8]) {
    for directory in directories {
        let path = join(directory, name);
        let clocks = &observer.view.digests.clocks;
        if pass.before.may_have_gone(&observer.resolve(&path), clocks) {
            observer.distrust(format!(
                "the directory of {path} changed during the compile"
            ));
        }
    }
}

/// The directives of an intermediate file are not known here. So this gives every name under which
/// one of the files that were read could have been found.
fn possible_names<'a>(observer: &Observer, pass: &Retraced<'a>) -> Vec<&'a [u8]> {
    let mut prefixes = HashSet::new();
    for directory in pass.search.quoted.iter().chain(&pass.search.angled) {
        prefixes.insert(join(directory, b""));
        // gcc names a system header by its real path when that is shorter.
        if let Ok(real) = observer.resolve(directory).canonicalize() {
            prefixes.insert(join(as_bytes(&real), b""));
        }
    }
    let mut names = Vec::new();
    for file in pass.read {
        for slash in file.find_iter("/") {
            let (directory, name) = file.split_at(slash + 1);
            if prefixes.contains(directory.as_bstr()) && !name.starts_with(b"/") {
                names.push(name);
            }
        }
    }
    names
}

/// In each place where it looks for the first header of a compile, gcc first looks for `NAME.gch`.
fn want_precompiled_headers(
    observer: &mut Observer,
    pass: &Retraced,
    reached: &[&(BString, Lookup)],
    wanted: &mut Wanted,
) {
    let may_come_first = |name: &BString| match pass.purpose {
        Purpose::Preprocessing => false,
        Purpose::CompilingSource => true,
        Purpose::CompilingIntermediate => pass.forced.contains(name),
    };
    for (origin, lookup) in reached {
        if may_come_first(&lookup.name) && (lookup.is_quoted || lookup.name.starts_with(b"/")) {
            let path = concat(&[&join(origin, &lookup.name), PRECOMPILED]);
            observer.file(&path);
            if observer.resolve(&path).exists() {
                note_match(observer, pass, &path);
            }
        }
    }
    let names: Vec<BString> = wanted
        .names
        .keys()
        .filter(|name| may_come_first(name))
        .cloned()
        .collect();
    for name in names {
        wanted.add(&concat(&[&name, PRECOMPILED]), Extent::Everything);
    }
}

fn note_match(observer: &mut Observer, pass: &Retraced, path: &BString) {
    if !path.ends_with(PRECOMPILED) {
        observer.file(path);
    } else if pass.purpose == Purpose::CompilingSource {
        observer.file_or_children(path);
    } else {
        // The compiler did not use this header, but may with other flags or macros.
        observer.distrust(format!(
            "the precompiled header {path} may be used next time"
        ));
    }
}

/// The precompiled headers beside these files, which gcc or clang could use in their place. Each may also
/// be a directory of such headers.
pub fn precompiled_headers<'a>(
    observer: &mut Observer,
    files: impl IntoIterator<Item = &'a BString>,
) -> Vec<BString> {
    let mut found = Vec::new();
    for file in files {
        for ending in [PRECOMPILED, b".pch"] {
            found.extend(observer.file_or_children(&concat(&[file, ending])));
        }
    }
    found
}

/// Returns the directory with its final slash, or nothing for a bare name.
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
    use crate::inputs::condition::CallCondition;
    use crate::inputs::testing::Tree;

    /// The condition of a pass over `a.cu` that searched `first` and `second`, and read `headers`.
    fn retrace(tree: &Tree, headers: &[&str]) -> Result<CallCondition, String> {
        let search = SearchPath {
            angled: vec!["first".into(), "second".into()],
            ..SearchPath::default()
        };
        let is_computed =
            survey(tree.view(), &BTreeSet::from(["a.cu".into()])).has_computed_include;
        let pass = Retraced {
            search: &search,
            read: &headers
                .iter()
                .chain(&["a.cu"])
                .map(|&path| path.into())
                .collect(),
            included_names: &BTreeSet::from_iter(is_computed.then(|| "h.h".into())),
            forced: &[],
            purpose: Purpose::CompilingSource,
            before: &Before::take(Vec::new()),
        };
        let mut observer = Observer::new(tree.view());
        observe(&mut observer, &pass);
        let condition = observer.call_condition();
        observer.confirm().map(|()| condition)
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
        assert!(tree.view().satisfies_call(&condition));
        tree.write(written, "new");
        tree.view().satisfies_call(&condition)
    }

    #[test]
    fn a_header_that_would_be_found_first_ends_the_record() {
        assert!(!survives("#include <h.h>", "first/h.h"));
        assert!(!survives("#include \"h.h\"", "h.h"));
        assert!(!survives("#include <h.h>", "first/h.h.gch"));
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
    fn the_listed_names_are_those_of_gcc_and_of_clang() {
        let text = b"#include <a.h>\nint include;\n#include_next \"b c.h\" /* clang -E -dI */\n";
        assert_eq!(
            listed_names(text),
            BTreeSet::from(["a.h".into(), "b c.h".into()])
        );
    }

    #[test]
    fn a_search_that_cannot_be_retraced_gives_no_record() {
        let tree = Tree::new(&[("a.cu", "#if __has_include(NAME)")]);
        let why = retrace(&tree, &[]).err().unwrap();
        assert!(why.contains("__has_include of a macro"));
    }
}
