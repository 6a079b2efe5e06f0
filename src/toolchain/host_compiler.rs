//! Identifies gcc or clang by a probe: it compiles an empty file with `-v`, and so shows which
//! programs its driver runs, what it passes to them, and where it searches for headers.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::identity::{HostCompiler, Identity};
use super::inquiry::Inquiry;
use super::named_files;
use super::site::{Query, Site};
use crate::bypass::{Bypass, Reason};
use crate::digest::Digest;
use crate::exec::libraries;
use crate::fields::Label;
use crate::host::flags::{self, PREPROCESSOR_FLAGS, Traits};
use crate::host::probe::Probe;
use crate::inputs::includes;
use crate::os::{as_bytes, file_name, is_script};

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

/// `name` is what nvcc calls the compiler by.
pub fn identify(site: &Site, name: &BString, flags: &[BString]) -> Result<Identity, Bypass> {
    let mut inquiry = Inquiry::new(site);
    let program = inquiry.add_program(name)?;
    let mut all_flags = named_files::add(&mut inquiry, flags)?;
    flags::check_host(&all_flags)?;

    let probe = probe(site, &program, name, flags)?;
    let driver = probe.driver.as_ref().unwrap_or(&probe.commands[0][0]);
    let is_wrapped = is_script(&program) || !leads_to(site, driver, &program);
    add_programs(&mut inquiry, driver, &probe)?;

    // This shows what the driver made of the flags: `-march=native` resolved, and what a wrapper added.
    let passed_on = passed_on(site, &probe);
    if is_wrapped {
        flags::check_host(&passed_on)?;
    }
    let digest = |words: &[BString]| {
        Digest::of_parts(words.iter().map(|word| site.view.bases.portable(word)))
    };
    // The paths that a driver adds by itself lead to headers, which keys hold by their content.
    let mut shaping = flags::without(&passed_on, PREPROCESSOR_FLAGS);
    shaping.retain(|word| is_wrapped || !word.contains(&b'/'));
    let label = "what the host compiler's driver passes on";
    inquiry
        .identity
        .fields
        .content(Label::Input, label, digest(&shaping));

    let signature = digest(&[&passed_on[..], &probe.search.quoted, &probe.search.angled].concat());
    all_flags.extend(passed_on);
    inquiry.identity.program = program;
    inquiry.identity.host = Some(HostCompiler {
        is_clang: probe.is_clang,
        is_wrapped,
        traits: Traits::of(&all_flags),
        search: probe.search,
        forced_includes: flags::forced_includes(&all_flags),
        signature,
    });
    Ok(inquiry.finish())
}

/// Adds what the flags of one pass bring, which the shared probe did not see.
pub fn for_pass(site: &Site, probed: Identity, flags: &[BString]) -> Result<Identity, Bypass> {
    let mut inquiry = Inquiry::resume(site, probed);
    let observer = &mut inquiry.observer;
    if let Some(flag) = flags.iter().find(|flag| flag.contains_str("__has_include")) {
        observer.distrust(format!("a flag uses __has_include: {flag}"));
    }
    if let Some(host) = &mut inquiry.identity.host {
        host.forced_includes.extend(flags::forced_includes(flags));
        let forced = &host.forced_includes;
        if let Some(path) = includes::precompiled_header(observer, &host.search, forced) {
            return Err(Reason::UntrackedInput.because(format!("the precompiled header {path}")));
        }
    }
    Ok(inquiry.finish())
}

fn probe(site: &Site, program: &Path, name: &BString, flags: &[BString]) -> Result<Probe, Bypass> {
    let mut argv = vec![name.clone()];
    argv.extend_from_slice(flags);
    argv.extend(["-v", "-w", "-c", "/dev/null", "-o"].map(BString::from));
    argv.push(as_bytes(&site.scratch.join("probe.o")).into());
    let mut env = site.tool_env.clone();
    env.set("LC_ALL", "C");
    // A cache around the compiler would replay an old answer.
    env.set("CCACHE_DISABLE", "1");
    env.set("SCCACHE_RECACHE", "1");
    let reply = (site.ask)(&Query {
        program,
        argv: &argv,
        env: &env,
    })?;
    let probe = Probe::parse(&reply.stderr).filter(|_| reply.succeeded);
    probe.ok_or_else(|| {
        Reason::UnknownCompiler.because(format!("{name} is not gcc or clang, or refuses its flags"))
    })
}

/// Whether a shell would run `program` for this name.
fn leads_to(site: &Site, name: &[u8], program: &Path) -> bool {
    let found = site.tool_env.which(name, site.view.cwd);
    found.is_some_and(|found| found.canonicalize().ok() == program.canonicalize().ok())
}

/// Adds the driver, the programs that it ran, their libraries, and its configuration files.
fn add_programs(inquiry: &mut Inquiry, driver: &BString, probe: &Probe) -> Result<(), Bypass> {
    let site = inquiry.site;
    let mut programs = vec![driver];
    programs.extend(probe.commands.iter().map(|command| &command[0]));
    programs.dedup();
    for program in programs {
        let program = inquiry.add_program(program)?;
        for (library, path) in libraries::of(&program, site.view.cwd, site.tool_env)?.needed {
            if !RUNTIME_LIBRARIES
                .iter()
                .any(|name| library.starts_with_str(name))
            {
                inquiry.observer.search("LD_LIBRARY_PATH", &library);
                inquiry.add_tool(&library, &path)?;
            }
        }
    }
    for file in &probe.configuration_files {
        inquiry.add_tool(file_name(file), file)?;
    }
    Ok(())
}

/// The arguments that the driver gave its programs, less those that belong to the probe.
fn passed_on(site: &Site, probe: &Probe) -> Vec<BString> {
    let is_of_probe = |word: &BString| {
        word == "-v" || word.ends_with(b".s") || word.contains_str(as_bytes(site.scratch))
    };
    let words = probe.commands.iter().flat_map(|command| &command[1..]);
    words.filter(|word| !is_of_probe(word)).cloned().collect()
}
