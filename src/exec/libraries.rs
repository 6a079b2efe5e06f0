//! The shared libraries that a program loads, as its own loader lists them. The program itself is not run.

use std::fs::File;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

use super::process::Process;
use crate::os::{Env, as_bytes, as_path};

#[derive(Default)]
pub struct Libraries {
    /// None for a script or a static program.
    pub loader: Option<PathBuf>,
    /// Each name and the file that it leads to.
    pub needed: Vec<(BString, BString)>,
}

pub fn of(program: &Path, cwd: &Path, env: &Env) -> std::io::Result<Libraries> {
    let Some(loader) = loader_of(program) else {
        return Ok(Libraries::default());
    };
    // The loader resolves `$ORIGIN` from the path that it is given.
    let argv = [
        as_bytes(&loader).into(),
        "--list".into(),
        as_bytes(&program.canonicalize()?).into(),
    ];
    let listing = Process {
        program: &loader,
        argv: &argv,
        cwd,
        env,
    }
    .command()
    .output()?
    .stdout;
    let parse = |line: &[u8]| {
        let (name, rest) = line.trim_ascii().split_once_str(" => ")?;
        Some((name.into(), rest.rsplit_once_str(" (0x")?.0.into()))
    };
    Ok(Libraries {
        loader: Some(loader),
        needed: listing.lines().filter_map(parse).collect(),
    })
}

fn loader_of(program: &Path) -> Option<PathBuf> {
    let data = &ReadCache::new(File::open(program).ok()?);
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    segments
        .iter()
        .find_map(|segment| segment.interpreter(endian, data).ok()?)
        .map(|path| as_path(path).into())
}
