//! This module identifies gcc or clang by its *self-report*: it compiles an empty file with `-v`, and
//! so shows which programs it runs, what it passes to them, and where it searches for headers.

mod configuration;
mod installation;
mod self_report;
mod wrapper;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use bstr::{BString, ByteSlice};
use serde::Serialize;

use super::compiler::{HostCompiler, Wrapper, compiler_of};
use super::flags::{self, Traits};
use crate::base::bypass::{Bypass, Reason};
use crate::base::digest::Digest;
use crate::base::fields::Label;
use crate::base::os::{Env, as_bytes, as_path, concat, file_name, without_extension};
use crate::base::{codec, words};
use crate::drivers::common::arguments::{self, PREPROCESSOR_FLAGS};
use crate::drivers::common::inquiry::Inquiry;
use crate::drivers::common::{loaded, named_files};
use crate::engine::Site;
use crate::inputs::bases::prefix_maps;
use crate::inputs::{self, includes};
use crate::plan::{HeaderSearch, Identity, Stage};
use crate::run::{Answered, Query};
use self_report::{OwnDirectories, SelfReport};
pub use wrapper::is_opaque_script;

/// The passes over a source differ only in these flags, so one self-report serves them all.
const PER_PASS_FLAGS: &[&str] = &["-D", "-U", "-include"];

/// The name of the empty source and of its object. gcc passes it on after `-dumpbase`, and clang
/// after `-main-file-name`, so another name would change the key of every compile.
const EMPTY_FILE_STEM: &str = "probe";

/// Identifies the compilers in the stages of one plan, and asks no question twice.
pub struct Identifier<'a> {
    site: Site<'a>,
    answered: HashMap<Question, Identity>,
}

/// All that the compiler is asked, apart from the place and the environment.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Question {
    /// What the plan calls the compiler by.
    name: BString,
    flags: Vec<BString>,
    /// The ending of the source's name, if the compiler is to tell the language from that.
    extension: Option<BString>,
}

impl Question {
    /// Whether clang is to compile CUDA or HIP.
    fn is_for_gpu(&self) -> bool {
        matches!(&self.flags[..], [.., flag, language] if flag == "-x" && (language == "cuda" || language == "hip"))
    }
}

impl<'a> Identifier<'a> {
    pub fn new(site: Site<'a>) -> Self {
        let answered = HashMap::new();
        Self { site, answered }
    }

    pub fn identify(&mut self, stage: &Stage) -> Result<Identity, Bypass> {
        let mut flags = arguments::flags_of(stage);
        flags.retain(|flag| flag != "-E" && flag != "-c");
        let source = stage.source().filter(|_| !stage.has("-x"));
        let question = Question {
            name: stage.program.clone(),
            flags: arguments::without(&flags::without_side_files(&flags), PER_PASS_FLAGS),
            extension: source.map(|source| source[without_extension(source).len()..].into()),
        };
        if !self.answered.contains_key(&question) {
            let identity = recall_or_ask(self.site, &question)?;
            self.answered.insert(question.clone(), identity);
        }
        for_pass(self.site, self.answered[&question].clone(), &flags)
    }
}

/// A pipe could be read only once, and a source is read several times.
pub fn check_source(cwd: &Path, source: &BString) -> Result<(), Bypass> {
    if !cwd.join(as_path(source)).is_file() {
        return Err(Reason::SpecialFile.because(format!("{source} is no regular file")));
    }
    Ok(())
}

fn recall_or_ask(site: Site, question: &Question) -> Result<Identity, Bypass> {
    let view = site.view;
    let place = (as_bytes(view.cwd), view.bases.identity_with_tokens());
    // clang looks in many places for a GPU's tools and libraries. Its commands show what it has found.
    let commands = question
        .is_for_gpu()
        .then(|| planned_commands(site, question))
        .transpose()?;
    let digest = Digest::of(&codec::encode(&(
        question, place, view.env, site.env, &commands,
    )));
    let identify = || identify_afresh(site, question);
    let mut identity = site
        .identities
        .answer(digest, view, site.call.cancelled, identify)?;
    identity.is_volatile |= commands.is_some();
    Ok(identity)
}

/// The words of the commands that clang would run. This takes far less time than a self-report.
fn planned_commands(site: Site, question: &Question) -> Result<Vec<BString>, Bypass> {
    let mut env = site.env.clone();
    env.set("TMPDIR", as_bytes(site.scratch));
    let last_words = ["-###", "-c", "/dev/null", "-o", EMPTY_FILE_STEM].map(BString::from);
    let reply = site.ask(&Query {
        program: as_path(&question.name),
        argv: &[
            std::slice::from_ref(&question.name),
            &question.flags,
            &last_words,
        ]
        .concat(),
        env: &env,
        has_terminal: false,
    })?;
    let mut words = words::of_option_file(&reply.stderr, b"\"");
    words.retain(|word| !word.contains_str(as_bytes(site.scratch)));
    Ok(words)
}

