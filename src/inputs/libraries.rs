//! This file finds the shared libraries that a program loads. It asks the program's own loader,
//! as `ldd` does, and does not run the program.

use std::fs::File;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

use crate::base::os::{as_bytes, as_path};

#[derive(Default)]
pub struct Libraries {
    /// A script or a static program has no loader.
    pub loader: Option<PathBuf>,
    /// Each library's name, and the file that the loader found for it.
    pub needed: Vec<(BString, BString)>,
}

/// `list` runs the loader with the given words, and returns what it prints if it succeeds.
pub fn of<E>(
    program: &Path,
    list: impl FnOnce(&Path, &[BString]) -> Result<Vec<u8>, E>,
) -> Result<Libraries, E> {
    let Some(loader) = loader_of(program) else {
        return Ok(Libraries::default());
    };
    // The loader takes `$ORIGIN` from the path that it is given, so links are resolved first.
    let program = program.canonicalize().unwrap_or_else(|_| program.into());
    let argv = [
        as_bytes(&loader).into(),
        "--list".into(),
        as_bytes(&program).into(),
    ];
    let listing = list(&loader, &argv)?;
    let mut needed: Vec<_> = listing.lines().filter_map(parse_line).collect();
    needed.retain(|(_, path)| as_path(path) != loader);
    Ok(Libraries {
        loader: Some(loader),
        needed,
    })
}

/// Reads a line such as `libm.so.6 => /lib/libm.so.6 (0x00007f3a5c000000)`. A library that is
/// named by its path, as a preloaded one can be, has no arrow.
fn parse_line(line: &[u8]) -> Option<(BString, BString)> {
    let (entry, _address) = line.trim_ascii().rsplit_once_str(" (0x")?;
    match entry.split_once_str(" => ") {
        Some((name, path)) => Some((name.into(), path.into())).filter(|_| !path.is_empty()),
        None => entry.contains(&b'/').then(|| (entry.into(), entry.into())),
    }
}

/// Returns the loader that the program's ELF header names.
fn loader_of(program: &Path) -> Option<PathBuf> {
    let data = &ReadCache::new(File::open(program).ok()?);
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    let loader = segments
        .iter()
        .find_map(|segment| segment.interpreter(endian, data).ok().flatten())?;
    Some(as_path(loader).into())
}
