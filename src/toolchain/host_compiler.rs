//! Identifies gcc or clang by a probe: it compiles an empty file with `-v`, and so shows which
//! programs its driver runs, what it passes to them, and where it searches for headers.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use bstr::{BString, ByteSlice};
use serde::Serialize;

use super::identity::{HostCompiler, Identity, Wrapper};
use super::inquiry::Inquiry;
use super::site::{Query, Reply, Site};
use super::{installation, loaded, named_files, wrapper};
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::base::os::{Env, as_bytes, as_path, concat, file_name};
use crate::host::flags::{self, PREPROCESSOR_FLAGS, Traits};
use crate::host::probe::{OwnDirectories, Probe};
use crate::inputs::bases::prefix_maps;
use crate::inputs::includes;

/// All that a probe is given, apart from the place and the environment.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Question {
    /// What the plan calls the compiler by.
    pub name: BString,
    pub flags: Vec<BString>,
    /// The ending of the source's name, if the driver is to tell the language from that.
    pub extension: Option<BString>,
}

pub fn identify(site: &Site, question: &Question) -> Result<Identity, Bypass> {
    let view = site.view;
    let place = (as_bytes(view.cwd), view.bases.identity_with_tokens());
    let digest = Digest::of(&codec::encode(&(question, place, view.env, site.tool_env)));
    let probe = || identify_by_probe(site, question);
    site.probes.answer(digest, view, site.cancelled, probe)
}

