//! Observes the places where the host compiler's driver looks for its own parts. A file that appears
//! in one of them changes what the driver runs, although no file that it used has changed.

use bstr::{BString, ByteSlice};

use crate::base::files;
use crate::base::os::{as_bytes, concat, file_name};
use crate::host::probe::{OwnDirectories, Probe};
use crate::inputs::observer::Observer;
use crate::inputs::scan::{Extent, Wanted};

const LIBRARY_DIRECTORIES: &[&str] = &["lib", "lib32", "lib64"];
const GCC_DIRECTORIES: &[&str] = &["gcc", "gcc-cross"];
/// Where distributions have clang look for configuration files, beside its own directory.
const CLANG_SYSTEM_CONFIGURATION: &str = "/etc/clang";

/// `name` is what nvcc calls the compiler by, and `flags` are all that it passed on.
pub fn observe(
    observer: &mut Observer,
    probe: &Probe,
    own: OwnDirectories,
    name: &[u8],
    flags: &[BString],
) {
    let mut wanted = Wanted {
        unordered: own.programs,
        ..Wanted::default()
    };
    for command in &probe.commands {
        let program = file_name(&command[0]);
        wanted.add(program, Extent::Everything);
        wanted.add(&concat(&[&probe.target, b"-", program]), Extent::Everything);
    }
    if probe.is_clang {
        want_configuration_files(&mut wanted, probe, name);
        observe_gcc_installations(observer, probe, flags);
    } else {
        wanted.unordered.extend(own.libraries);
        wanted.add(b"specs", Extent::Everything);
        for below in &own.below_library_path {
            observer.search("LIBRARY_PATH", &concat(&[below, b"specs"]));
        }
    }
    wanted.unordered.sort();
    wanted.unordered.dedup();
    observer.scan(&wanted);
}

/// The directories that clang searches for headers if they exist, and does not mention otherwise.
pub fn optional_include_directories(probe: &Probe, flags: &[BString]) -> Vec<BString> {
    if !probe.is_clang {
        return Vec::new();
    }
    // Debian's name for a target has no vendor.
    let without_vendor = probe.target.replace("-pc-", "-").replace("-unknown-", "-");
    let usr = concat(&[&sysroot(flags), b"/usr"]);
    let mut directories = Vec::new();
    for target in [&probe.target[..], &without_vendor] {
        directories.push(concat(&[&usr, b"/include/", target]));
        directories.push(concat(&[&usr, b"/", target, b"/include"]));
    }
    directories
}

fn sysroot(flags: &[BString]) -> BString {
    let after_flag = flags.iter().skip_while(|flag| *flag != "-isysroot").nth(1);
    after_flag.cloned().unwrap_or_default()
}

fn want_configuration_files(wanted: &mut Wanted, probe: &Probe, name: &[u8]) {
    wanted.unordered.push(CLANG_SYSTEM_CONFIGURATION.into());
    let target = &probe.target;
    wanted.add(&concat(&[target, b".cfg"]), Extent::Everything);
    for mode in [b"clang".as_bstr(), b"clang++".as_bstr(), file_name(name)] {
        wanted.add(&concat(&[mode, b".cfg"]), Extent::Everything);
        wanted.add(&concat(&[target, b"-", mode, b".cfg"]), Extent::Everything);
    }
}

/// clang takes its C++ library from the newest GCC that it finds, under
/// `PREFIX/lib/gcc/TARGET/VERSION`.
fn observe_gcc_installations(observer: &mut Observer, probe: &Probe, flags: &[BString]) {
    let sysroot = sysroot(flags);
    let mut prefixes = vec![sysroot.clone(), concat(&[&sysroot, b"/usr"])];
    prefixes.push(concat(&[&probe.installed_directory, b"/.."]));
    // Red Hat's toolsets and Gentoo's choice of a version are found by other rules.
    let toolsets = concat(&[&sysroot, b"/opt/rh"]);
    prefixes.extend(
        observe_children(observer, &toolsets)
            .iter()
            .map(|set| concat(&[set, b"/root/usr"])),
    );
    for choice in observe_children(observer, &concat(&[&sysroot, b"/etc/env.d/gcc"])) {
        observer.file(&choice);
    }

    for prefix in prefixes {
        observer.contents(&concat(&[&prefix, b"/include/c++"]));
        for library in LIBRARY_DIRECTORIES {
            for gcc in GCC_DIRECTORIES {
                let directory = concat(&[&prefix, format!("/{library}/{gcc}").as_bytes()]);
                observe_versions(observer, &directory);
            }
        }
    }
}

fn observe_versions(observer: &mut Observer, gcc_directory: &[u8]) {
    for target in observe_children(observer, gcc_directory) {
        for version in observe_children(observer, &target) {
            // A version counts only once it has this file.
            observer.file(&concat(&[&version, b"/crtbegin.o"]));
        }
    }
}

/// Observes all the names in a directory, and returns their paths.
fn observe_children(observer: &mut Observer, directory: &[u8]) -> Vec<BString> {
    observer.contents(directory);
    let children = files::children(&observer.resolve(directory));
    let path = |name: &[u8]| concat(&[directory, b"/", name]);
    children
        .map(|child| path(as_bytes(&child.file_name())))
        .collect()
}
