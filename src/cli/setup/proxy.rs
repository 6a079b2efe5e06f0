//! This file makes proxies. A proxy is the file that a link with a compiler's name leads to: a
//! script that has nvcache as its interpreter.
//!
//! ccache, sccache and build systems tell compilers apart by the time, size or content of their
//! files. To them, a link straight to nvcache would be one compiler that never changes. So each
//! compiler has a proxy of its own, whose time, size and content change when the compiler does.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::BString;

use super::own_directory::{self, OwnDirectory, link};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::locate::{PROXY_PREFIX, marker_beside};
use crate::base::os::{as_bytes, as_path, concat, file_name};

/// A proxy grows by its compiler's size modulo this prime. That tells apart compilers whose files
/// have the same time, as all do under Nix.
const SIZE_MODULUS: u64 = 16_381;

/// Makes `path` a link that runs `real` through nvcache. A marker beside it names `real`.
pub fn link_compiler(real: &Path, proxy: &Path, path: &Path) -> io::Result<()> {
    link(real, &marker_beside(path))?;
    link(proxy, path)
}

/// Makes or updates the proxy of `real` in `directory`, and returns its path.
pub fn make(own: &OwnDirectory, real: &Path, directory: &Path) -> io::Result<PathBuf> {
    let name = concat(&[PROXY_PREFIX.as_bytes(), file_name(as_bytes(real))]);
    let proxy = directory.join(as_path(&name));
    link(real, &marker_beside(&proxy))?;
    if !is_current(own, real, &proxy) {
        let modified = real.metadata()?.modified()?;
        own_directory::install(&mut &text(own, real)?[..], modified, &proxy)?;
    }
    Ok(proxy)
}

/// Whether `path` is or leads to a proxy of `real` as that is now.
pub fn is_current(own: &OwnDirectory, real: &Path, path: &Path) -> bool {
    fs::read(path).is_ok_and(|found| text(own, real).is_ok_and(|text| found == text))
}

fn text(own: &OwnDirectory, real: &Path) -> io::Result<BString> {
    let real = real.canonicalize()?;
    let file = real.metadata()?;
    let identity = (as_bytes(&real), file.len(), file.mtime(), file.mtime_nsec());
    let identity = Digest::of(&codec::encode(&identity)).short();
    let comment = format!("\n# This runs compiler {identity} through nvcache.\n");
    let padding = b"\n".repeat((file.len() % SIZE_MODULUS) as usize);
    let launcher = as_bytes(&own.launcher);
    Ok(concat(&[b"#!", launcher, comment.as_bytes(), &padding]))
}
