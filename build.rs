//! This script gives the build a name that is made from its sources, compiles the library that the
//! program preloads into front ends, and links the program for a quick start.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // The name keeps two builds with the same version number from sharing a server.
    let mut hasher = DefaultHasher::new();
    hash_tree(Path::new("src"), &mut hasher)?;
    println!("cargo::rustc-env=NVCACHE_BUILD={:016x}", hasher.finish());
    println!("cargo::rerun-if-changed=src");

    if env::var_os("CARGO_FEATURE_CLI").is_some() {
        compile_preloaded_library()?;
    }

    // The program starts once for each call. If it were position-independent, the loader would
    // first have to relocate every pointer in the tables of the network libraries, which the shim
    // never uses. That would be a large part of the time of a hit.
    //
    // The price is that the program's own code and data are at fixed addresses, which makes a
    // memory bug easier to exploit. The stack, the heap and shared libraries are still randomised.
    if links_glibc_dynamically() {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    Ok(())
}

/// Cargo cannot make one target depend on the file that another has built, so this calls the compiler.
fn compile_preloaded_library() -> io::Result<()> {
    let variable = |name: &str| env::var_os(name).unwrap_or_default();
    let library = Path::new(&variable("OUT_DIR")).join("preload.so");
    let architecture = variable("CARGO_CFG_TARGET_ARCH");
    let has_toolkit = architecture == "x86_64" || architecture == "aarch64";
    if !has_toolkit || variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        // NVIDIA's programs could not load it. An empty file turns the shortcut off.
        return fs::write(library, "");
    }

    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg("src/run/kept/preload/lib.rs");
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=preload",
    ]);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.arg("-o").arg(library);
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        let mut option = OsString::from("-Clinker=");
        option.push(linker);
        rustc.arg(option);
    }
    if !rustc.status()?.success() {
        return Err(io::Error::other("cannot compile the preloaded library"));
    }
    Ok(())
}

/// A static link uses other start-up files, which do not go with `-no-pie`.
fn links_glibc_dynamically() -> bool {
    let c_library = env::var("CARGO_CFG_TARGET_ENV").unwrap_or_default();
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    c_library == "gnu" && !features.contains("crt-static")
}

/// Hashes the content of each file under `path`, in the order of their names.
fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut children = Vec::new();
    for entry in fs::read_dir(path)? {
        children.push(entry?.path());
    }
    children.sort();
    for child in children {
        hash_tree(&child, hasher)?;
    }
    Ok(())
}
