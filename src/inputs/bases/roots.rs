//! This file finds the directories that become bases under `NVCACHE_BASEDIRS=auto`.
//!
//! There is one rule: every directory that a call names is a base, widened to the [top](super::tops)
//! of the tree that it is in. Any choice of bases is sound, since files are always compared by their
//! content. A poor choice only costs hits.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::paths;
use super::tops::{Top, Tops};
use crate::base::os::{Env, as_bytes, as_path, normalized};

/// Each base adds flags and work to every stage.
const MAX_OTHERS: usize = 32;
/// These variables name headers or compilers, as flags do.
const NAMING_VARIABLES: &[&str] = &[
    "NVCC_CCBIN",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
];

/// What a call says about where it takes place.
pub struct Places<'a> {
    pub cwd: &'a Path,
    /// The working directory as `PWD` names it, which may be through a link.
    pub cwd_name: &'a Path,
    pub program: &'a Path,
    pub source: Option<&'a Path>,
    pub output: Option<&'a Path>,
    pub words: &'a [BString],
    pub env: &'a Env,
}

/// What a base is to the call. A base's token comes from its role, so two builds share entries even
/// if one has a base that the other lacks.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Role {
    Source,
    Toolkit,
    Build,
    /// Any other tree that the call names, counted in the order of their first mention.
    Other(usize),
}

impl Role {
    /// These numbers are in keys. The first two are those of release 0.1.0.
    pub fn number(self) -> usize {
        match self {
            Self::Source => 0,
            Self::Toolkit => 1,
            Self::Build => 2,
            Self::Other(index) => 3 + index,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "sources",
            Self::Toolkit => "compiler",
            Self::Build => "build directory",
            Self::Other(_) => "other files",
        }
    }
}

/// `listed` are the bases that the user gave. Nothing is added for a plain directory inside them.
pub fn discover(places: &Places, listed: &[&Path]) -> Vec<(Role, PathBuf)> {
    let mut tops = Tops::new(places.env);
    tops.known.extend(listed.iter().map(PathBuf::from));
    let mut roots = Vec::new();

    if let Some(top) = tops.above(&source_directory(places)) {
        tops.known.push(top.directory.clone());
        roots.push((Role::Source, top.directory));
    }
    // The build's top is found before the toolkit is added to the known tops, because the toolkit
    // can be a whole conda environment with the build inside.
    let build = tops.above(places.cwd_name);
    let named = named_directories(places);
    let toolkit = places.program.parent().and_then(Path::parent);
    let toolkit = toolkit.filter(|toolkit| !tops.is_shared(toolkit));
    // If the flags name the toolkit by its real path, the headers have that one, however nvcc was called.
    let real = toolkit.and_then(|toolkit| toolkit.canonicalize().ok());
    let real = real.filter(|real| !tops.is_shared(real));
    let real = real.filter(|real| named.iter().any(|directory| directory.starts_with(real)));
    if let Some(toolkit) = real.as_deref().or(toolkit) {
        tops.known.push(toolkit.into());
        roots.push((Role::Toolkit, toolkit.into()));
    }
    roots.extend(build.map(|top| (Role::Build, top.directory)));

    let found: Vec<Top> = named.iter().filter_map(|it| tops.above(it)).collect();
    let directories: HashSet<&Path> = found.iter().map(|top| &*top.directory).collect();
    let mut others = 0;
    for top in &found {
        let is_new = roots.iter().all(|(_, root)| *root != top.directory);
        let mut outer_tops = top
            .directory
            .ancestors()
            .filter(|it| directories.contains(it));
        let is_part_of_another = outer_tops.any(|outer| top.belongs_to(outer));
        if is_new && !is_part_of_another && !top.is_of_the_system() && others < MAX_OTHERS {
            roots.push((Role::Other(others), top.directory.clone()));
            others += 1;
        }
    }
    let is_new = |link: &&Path| roots.iter().all(|(_, root)| root != link);
    roots.extend(
        toolkit
            .filter(is_new)
            .map(|link| (Role::Other(others), link.into())),
    );
    roots
}

/// A source that is named from the working directory downwards belongs to that directory's tree.
fn source_directory(places: &Places) -> PathBuf {
    match places.source {
        Some(source) if source.is_absolute() => before_dots(source.parent().unwrap_or(source)),
        Some(source) if source.starts_with("..") => {
            normalized(&places.cwd.join(source).with_file_name(""))
        }
        _ => places.cwd_name.into(),
    }
}

fn named_directories(places: &Places) -> Vec<PathBuf> {
    let in_words = places.words.iter().flat_map(|word| word.split_str(","));
    let lists = NAMING_VARIABLES.iter().flat_map(|it| places.env.get(it));
    let in_variables = lists.flat_map(|list| list.split_str(":"));
    let paths = in_words.chain(in_variables).filter_map(absolute_path_in);
    let mut directories: Vec<_> = paths.map(|path| directory_of(path, places)).collect();
    if places.cwd != places.cwd_name {
        directories.push(places.cwd.into());
    }
    directories
}

/// Finds the path in a word such as `-I/src` or `-fdebug-prefix-map=/src=.`. A macro's value is
/// left out, since it is code, and would tie the entry to this checkout.
fn absolute_path_in(word: &[u8]) -> Option<&Path> {
    let (before, rest) = word.split_at(word.find_byte(b'/')?);
    let is_flag = before.starts_with(b"-") && !before.contains_str("-D");
    let is_path = before.is_empty() || (is_flag && paths::can_start_after(before, false));
    let end = rest.find_byteset("=:").unwrap_or(rest.len());
    is_path.then(|| as_path(&rest[..end]))
}

