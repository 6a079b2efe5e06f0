//! This file observes the places where gcc or clang looks for its own parts. A file that appears in
//! one of them changes what the compiler runs, although no file that it used has changed.

use bstr::{BString, ByteSlice};

use super::self_report::{OwnDirectories, SelfReport};
use crate::base::os::{concat, file_name};
use crate::inputs::observer::Observer;
use crate::inputs::scan::{Extent, Wanted};

const LIBRARY_DIRECTORIES: &[&str] = &["lib", "lib32", "lib64"];
const GCC_DIRECTORIES: &[&str] = &["gcc", "gcc-cross"];
/// Where distributions have clang look for configuration files, beside its own directory.
const CLANG_SYSTEM_CONFIGURATION: &str = "/etc/clang";

/// `name` is what the compiler is called by, and `flags` are all that it passed on. `spec_files`
/// are the names that its spec files include.
pub fn observe(
    observer: &mut Observer,
    report: &SelfReport,
    own: OwnDirectories,
    name: &[u8],
    flags: &[BString],
    spec_files: &[BString],
) {
    let mut wanted = Wanted {
        unordered: own.programs,
        ..Wanted::default()
    };
    for command in &report.commands {
        let program = file_name(&command[0]);
        wanted.add(program, Extent::Everything);
        wanted.add(
            &concat(&[&report.target, b"-", program]),
            Extent::Everything,
        );
    }
    if report.is_clang {
        want_configuration_files(&mut wanted, report, name);
        observe_gcc_installations(observer, report, flags);
    } else {
        wanted.unordered.extend(own.libraries);
        for name in spec_files
            .iter()
            .map(|name| &name[..])
            .chain([&b"specs"[..]])
        {
            wanted.add(name, Extent::Everything);
            for below in &own.below_library_path {
                observer.search("LIBRARY_PATH", &concat(&[below, name]));
            }
        }
    }
    wanted.unordered.sort();
    wanted.unordered.dedup();
    observer.scan(&wanted);
}

/// The directories that clang searches for headers if they exist, and does not mention otherwise.
pub fn optional_include_directories(report: &SelfReport, flags: &[BString]) -> Vec<BString> {
    if !report.is_clang {
        return Vec::new();
    }
    // Debian's name for a target has no vendor.
    let without_vendor = report.target.replace("-pc-", "-").replace("-unknown-", "-");
    let usr = concat(&[&sysroot(flags), b"/usr"]);
    let mut directories = Vec::new();
    for target in [&report.target[..], &without_vendor] {
        directories.push(concat(&[&usr, b"/include/", target]));
        directories.push(concat(&[&usr, b"/", target, b"/include"]));
    }
    directories
}

fn sysroot(flags: &[BString]) -> BString {
    let after_flag = flags.iter().skip_while(|flag| *flag != "-isysroot").nth(1);
    after_flag.cloned().unwrap_or_default()
}

fn want_configuration_files(wanted: &mut Wanted, report: &SelfReport, name: &[u8]) {
    wanted.unordered.push(CLANG_SYSTEM_CONFIGURATION.into());
    let target = &report.target;
    wanted.add(&concat(&[target, b".cfg"]), Extent::Everything);
    for mode in [b"clang".as_bstr(), b"clang++".as_bstr(), file_name(name)] {
        wanted.add(&concat(&[mode, b".cfg"]), Extent::Everything);
        wanted.add(&concat(&[target, b"-", mode, b".cfg"]), Extent::Everything);
    }
}

/// clang takes its C++ library from the newest GCC that it finds, under
/// `PREFIX/lib/gcc/TARGET/VERSION`.
fn observe_gcc_installations(observer: &mut Observer, report: &SelfReport, flags: &[BString]) {
    let sysroot = sysroot(flags);
    let mut prefixes = vec![sysroot.clone(), concat(&[&sysroot, b"/usr"])];
    prefixes.push(concat(&[&report.installed_directory, b"/.."]));
    // Red Hat's toolsets and Gentoo's choice of a version are found by other rules.
    let toolsets = concat(&[&sysroot, b"/opt/rh"]);
    prefixes.extend(
        observer
            .children(&toolsets)
            .iter()
            .map(|set| concat(&[set, b"/root/usr"])),
    );
    for choice in observer.children(&concat(&[&sysroot, b"/etc/env.d/gcc"])) {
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
    for target in observer.children(gcc_directory) {
        for version in observer.children(&target) {
            // A version counts only once it has this file.
            observer.file(&concat(&[&version, b"/crtbegin.o"]));
        }
    }
}