fn identify_afresh(site: Site, question: &Question) -> Result<Identity, Bypass> {
    let flags = &question.flags;
    let mut inquiry = Inquiry::new(site);
    let program = inquiry.add_program(&question.name)?;
    if site.env.which(&question.name, site.view.cwd).as_ref() != Some(&program) {
        inquiry.identity.called_by = Some(as_bytes(&program).into());
    }
    let called_by = inquiry.identity.called_by.clone();
    let name = called_by.as_ref().unwrap_or(&question.name);
    let mut all_flags = named_files::add(&mut inquiry, flags)?;
    flags::check_cacheable(&all_flags)?;
    flags::check_known(&all_flags)?;
    let started = SystemTime::now();

    let (mut report, own_directories) = ask_for_report(site, &program, name, question)?;
    add_programs(&mut inquiry, &report)?;
    let wrapper = wrapper::around(&inquiry, &program, &report);
    let is_wrapped = wrapper != Wrapper::None;
    if wrapper == Wrapper::Opaque {
        let why = format!("nvcache cannot tell what the wrapper {name} does without running it");
        inquiry.observer.distrust(why);
    }

    // These words show what `-march=native` resolves to, and what a wrapper has added.
    let passed_on = passed_on(site, &report);
    let named = named_files::possible_paths(&passed_on);
    inputs::check_none_was_written(site.view.cwd, &named, started)?;
    let has_added_flags =
        is_wrapped || !report.configuration_files.is_empty() || question.is_for_gpu();
    if has_added_flags {
        let mut with_option_files = named_files::add(&mut inquiry, &passed_on)?;
        // The compiler gives this to a pass whose assembly another of its programs reads.
        with_option_files.retain(|word| word != "-S" || !question.is_for_gpu());
        // gcc's driver adds this to -g3, which is how macros get into debug information.
        let records_macros = Traits::of(&passed_on).records_macros;
        with_option_files.retain(|word| word != "-dD" || !records_macros);
        flags::check_cacheable(&with_option_files)?;
    }
    let digest = |words: &[BString]| {
        Digest::of_parts(words.iter().map(|word| site.view.bases.portable(word)))
    };
    // The paths that the compiler adds by itself lead to headers, which keys hold by their content.
    let mut shaping = arguments::without(&passed_on, PREPROCESSOR_FLAGS);
    shaping.retain(|word| has_added_flags || !word.contains(&b'/'));
    // A key holds the working directory if that can reach the output.
    let names_cwd = concat(&[b"-compilation-dir=", site.call.cwd_name()]);
    shaping.retain(|word| !word.ends_with(&names_cwd));
    // The label is hashed into every key, so its wording must stay.
    let label = "what the host compiler's driver passes on";
    let fields = &mut inquiry.identity.fields;
    fields.content(Label::Input, label, digest(&shaping));

    let signature =
        digest(&[&passed_on[..], &report.search.quoted, &report.search.angled].concat());
    let observer = &mut inquiry.observer;
    let configured = configuration::read(site.view.cwd, &report);
    installation::observe(
        observer,
        &report,
        own_directories,
        name,
        &passed_on,
        &configured.included,
    );
    let mut requested = requested_directories(site, &passed_on);
    requested.extend(installation::optional_include_directories(
        &report, &passed_on,
    ));
    report.search.add_requested(requested);
    all_flags.extend(passed_on);
    let traits = Traits::of(&all_flags);
    let compiler = HostCompiler {
        is_clang: report.is_clang,
        wrapper,
        traits,
        prefix_maps: prefix_maps::find(&all_flags),
        precompiled: Vec::new(),
    };
    Ok(Identity {
        program,
        is_wrapped,
        is_volatile: is_wrapped || configured.may_vary || traits.chooses_programs,
        headers: Some(HeaderSearch {
            path: report.search,
            forced: flags::forced_includes(&all_flags),
            signature,
        }),
        details: Some(Arc::new(compiler)),
        ..inquiry.finish()
    })
}

