//! This file keeps proxies in step with their compilers, which can change at any time after a
//! build directory has recorded a link.

use std::fs;
use std::io;
use std::path::Path;

use super::own_directory::OwnDirectory;
use super::{compiler_links, proxy};
use crate::base::files;
use crate::base::locate::{self, COMPILER_LINKS, MIRRORS, marker_beside};
use crate::base::os::as_bytes;

/// Refreshes every link, because the build directory may have recorded any of them.
pub fn all_links(own: &OwnDirectory) {
    for (kind, programs) in [(MIRRORS, "bin"), (COMPILER_LINKS, compiler_links::PROGRAMS)] {
        for directory in own.directories(kind) {
            files::children(&directory.join(programs)).for_each(|child| one_link(&child.path()));
        }
    }
}

/// Does nothing unless `path` is a link or a proxy whose compiler has changed.
pub fn one_link(path: &Path) {
    if let Some(own) = OwnDirectory::holding(path)
        && let Ok(real) = fs::read_link(marker_beside(path))
        && !proxy::is_current(&own, &real, path)
    {
        // A failure is harmless here, because a stale proxy still runs the right compiler.
        let _ = renew(&own, &real, path);
    }
}

fn renew(own: &OwnDirectory, real: &Path, path: &Path) -> io::Result<()> {
    if path.is_symlink() && locate::is_host_compiler(as_bytes(path)) {
        return compiler_links::link_compilers(own, &[(path.into(), real)]);
    }
    proxy::make(own, real, &path.with_file_name("")).map(drop)
}