fn identify_by_probe(site: &Site, question: &Question) -> Result<Identity, Bypass> {
    let flags = &question.flags;
    let mut inquiry = Inquiry::new(site);
    let program = inquiry.add_program(&question.name)?;
    if site.tool_env.which(&question.name, site.view.cwd).as_ref() != Some(&program) {
        inquiry.identity.called_by = Some(as_bytes(&program).into());
    }
    let name = &inquiry
        .identity
        .called_by
        .clone()
        .unwrap_or_else(|| question.name.clone());
    let mut all_flags = named_files::add(&mut inquiry, flags)?;
    flags::check_host(&all_flags)?;
    flags::check_known(&all_flags)?;
    let started = SystemTime::now();

    let (mut probe, own_directories) = probe(site, &program, name, question)?;
    add_programs(&mut inquiry, &probe)?;
    let wrapper = wrapper::around(&inquiry, &program, &probe);
    let is_wrapped = wrapper != Wrapper::None;
    if wrapper == Wrapper::Opaque {
        let why = format!("nvcache cannot tell what the wrapper {name} does without running it");
        inquiry.observer.distrust(why);
    }

    // This shows what the driver made of the flags: `-march=native` resolved, and what a wrapper added.
    let passed_on = passed_on(site, &probe);
    named_files::check_none_was_written(site.view.cwd, &passed_on, started)?;
    // A configuration file can include others and expand variables, so it is as free as a wrapper.
    let is_configured = !probe.configuration_files.is_empty();
    let has_added_flags = is_wrapped || is_configured;
    if has_added_flags {
        let with_option_files = named_files::add(&mut inquiry, &passed_on)?;
        flags::check_host(&with_option_files)?;
    }
    let digest = |words: &[BString]| {
        Digest::of_parts(words.iter().map(|word| site.view.bases.portable(word)))
    };
    // The paths that a driver adds by itself lead to headers, which keys hold by their content.
    let mut shaping = flags::without(&passed_on, PREPROCESSOR_FLAGS);
    shaping.retain(|word| has_added_flags || !word.contains(&b'/'));
    let label = "what the host compiler's driver passes on";
    inquiry
        .identity
        .fields
        .content(Label::Input, label, digest(&shaping));

    let signature = digest(&[&passed_on[..], &probe.search.quoted, &probe.search.angled].concat());
    installation::observe(
        &mut inquiry.observer,
        &probe,
        own_directories,
        name,
        &passed_on,
    );
    let mut requested = requested_directories(site, &passed_on);
    requested.extend(installation::optional_include_directories(
        &probe, &passed_on,
    ));
    probe.search.add_requested(requested);
    all_flags.extend(passed_on);
    let mut traits = Traits::of(&all_flags);
    traits.is_volatile |= is_configured;
    inquiry.identity.program = program;
    inquiry.identity.host = Some(HostCompiler {
        is_clang: probe.is_clang,
        wrapper,
        traits,
        search: probe.search,
        forced_includes: flags::forced_includes(&all_flags),
        prefix_maps: prefix_maps::find(&all_flags),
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
        if flags.iter().any(flags::asks_for_side_file) {
            host.traits.writes_side_files = true;
            host.traits.uses_positions = true;
        }
        host.forced_includes.extend(flags::forced_includes(flags));
        let forced = &host.forced_includes;
        if let Some(path) = includes::precompiled_header(observer, forced) {
            return Err(Reason::UntrackedInput.because(format!("the precompiled header {path}")));
        }
    }
    Ok(inquiry.finish())
}

fn probe(
    site: &Site,
    program: &Path,
    name: &BString,
    question: &Question,
) -> Result<(Probe, OwnDirectories), Bypass> {
    let mut env = site.tool_env.clone();
    env.set("LC_ALL", "C");
    // A cache around the compiler would replay an old answer.
    env.set("CCACHE_DISABLE", "1");
    env.set("SCCACHE_RECACHE", "1");
    let unknown = || {
        Reason::UnknownCompiler.because(format!("{name} is not gcc or clang, or refuses its flags"))
    };
    let ask = |last_words: &[&[u8]], env: &Env| -> Result<Reply, Bypass> {
        let mut argv = vec![name.clone()];
        argv.extend_from_slice(&question.flags);
        argv.extend(last_words.iter().map(|&word| word.into()));
        let query = Query {
            program,
            argv: &argv,
            env,
        };
        Some((site.ask)(&query)?)
            .filter(|reply| reply.succeeded)
            .ok_or_else(unknown)
    };
    let object = site.scratch.join("probe.o");
    let source = empty_source(site, question)?;
    let compile: [&[u8]; 6] = [b"-v", b"-w", b"-c", &source, b"-o", as_bytes(&object)];
    let compiled = ask(&compile, &env)?;
    let probe = Probe::parse(&compiled.stderr).ok_or_else(unknown)?;
    // This variable differs from job to job. A stand-in shows where the driver looks below it.
    env.set("LIBRARY_PATH", as_bytes(site.scratch));
    let listing = ask(&[b"-print-search-dirs"], &env)?.stdout;
    let directories = OwnDirectories::parse(&listing, as_bytes(site.scratch));
    Ok((probe, directories.ok_or_else(unknown)?))
}

fn empty_source(site: &Site, question: &Question) -> io::Result<BString> {
    let Some(extension) = &question.extension else {
        return Ok("/dev/null".into());
    };
    let path = concat(&[as_bytes(site.scratch), b"/probe", extension]);
    fs::write(as_path(&path), "")?;
    Ok(path)
}

/// The directories that flags and variables add to the search for headers.
fn requested_directories(site: &Site, flags: &[BString]) -> Vec<BString> {
    let mut directories = flags::include_directories(flags);
    for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
        let list = site.tool_env.get(variable).unwrap_or_default();
        directories.extend(
            list.split_str(":")
                .filter(|path| !path.is_empty())
                .map(BString::from),
        );
    }
    directories
}

/// Adds the driver, the programs that it ran, their libraries, and its configuration files.
fn add_programs(inquiry: &mut Inquiry, probe: &Probe) -> Result<(), Bypass> {
    let mut programs = vec![probe.driver()];
    programs.extend(probe.commands.iter().map(|command| &command[0]));
    programs.dedup();
    for program in programs {
        let program = inquiry.add_program(program)?;
        loaded::add_libraries(inquiry, &program)?;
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