/// Adds what the flags of one pass bring, which the shared question left out.
fn for_pass(site: Site, mut shared: Identity, flags: &[BString]) -> Result<Identity, Bypass> {
    if flags.iter().any(flags::asks_for_side_file)
        && let Some(mut compiler) = compiler_of(&shared).cloned()
    {
        compiler.traits.writes_side_files = true;
        compiler.traits.uses_positions = true;
        shared.details = Some(Arc::new(compiler));
    }
    let mut inquiry = Inquiry::resume(site, shared);
    let observer = &mut inquiry.observer;
    if let Some(flag) = flags.iter().find(|flag| flag.contains_str("__has_include")) {
        observer.distrust(format!("the flag {flag} uses __has_include"));
    }
    if let Some(headers) = &mut inquiry.identity.headers {
        headers.forced.extend(flags::forced_includes(flags));
        let forced = &headers.forced;
        if let Some(path) = includes::precompiled_headers(observer, forced).first() {
            return Err(Reason::UntrackedInput.because(format!("the precompiled header {path}")));
        }
    }
    Ok(inquiry.finish())
}

fn ask_for_report(
    site: Site,
    program: &Path,
    name: &BString,
    question: &Question,
) -> Result<(SelfReport, OwnDirectories), Bypass> {
    let mut env = site.env.clone();
    env.set("LC_ALL", "C");
    // A cache around the compiler would replay an old answer.
    env.set("CCACHE_DISABLE", "1");
    env.set("SCCACHE_RECACHE", "1");
    if question.is_for_gpu() {
        env.set("TMPDIR", as_bytes(site.scratch));
    }
    let unknown = || {
        Reason::UnknownCompiler.because(format!(
            "{name} does not describe itself as gcc and clang do"
        ))
    };
    let ask = |last_words: &[&[u8]], env: &Env| -> Result<Answered, Bypass> {
        let mut argv = vec![name.clone()];
        argv.extend_from_slice(&question.flags);
        argv.extend(last_words.iter().map(|&word| word.into()));
        let query = Query {
            program,
            argv: &argv,
            env,
            has_terminal: false,
        };
        let reply = site.ask(&query)?;
        match reply
            .stderr
            .lines()
            .find(|line| line.contains_str("error: "))
        {
            _ if reply.succeeded => Ok(reply),
            Some(error) => Err(Reason::Rejected.at(error)),
            None => Err(unknown()),
        }
    };
    let object = site.scratch.join(format!("{EMPTY_FILE_STEM}.o"));
    let source = empty_source(site, question)?;
    let compile: [&[u8]; 6] = [b"-v", b"-w", b"-c", &source, b"-o", as_bytes(&object)];
    let compiled = ask(&compile, &env)?;
    let report = SelfReport::parse(&compiled.stderr).ok_or_else(unknown)?;
    // This variable differs from job to job. A known value shows where gcc looks below it.
    env.set("LIBRARY_PATH", as_bytes(site.scratch));
    let listing = ask(&[b"-print-search-dirs"], &env)?.stdout;
    let directories = OwnDirectories::parse(&listing, as_bytes(site.scratch));
    Ok((report, directories.ok_or_else(unknown)?))
}

fn empty_source(site: Site, question: &Question) -> io::Result<BString> {
    let Some(extension) = &question.extension else {
        return Ok("/dev/null".into());
    };
    let path = concat(&[as_bytes(&site.scratch.join(EMPTY_FILE_STEM)), extension]);
    fs::write(as_path(&path), "")?;
    Ok(path)
}

/// The directories that flags and variables add to the search for headers.
fn requested_directories(site: Site, flags: &[BString]) -> Vec<BString> {
    let mut directories = flags::include_directories(flags);
    for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
        let list = site.env.get(variable).unwrap_or_default();
        let paths = list.split_str(":").filter(|path| !path.is_empty());
        directories.extend(paths.map(BString::from));
    }
    directories
}

/// Adds the compiler's front program, the programs that it ran, their libraries, and its
/// configuration files.
fn add_programs(inquiry: &mut Inquiry, report: &SelfReport) -> Result<(), Bypass> {
    let mut programs = vec![report.front_program()];
    programs.extend(report.commands.iter().map(|command| &command[0]));
    programs.dedup();
    for program in programs {
        let program = inquiry.add_program(program)?;
        loaded::add_libraries(inquiry, &program)?;
    }
    for file in &report.configuration_files {
        inquiry.add_tool(file_name(file), file)?;
    }
    Ok(())
}

/// The arguments that the compiler gave its programs, less those that belong to the empty compile.
fn passed_on(site: Site, report: &SelfReport) -> Vec<BString> {
    let is_of_question = |word: &BString| {
        word == "-v"
            || word.starts_with(b"-cuid=")
            || word.ends_with(b".s")
            || word.contains_str(as_bytes(site.scratch))
    };
    let words = report.commands.iter().flat_map(|command| &command[1..]);
    words
        .filter(|word| !is_of_question(word))
        .cloned()
        .collect()
}
