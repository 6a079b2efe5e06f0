//! This file finds the shared libraries that become part of a program when it starts: its own, and the
//! preloaded ones.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::inquiry::Inquiry;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::file_name;
use crate::inputs::libraries;
use crate::run::Query;

/// The C runtime and the compressors do not shape a compiler's output, and they differ between a
/// team's machines. So they stay out of keys.
const RUNTIME_LIBRARIES: &[&str] = &[
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libgcc_s.",
    "libstdc++.",
    "libz.",
    "libzstd.",
    "libtinfo.",
];

/// The loader puts the libraries that these name into every program.
const PRELOADING_VARIABLES: [&str; 2] = ["LD_PRELOAD", "LD_AUDIT"];
const PRELOADING_FILE: &[u8] = b"/etc/ld.so.preload";

/// Adds every library that the program loads to its identity.
pub fn add_libraries(inquiry: &mut Inquiry, program: &Path) -> Result<(), Bypass> {
    let site = inquiry.site;
    add_named_preloads(inquiry)?;
    let list = |loader: &Path, argv: &[BString]| {
        let reply = site.ask(&Query {
            program: loader,
            argv,
            env: site.env,
            has_terminal: false,
        })?;
        if !reply.succeeded {
            let (program, cause) = (program.display(), reply.stderr.trim_ascii().as_bstr());
            let detail = format!("the loader cannot list the libraries of {program}: {cause}");
            return Err(Reason::UnknownCompiler.because(detail));
        }
        Ok(reply.stdout)
    };
    for (name, path) in libraries::of(program, list)?.needed {
        if RUNTIME_LIBRARIES
            .iter()
            .any(|start| name.starts_with_str(start))
        {
            continue;
        }
        if !name.contains(&b'/') {
            inquiry.observer.search("LD_LIBRARY_PATH", &name);
        }
        inquiry.add_tool(file_name(&name), &path)?;
    }
    Ok(())
}

/// NVIDIA's programs need only the C runtime, so their loader is asked only about preloads.
pub fn add_preloads(inquiry: &mut Inquiry, program: &Path) -> Result<(), Bypass> {
    let env = inquiry.site.env;
    let has_file = inquiry.observer.file(PRELOADING_FILE).is_some();
    let mut variables = PRELOADING_VARIABLES.iter();
    if has_file || variables.any(|name| env.non_empty(name).is_some()) {
        add_libraries(inquiry, program)?;
    }
    Ok(())
}

/// The loader lists neither an auditing library, nor one that is missing now and may come later.
fn add_named_preloads(inquiry: &mut Inquiry) -> Result<(), Bypass> {
    inquiry.observer.file(PRELOADING_FILE);
    let env = inquiry.site.env;
    let lists = PRELOADING_VARIABLES.iter().filter_map(|name| env.get(name));
    let names = lists.flat_map(|list| list.split(|byte| b": ".contains(byte)));
    for name in names.filter(|name| !name.is_empty()) {
        if !name.contains(&b'/') {
            inquiry.observer.search("LD_LIBRARY_PATH", name);
        } else if inquiry.observer.file(name).is_some() {
            inquiry.add_tool(file_name(name), name)?;
        }
    }
    Ok(())
}
