//! Reads the imports of a crate's files.
//!
//! Every path that a file writes counts as an import, whether it is in a `use`, in code or in the
//! arguments of a macro. A bare `mod x;` does not, and neither does code under `#[cfg(test)]`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// The segments of a path. One inside the crate starts with `crate`.
pub type Segments = Vec<String>;

pub struct SourceFile {
    /// The file's path under `src`.
    pub name: String,
    pub text: String,
    pub module: Segments,
    pub imports: Vec<Segments>,
}

fn joined(path: &[String], segment: impl ToString) -> Segments {
    [path, &[segment.to_string()]].concat()
}

/// Reads `lib.rs` and every file that it declares, directly or not.
pub fn read_crate(src: &Path) -> Vec<SourceFile> {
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
            text,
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