/// Returns the directory that a path stands for: a file's own, or the one above a program's `bin`.
fn directory_of(path: &Path, places: &Places) -> PathBuf {
    // The answer must be the same before and after the call has written its outputs.
    let is_file = match path.metadata() {
        Ok(found) => !found.is_dir(),
        Err(_) => Some(path) == places.output || path.extension().is_some(),
    };
    let directory = before_dots(path.parent().filter(|_| is_file).unwrap_or(path));
    match directory.parent() {
        Some(installation) if directory.ends_with("bin") => installation.into(),
        _ => directory,
    }
}

/// A base must be spelled as the call spells it, so what follows a `..` cannot be part of one.
fn before_dots(path: &Path) -> PathBuf {
    let bytes = as_bytes(path);
    let plain = &bytes[..bytes.find("/..").unwrap_or(bytes.len())];
    as_path(plain).components().as_path().into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Makes the files, and returns the bases of a call in `cwd`, each after its number. The first
    /// word is the program and the last is the source. `@` stands for the temporary directory.
    fn bases(files: &str, cwd: &str, line: &str) -> String {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().to_str().unwrap();
        for file in files.split_whitespace() {
            let (name, content) = file.split_once('<').unwrap_or((file, ""));
            let path = Path::new(root).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let line = line.replace('@', root);
        let words: Vec<BString> = line.split(' ').map(Into::into).collect();
        let cwd = Path::new(root).join(cwd);
        let mut env = Env::default();
        env.set("HOME", format!("{root}/home"));
        let places = Places {
            cwd: &cwd,
            cwd_name: &cwd,
            program: as_path(&words[0]),
            source: words.last().map(|word| as_path(word)),
            output: None,
            words: &words[1..],
            env: &env,
        };
        let found = discover(&places, &[]).into_iter();
        let shown = found.map(|(role, path)| format!("{}={}", role.number(), path.display()));
        shown.collect::<Vec<_>>().join(" ").replace(root, "@")
    }

    #[test]
    fn a_repository_holds_its_submodules_but_not_its_worktrees() {
        let files =
            "r/.git/HEAD r/sub/.git<gitdir:../.git/modules/sub r/w/.git<gitdir:/worktrees/w";
        let in_submodule = bases(files, "r/out", "@/cuda/bin/nvcc -I@/r/inc @/r/sub/a.cu");
        assert_eq!(in_submodule, "0=@/r 1=@/cuda");
        assert_eq!(bases(files, "r/w/x", "/usr/bin/nvcc a.cu"), "0=@/r/w");
    }

    #[test]
    fn a_build_directory_has_one_number_wherever_it_is() {
        let files = "r/.git/HEAD r/b/CMakeCache.txt elsewhere/CMakeCache.txt";
        let line = "/usr/bin/nvcc @/r/src/a.cu";
        assert_eq!(bases(files, "r/b/lib", line), "0=@/r 2=@/r/b");
        assert_eq!(bases(files, "elsewhere/lib", line), "0=@/r 2=@/elsewhere");
        assert_eq!(bases(files, "b", "/usr/bin/cc ../r/a.c"), "0=@/r 2=@/b");
    }

    #[test]
    fn without_a_repository_the_outermost_project_file_or_else_the_directory_counts() {
        let files = "home/.git/HEAD home/p/CMakeLists.txt home/p/src/CMakeLists.txt";
        let line = "/usr/bin/nvcc @/home/p/src/a.cu";
        assert_eq!(bases(files, "home/p", line), "0=@/home/p");
        let line = "/usr/bin/nvcc -I@/q/inc/x -I@/q/inc -I/usr/include/y -DA=@/z @/q/src/a.cu";
        assert_eq!(bases("", "q/src", line), "0=@/q/src 3=@/q/inc");
    }

    #[test]
    fn a_tree_ends_at_a_name_that_a_program_made_up() {
        let files = "r/.git/HEAD r/.tmp6lKUlQ/pk-1/setup.py";
        let line = "/usr/bin/nvcc @/r/.tmp6lKUlQ/pk-1/csrc/a.cu";
        let found = bases(files, "r/.tmp6lKUlQ/pk-1", line);
        assert_eq!(found, "0=@/r/.tmp6lKUlQ/pk-1");
        let line = "/usr/bin/nvcc -o @/r/tmpab_3cd4x/a.cubin @/r/k.0123abcd45/a.cu";
        let found = bases(files, "r", line);
        assert_eq!(found, "0=@/r/k.0123abcd45 2=@/r 3=@/r/tmpab_3cd4x");
    }

    #[test]
    fn environments_are_bases_of_their_own() {
        let files = "r/.git/HEAD host/conda-meta/history tools/bin/g++";
        let line = "/usr/bin/nvcc -I@/r/.venv/lib/site-packages/torch/include -ccbin=@/tools/bin/g++ \
                    -Xcompiler -O2,-fdebug-prefix-map=@/host=/usr/x -isystem @/host/include a.cu";
        let expected = "0=@/r 3=@/r/.venv/lib/site-packages 4=@/tools 5=@/host";
        assert_eq!(bases(files, "r", line), expected);
    }

    #[test]
    fn directories_that_everybody_shares_are_no_bases() {
        assert_eq!(bases("", "/", "/bin/cc -I/usr -o /dev/null /tmp/a.c"), "");
    }

    #[test]
    fn a_call_may_name_very_many_directories_and_very_deep_ones() {
        let many = "-I@/q/inc/x ".repeat(20_000);
        let deep = "/a".repeat(100_000);
        let line = format!("/usr/bin/cc {many}-I@/q/inc -I@/z{deep} a.c");
        assert_eq!(bases("r/.git/HEAD", "r", &line), "0=@/r 3=@/q/inc");
    }
}
