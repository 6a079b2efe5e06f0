//! This is the driver for a call that the build makes to gcc or clang. Such a call has one stage.
//!
//! As a rule the compiler writes its object and its depfile into the workspace, so that their paths are no
//! part of the key. Any other call runs *in place*: with the user's own words, because the compiler puts
//! the output's path into its files, or writes further files beside it.

mod command_line;
mod cpu;
mod depfile_flags;
mod extras;
mod further_inputs;
mod in_place;
mod languages;
mod modules;

use bstr::BString;

use super::compiler::{HostCompiler, Wrapper, compiler_of};
use super::depfile::{self, StoredDepfile};
use super::source::{self, Job};
use super::tools::{self, HOST_COMPILE, OBJECT};
use super::{compile, flags, identify};
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::content::Content;
use crate::base::os::as_path;
use crate::drivers::common::{self, arguments};
use crate::engine::{Driver, Site, StoredOutput, Task};
use crate::inputs::read_regular_file;
use crate::plan::{
    Arg, Call, CommandLine, Files, Form, Identity, Outcome, Plan, Request, Stage, Stop,
    configure_checks,
};
use command_line::{Compile, Goal};
use languages::Kind;

pub struct Gcc {
    compile: Compile,
    command_line: CommandLine,
}

impl Gcc {
    pub fn new(request: &Request) -> Result<Self, Bypass> {
        let read = |path: &[u8]| read_regular_file(as_path(&request.cwd), path);
        let compile = Compile::parse(&request.program, &request.args, &read)?;
        if configure_checks::is_check(request, &compile.source) {
            return Err(Reason::ConfigureCheck.at(&compile.source));
        }
        identify::check_source(as_path(&request.cwd), &compile.source)?;
        common::check_temporary_directory(request)?;
        modules::check_variable(&compile, &request.env)?;

        let depfile = compile.depfile_path();
        let targets_this_cpu = compile.words.iter().any(flags::targets_this_cpu);
        let command_line = CommandLine {
            counted_as: compile.language.counted_as,
            words: compile.words.clone(),
            loose_words: compile.loose_macros.clone(),
            option_files: compile.option_files.clone(),
            operands: vec![compile.source.clone()],
            source: Some(compile.source.clone()),
            output: compile.output.clone(),
            likely_output: compile.output.as_ref().unwrap_or(&compile.source).clone(),
            has_record: true,
            takes_bases: !compile.runs_in_place(),
            escaped_bytes: depfile.as_ref().map_or(b"", |_| depfile::ESCAPED_BYTES),
            depfile,
            cpu: targets_this_cpu.then(|| *cpu::IDENTITY),
            ..CommandLine::default()
        };
        Ok(Self {
            compile,
            command_line,
        })
    }

    /// Identifies the compiler by a question that has none of the flags which read or write the user's files.
    fn identify(&self, site: Site) -> Result<(Identity, HostCompiler), Bypass> {
        let compile = &self.compile;
        let program = &site.call.request.program;
        let hidden = || {
            let detail = format!("nvcache cannot tell what {program} does without running it");
            Reason::UnknownCompiler.because(detail)
        };
        if identify::is_opaque_script(as_path(program)) {
            return Err(hidden());
        }
        let mut flags = arguments::without(&compile.extras.other_flags, &["-include"]);
        let has_several_languages = flags.iter().any(|flag| flag == "none" || flag == "-xnone");
        if compile.language.kind != Kind::Source || has_several_languages {
            flags = arguments::without(&flags, &["-x"]);
            flags.extend(["-x".into(), compile.language.asked_as.into()]);
        }
        let mut question = Stage::new(HOST_COMPILE, program);
        question.args.extend(flags.into_iter().map(Arg::Text));
        question.args.push(Arg::Source(compile.source.clone()));

        let identity = identify::Identifier::new(site).identify(&question)?;
        let known = compiler_of(&identity).filter(|it| it.wrapper != Wrapper::Opaque);
        let host = known.ok_or_else(hidden)?.clone();
        further_inputs::add(site, compile, identity, host)
    }

    /// The stage of a call that does not run in place.
    fn stage(&self, plan: &mut Plan, program: &[u8], is_clang: bool) -> Result<Stage, Bypass> {
        let compile = &self.compile;
        let output = &self.command_line.likely_output;
        let object = plan.add_output(output, compile::OBJECT_NAME, OBJECT)?;
        let mut stage = Stage::new(HOST_COMPILE, program);
        stage
            .args
            .extend(compile.flags.iter().cloned().map(Arg::Text));
        stage.args.push(Arg::Text("-c".into()));
        stage.args.push(Arg::Source(compile.source.clone()));
        stage.push_output(object);
        if let Some(path) = &self.command_line.depfile {
            let depfile = plan.add_output(path, b"object.d", tools::depfile_format(is_clang))?;
            let flags = compile.flags_for_depfile(is_clang).into_iter();
            stage
                .args
                .extend(flags.chain(["-MF".into()]).map(Arg::Text));
            stage.args.push(Arg::Path(BString::default(), depfile));
            stage.writes.push(depfile);
        }
        Ok(stage)
    }
}

impl Driver for Gcc {
    fn command_line(&self) -> &CommandLine {
        &self.command_line
    }

    fn plan(&self, site: Site) -> Result<Plan, Bypass> {
        let (identity, host) = self.identify(site)?;
        let mut plan = Plan {
            env: site.env.clone(),
            ..Plan::default()
        };
        let stage = if self.compile.runs_in_place() {
            in_place::stage(&mut plan, site.call, &self.compile, host.is_clang)?
        } else {
            self.stage(&mut plan, &site.call.request.program, host.is_clang)?
        };
        plan.stages.push(stage);
        plan.tools.push(identity);
        Ok(plan)
    }

    fn carry_out(&self, task: &mut Task) -> Result<Outcome, Stop> {
        if !self.compile.runs_in_place() {
            let job = Job::of_stage(task.context, Files::new())?;
            return source::compile(task, job, |_| {});
        }
        let job = in_place::job(task.context, &self.compile)?;
        match self.compile.goal {
            Goal::ModuleScan => modules::scan(task, &job),
            _ => source::compile(task, job, |_| {}),
        }
    }

    fn may_write(&self, path: &[u8]) -> bool {
        let side_files = self.compile.side_files();
        let mut paths = self.command_line.outputs().chain(&side_files);
        paths.any(|named| named == path)
    }

    fn render(&self, call: &Call, stored: StoredOutput) -> Option<Content> {
        if stored.form != Form::Depfile {
            return Some(stored.content);
        }
        let depfile: StoredDepfile = codec::decode(&stored.content.bytes().ok()?)?;
        Some(depfile.render(|text| call.bases.local(text)).into())
    }
}
