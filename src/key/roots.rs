//! This file finds the directories that become bases under `NVCACHE_BASEDIRS=auto`: those whose
//! location differs between two builds of the same code.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::paths;
use crate::os::{as_bytes, as_path};

/// Returns the repositories, then the temporary build directories, then the toolkit. A base's token
/// holds its position in this list, so the order must not change.
pub fn discover(
    cwd: &Path,
    program: &Path,
    source: Option<&[u8]>,
    words: &[BString],
) -> Vec<BString> {
    let mut roots = Vec::new();
    if let Some(source) = source.map(as_path)
        && source.is_absolute()
    {
        roots.extend(source.parent().and_then(outermost_repository));
    }
    roots.extend(outermost_repository(cwd));
    roots.extend(temporary_build_directory(as_bytes(cwd)));
    for word in words {
        roots.extend(temporary_build_directory(word));
    }
    roots.extend(toolkit_of(program));
    roots
}

/// The outermost repository is the one that also holds the submodules.
fn outermost_repository(directory: &Path) -> Option<BString> {
    let is_repository = |candidate: &Path| {
        [".git", ".hg", ".jj"]
            .iter()
            .any(|marker| candidate.join(marker).exists())
    };
    let below_root = directory
        .ancestors()
        .filter(|ancestor| ancestor.parent().is_some());
    let outermost = below_root
        .filter(|ancestor| is_repository(ancestor))
        .last()?;
    Some(as_bytes(outermost).into())
}

/// Returns the directory above the program's `bin`, unless that is the whole system's.
fn toolkit_of(program: &Path) -> Option<BString> {
    let toolkit = program.parent()?.parent()?;
    (toolkit != Path::new("/usr")).then(|| as_bytes(toolkit).into())
}

/// Returns the part of the path in `word` that pip, uv, build or setuptools named at random.
fn temporary_build_directory(word: &[u8]) -> Option<BString> {
    let (before, path) = word.split_at(word.find_byte(b'/')?);
    if !paths::can_start_after(before) {
        return None;
    }
    // The path is absolute, so its first component is empty.
    let components: Vec<&[u8]> = path.split_str("/").collect();
    let last = (1..components.len()).find_map(|index| end_of_random_part(&components, index))?;
    Some(bstr::join("/", &components[..=last]).into())
}

/// If a build tool's temporary directory begins at `index`, returns the index of its last
/// component.
fn end_of_random_part(components: &[&[u8]], index: usize) -> Option<usize> {
    const RANDOM_PREFIXES: &[&str] = &[
        "pip-req-build-",
        "pip-build-env-",
        "build-env-",
        "build-via-sdist-",
    ];
    let parent = components[index - 1];
    let name = components[index];
    let child = components.get(index + 1).copied();
    let starts_with_any =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with_str(prefix));

    // pip unpacks into `pip-install-RANDOM/PACKAGE_RANDOM`.
    if starts_with_any(&["pip-install-", "pip-wheel-"]) && child.is_some() {
        return Some(index + 1);
    }
    // uv unpacks into `sdists-vN/.../RANDOM/src`.
    if name.starts_with(b"sdists-v") {
        return (index..components.len()).find(|&inner| components[inner] == b"src");
    }
    let is_uv_environment = parent.starts_with(b"builds-v") && name.starts_with(b".tmp");
    // Python names a temporary directory `tmp`, eight random characters, and an optional suffix.
    let holds_build = name.len() == "tmp".len() + 8 && child == Some(b"build");
    let is_python_build =
        name.starts_with(b"tmp") && (name.ends_with(b".build-temp") || holds_build);
    (starts_with_any(RANDOM_PREFIXES) || is_uv_environment || is_python_build).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn temporary_build_directories_are_recognised() {
        for (word, base) in [
            (
                "-I/tmp/pip-req-build-x1/csrc",
                Some("/tmp/pip-req-build-x1"),
            ),
            (
                "/tmp/pip-install-ab/pkg_0f3/a.cu",
                Some("/tmp/pip-install-ab/pkg_0f3"),
            ),
            (
                "-I/h/.cache/uv/builds-v0/.tmpAb/lib/torch",
                Some("/h/.cache/uv/builds-v0/.tmpAb"),
            ),
            (
                "/h/uv/sdists-v9/pypi/p/1.0/Xy/src/a.cu",
                Some("/h/uv/sdists-v9/pypi/p/1.0/Xy/src"),
            ),
            (
                "/tmp/tmpab12cd34.build-temp/a.o",
                Some("/tmp/tmpab12cd34.build-temp"),
            ),
            ("/tmp/project/a.cu", None),
        ] {
            assert_eq!(
                temporary_build_directory(word.as_bytes()),
                base.map(Into::into),
                "{word}"
            );
        }
    }
}
