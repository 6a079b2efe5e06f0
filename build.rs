//! Names this build by its sources, so that two builds with one version number never share a server, and links
//! the program for a quick start.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    hash_tree(Path::new("src"), &mut hasher)?;
    println!("cargo::rustc-env=NVCACHE_BUILD={:016x}", hasher.finish());
    // Relocating the network libraries' tables at each start would be a large part of a hit.
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu")
        && !env::var("CARGO_CFG_TARGET_FEATURE")
            .is_ok_and(|features| features.contains("crt-static"))
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=src");
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut children = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children
        .iter()
        .try_for_each(|child| hash_tree(child, hasher))
}
