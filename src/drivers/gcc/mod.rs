//! This is the driver for gcc and clang. nvcc's driver builds on its parts for the stages that run
//! them.
//!
//! A call that the build makes to one of them has one stage. A miss preprocesses for the key and then
//! compiles. The compiler writes the depfile itself.

mod command_line;
pub mod compile;
pub mod compiler;
mod cpu;
mod depfile;
mod depfile_flags;
mod flag_table;
pub mod flags;
mod hidden_inputs;
pub mod identify;
pub mod preprocess;
pub mod tools;
pub mod true_paths;

use bstr::BString;

use super::common;
use crate::base::bypass::{Bypass, Reason};
use crate::base::codec;
use crate::base::content::Content;
use crate::base::os::{as_path, concat};
use crate::engine::{Driver, Site, StoredOutput, Task};
use crate::inputs::read_regular_file;
use crate::plan::{
    Arg, Call, CommandLine, FileId, Files, Form, Outcome, Plan, Request, Stage, Stop,
};
use crate::report::{C_COMPILER, CXX_COMPILER};
use command_line::{Compile, Language};
use compiler::{Wrapper, compiler_of};
use depfile::StoredDepfile;
use tools::{HOST_COMPILE, OBJECT};

pub struct Gcc {
    compile: Compile,
    command_line: CommandLine,
}

impl Gcc {
    pub fn new(request: &Request) -> Result<Self, Bypass> {
        let read = |path: &[u8]| read_regular_file(as_path(&request.cwd), path);
        let compile = Compile::parse(&request.program, &request.args, &read)?;
        if command_line::is_configure_check(&concat(&[&request.cwd, b"/", &compile.source])) {
            return Err(Reason::ConfigureCheck.at(&compile.source));
        }
        identify::check_source(as_path(&request.cwd), &compile.source)?;
        common::check_temporary_directory(request)?;

        let depfile = compile.depfile_path();
        let targets_this_cpu = compile.words.iter().any(flags::targets_this_cpu);
        let command_line = CommandLine {
            counted_as: match compile.language {
                Language::C => C_COMPILER,
                Language::Cxx => CXX_COMPILER,
            },
            words: compile.words.clone(),
            option_files: compile.option_files.clone(),
            operands: vec![compile.source.clone()],
            source: Some(compile.source.clone()),
            output: Some(compile.output.clone()),
            likely_output: compile.output.clone(),
            has_record: true,
            takes_bases: true,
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

    /// The stage that compiles the source to `object`, with `more_args` before the source.
    fn stage(&self, program: &[u8], more_args: Vec<Arg>, object: FileId) -> Stage {
        let mut stage = Stage::new(HOST_COMPILE, program);
        stage
            .args
            .extend(self.compile.flags.iter().cloned().map(Arg::Text));
        stage.args.push(Arg::Text("-c".into()));
        stage.args.extend(more_args);
        stage.args.push(Arg::Source(self.compile.source.clone()));
        stage.push_output(object);
        stage
    }
}

impl Driver for Gcc {
    fn command_line(&self) -> &CommandLine {
        &self.command_line
    }

    fn plan(&self, site: Site) -> Result<Plan, Bypass> {
        let program = &site.call.request.program;
        let hidden = || {
            let detail = format!("nvcache cannot tell what {program} does without running it");
            Reason::UnknownCompiler.because(detail)
        };
        if identify::is_opaque_script(as_path(program)) {
            return Err(hidden());
        }
        let mut plan = Plan {
            env: site.env.clone(),
            ..Plan::default()
        };
        let object = plan.add_output(&self.compile.output, compile::OBJECT_NAME, OBJECT)?;
        let mut stage = self.stage(program, Vec::new(), object);
        let identity = identify::Identifier::new(site).identify(&stage)?;
        let known = compiler_of(&identity).filter(|it| it.wrapper != Wrapper::Opaque);
        let is_clang = known.ok_or_else(hidden)?.is_clang;

        // The flags for the depfile depend on which compiler this has turned out to be.
        if let Some(path) = &self.command_line.depfile {
            let depfile = plan.add_output(path, b"object.d", tools::depfile_format(is_clang))?;
            let flags = self.compile.flags_for_depfile(is_clang).into_iter();
            let mut args = Vec::from_iter(flags.chain(["-MF".into()]).map(Arg::Text));
            args.push(Arg::Path(BString::default(), depfile));
            stage = self.stage(program, args, object);
            stage.writes.push(depfile);
        }
        plan.stages.push(stage);
        plan.tools.push(identity);
        Ok(plan)
    }

    fn carry_out(&self, task: &mut Task) -> Result<Outcome, Stop> {
        compile::users_source(task, Files::new(), |_| {})
    }

    fn render(&self, call: &Call, stored: StoredOutput) -> Option<Content> {
        if stored.form != Form::Depfile {
            return Some(stored.content);
        }
        let depfile: StoredDepfile = codec::decode(&stored.content.bytes().ok()?)?;
        Some(depfile.render(|text| call.bases.local(text)).into())
    }
}
