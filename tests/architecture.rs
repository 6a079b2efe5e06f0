//! These tests check the rules for imports by reading the source. They need no toolkit.
//!
//! Every path that a file writes counts as an import, whether it is in a `use`, in code or in the
//! arguments of a macro. A bare `mod x;` does not, and neither does code under `#[cfg(test)]`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// The segments of a path. One inside the crate starts with `crate`.
type Segments = Vec<String>;

/// For each part of a folder, the parts that it imports, each with one import as an example.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

struct SourceFile {
    /// The file's path under `src`.
    name: String,
    module: Segments,
    imports: Vec<Segments>,
}

fn starts_with(path: &[String], prefix: &str) -> bool {
    let prefix: Segments = prefix.split("::").map(String::from).collect();
    path.starts_with(&prefix)
}

fn joined(path: &[String], segment: impl ToString) -> Segments {
    [path, &[segment.to_string()]].concat()
}

// Reading the source.

/// Reads `lib.rs` and every file that it declares, directly or not.
fn read_crate(src: &Path) -> Vec<SourceFile> {
    let mut files = Vec::new();
    let mut pending = vec![vec!["crate".to_owned()]];
    while let Some(module) = pending.pop() {
        let name = file_of(&module, src);
        let text = fs::read_to_string(src.join(&name)).unwrap();
        let mut reader = Reader {
            module: module.clone(),
            ..Reader::default()
        };
        reader.visit_file(&syn::parse_file(&text).unwrap());
        files.push(SourceFile {
            name: name.display().to_string(),
            module,
            imports: reader.absolute_paths(),
        });
        pending.extend(reader.declared_files);
    }
    files
}

fn file_of(module: &[String], src: &Path) -> PathBuf {
    let stem: PathBuf = module[1..].iter().collect();
    if module.len() == 1 {
        "lib.rs".into()
    } else if src.join(&stem).join("mod.rs").exists() {
        stem.join("mod.rs")
    } else {
        stem.with_extension("rs")
    }
}

/// Collects the paths of one file.
#[derive(Default)]
struct Reader {
    /// The module that is being read. It is deeper than the file's inside `mod x { ... }`.
    module: Segments,
    /// Each path as it is written, after the module that it is written in.
    paths: Vec<(Segments, Segments)>,
    /// The path that each `use` or `mod` has given a name to.
    names: BTreeMap<String, Segments>,
    declared_files: Vec<Segments>,
}

impl Reader {
    fn note(&mut self, path: Segments) {
        self.paths.push((self.module.clone(), path));
    }

    fn read_use(&mut self, prefix: &[String], tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(path) => self.read_use(&joined(prefix, &path.ident), &path.tree),
            syn::UseTree::Name(name) => self.import(joined(prefix, &name.ident), None),
            syn::UseTree::Rename(rename) => {
                self.import(joined(prefix, &rename.ident), Some(&rename.rename));
            }
            syn::UseTree::Glob(_) => self.note(joined(prefix, "*")),
            syn::UseTree::Group(group) => {
                for tree in &group.items {
                    self.read_use(prefix, tree);
                }
            }
        }
    }

    fn import(&mut self, mut path: Segments, new_name: Option<&syn::Ident>) {
        path.pop_if(|last| last == "self");
        let name = new_name.map(ToString::to_string).or(path.last().cloned());
        self.names.insert(name.unwrap(), path.clone());
        self.note(path);
    }

    /// The parser leaves a macro's arguments as tokens, so this looks for `a::b::c` among them.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(word) if colons == 2 => path.push(word.to_string()),
                other => {
                    self.note_if_qualified(std::mem::take(&mut path));
                    match other {
                        TokenTree::Ident(word) => path.push(word.to_string()),
                        TokenTree::Group(group) => self.read_tokens(group.stream()),
                        TokenTree::Punct(_) | TokenTree::Literal(_) => {}
                    }
                }
            }
            colons = 0;
        }
        self.note_if_qualified(path);
    }

    /// A single word is a local name, or one that a `use` has already accounted for.
    fn note_if_qualified(&mut self, path: Segments) {
        if path.len() > 1 {
            self.note(path);
        }
    }

    fn absolute_paths(&self) -> Vec<Segments> {
        let paths = self.paths.iter();
        paths
            .map(|(module, path)| absolute(module, &self.expand_names(path)))
            .collect()
    }

    /// After `use crate::store;`, this turns `store::Store` into `crate::store::Store`.
    fn expand_names(&self, path: &[String]) -> Segments {
        let mut path = path.to_vec();
        let mut expanded = BTreeSet::new();
        while let Some(meaning) = self.names.get(&path[0])
            && expanded.insert(path[0].clone())
        {
            path = [meaning, &path[1..]].concat();
        }
        path
    }
}

/// Replaces a leading `self` or `super` by the module that it stands for.
fn absolute(module: &[String], path: &[String]) -> Segments {
    if path[0] != "self" && path[0] != "super" {
        return path.to_vec();
    }
    let mut result = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "self" => {}
            "super" => result.truncate(result.len() - 1),
            _ => result.push(segment.clone()),
        }
    }
    result
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
    })
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &syn::Item) {
        let attributes: &[syn::Attribute] = match item {
            syn::Item::Const(item) => &item.attrs,
            syn::Item::Enum(item) => &item.attrs,
            syn::Item::Fn(item) => &item.attrs,
            syn::Item::Impl(item) => &item.attrs,
            syn::Item::Macro(item) => &item.attrs,
            syn::Item::Mod(item) => &item.attrs,
            syn::Item::Static(item) => &item.attrs,
            syn::Item::Struct(item) => &item.attrs,
            syn::Item::Trait(item) => &item.attrs,
            syn::Item::Type(item) => &item.attrs,
            syn::Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let child = joined(&self.module, &item.ident);
        self.names.insert(item.ident.to_string(), child.clone());
        if item.content.is_none() {
            self.declared_files.push(child);
        } else {
            let parent = std::mem::replace(&mut self.module, child);
            visit::visit_item_mod(self, item);
            self.module = parent;
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.read_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter();
        self.note_if_qualified(segments.map(|one| one.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(call.tokens.clone());
    }

    /// `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

// The rules.

/// Returns a graph for each folder. Its parts are its files and sub-folders, and its `mod.rs`.
fn graphs_by_folder(files: &[SourceFile]) -> BTreeMap<String, Graph> {
    let mut graphs = BTreeMap::<String, Graph>::new();
    for file in files {
        for import in &file.imports {
            let owners = files.iter().filter(|one| import.starts_with(&one.module));
            let Some(target) = owners.max_by_key(|owner| owner.module.len()) else {
                continue;
            };
            if target.module == file.module {
                continue;
            }
            // The import is an edge in the innermost folder that holds both files.
            let pairs = file.module.iter().zip(&target.module);
            let depth = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            let part = |file: &SourceFile| file.module.get(depth).cloned().unwrap_or("mod".into());
            let graph = graphs.entry(file.module[..depth].join("::")).or_default();
            let example = format!("{} imports {}", file.name, import.join("::"));
            let edges = graph.entry(part(file)).or_default();
            edges.entry(part(target)).or_insert(example);
        }
    }
    graphs
}

/// Returns the imports along some way from `from` to `goal`.
fn find_way<'a>(
    graph: &'a Graph,
    from: &str,
    goal: &str,
    visited: &mut BTreeSet<&'a str>,
) -> Option<Vec<&'a str>> {
    for (next, example) in graph.get(from)? {
        if next == goal {
            return Some(vec![example]);
        }
        if visited.insert(next)
            && let Some(mut way) = find_way(graph, next, goal, visited)
        {
            way.insert(0, example);
            return Some(way);
        }
    }
    None
}

/// Describes one cycle for each folder that has any.
fn cycles(files: &[SourceFile]) -> Vec<String> {
    let mut found = Vec::new();
    for (folder, graph) in graphs_by_folder(files) {
        let way_back = |part: &String| find_way(&graph, part, part, &mut BTreeSet::new());
        if let Some(cycle) = graph.keys().find_map(way_back) {
            found.push(format!("in {folder}: {}", cycle.join(", ")));
        }
    }
    found
}

/// Describes each import for which `is_forbidden(module, import)` holds.
fn violations(
    files: &[SourceFile],
    is_forbidden: fn(&[String], &[String]) -> bool,
) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for file in files {
        for import in &file.imports {
            if is_forbidden(&file.module, import) {
                found.insert(format!("{} imports {}", file.name, import.join("::")));
            }
        }
    }
    found
}

fn burdens_the_shim(module: &[String], import: &[String]) -> bool {
    let allowed = ["crate::shim", "crate::wire", "crate::config", "crate::os"];
    starts_with(module, "crate::shim")
        && starts_with(import, "crate")
        && !allowed.iter().any(|prefix| starts_with(import, prefix))
}

fn goes_around_the_runner(module: &[String], import: &[String]) -> bool {
    if !starts_with(module, "crate::engine") || starts_with(module, "crate::engine::runner") {
        return false;
    }
    // A glob would bring the reserved names in unseen.
    let reserved = [
        "crate::exec::process",
        "crate::exec::slots",
        "std::process",
        "crate::exec::*",
        "crate::store::*",
    ];
    let is_store = starts_with(import, "crate::store") && import.iter().any(|one| one == "Store");
    is_store || reserved.iter().any(|prefix| starts_with(import, prefix))
}

// The rules, applied to nvcache.

fn nvcache() -> Vec<SourceFile> {
    read_crate(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn imports_run_one_way() {
    let cycles = cycles(&nvcache());
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn the_shim_imports_only_wire_config_and_os() {
    let files = nvcache();
    assert!(files.iter().any(|file| file.name == "shim/mod.rs"));
    let violations = violations(&files, burdens_the_shim);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_the_runner_touches_the_store_slots_and_processes() {
    let violations = violations(&nvcache(), goes_around_the_runner);
    assert!(violations.is_empty(), "{violations:#?}");
}

// The rules, applied to small crates that are known to break them or to keep them.

fn sample(files: &[(&str, &str)]) -> Vec<SourceFile> {
    let src = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = src.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    read_crate(src.path())
}

/// Returns the cycles of a crate in which `a` imports `b`, `b` imports `c`, and `c` is given.
fn cycles_with(c: &str) -> Vec<String> {
    cycles(&sample(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "use super::c::C;"),
        ("c.rs", c),
    ]))
}

#[test]
fn a_cycle_is_found_however_the_import_is_written() {
    for c in [
        "use crate::a::A;",
        "pub use crate::{a::{A as Other}};",
        "fn f() { super::a::A(); }",
        "fn f(_: Vec<crate::a::A>) {}",
        "fn f() { println!(\"{}\", [crate::a::A]); }",
        "mod inner { use super::super::a::A; }",
    ] {
        let expected = "in crate: a.rs imports crate::b::B, b.rs imports crate::c::C, \
                        c.rs imports crate::a::A";
        assert_eq!(cycles_with(c), [expected], "{c}");
    }
}

#[test]
fn tests_comments_and_other_crates_make_no_cycle() {
    for c in [
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "#[cfg(test)] mod in_a_file_that_is_not_read;",
        "impl C { #[cfg(test)] fn f() { crate::a::f() } }",
        "/// See [`crate::a`].\nconst C: &str = \"crate::a::A\";",
        "use other::a; fn f() { a::f() }",
    ] {
        assert_eq!(cycles_with(c), [""; 0], "{c}");
    }
}

#[test]
fn a_cycle_is_found_between_a_folders_mod_file_and_its_sub_folder() {
    let cycles_with_parent = |parent| {
        cycles(&sample(&[
            ("lib.rs", "mod a;"),
            ("a/mod.rs", parent),
            ("a/b/mod.rs", "mod c;"),
            ("a/b/c.rs", "use crate::a::Shared;"),
        ]))
    };
    assert_eq!(cycles_with_parent("mod b;"), [""; 0]);
    let expected = "in crate::a: a/b/c.rs imports crate::a::Shared, \
                    a/mod.rs imports crate::a::b::B";
    assert_eq!(cycles_with_parent("mod b; pub use b::B;"), [expected]);
    assert_eq!(cycles_with_parent("mod b; fn f(_: b::B) {}"), [expected]);
}

#[test]
fn forbidden_imports_are_found() {
    let files = sample(&[
        ("lib.rs", "mod shim; mod engine;"),
        ("shim.rs", "use crate::os; fn f() { crate::report::now(); }"),
        (
            "engine/mod.rs",
            "mod runner; mod stage; use std::{fs, process};",
        ),
        (
            "engine/runner.rs",
            "use crate::{exec::slots, store::Store};",
        ),
        (
            "engine/stage.rs",
            "use crate::store; fn f(_: store::Blob, _: store::Store) {}",
        ),
    ]);
    assert_eq!(
        Vec::from_iter(violations(&files, burdens_the_shim)),
        ["shim.rs imports crate::report::now"]
    );
    assert_eq!(
        Vec::from_iter(violations(&files, goes_around_the_runner)),
        [
            "engine/mod.rs imports std::process",
            "engine/stage.rs imports crate::store::Store"
        ]
    );
}
