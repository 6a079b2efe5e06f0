//! Reads a call's command line, as far as that can be done without asking the compiler.

use std::path::Path;

use bstr::BString;

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{as_path, concat};
use crate::host::command_line::{self, Compile};
use crate::inputs::bases::Bases;
use crate::inputs::bases::roots::Places;
use crate::inputs::read_regular_file;
use crate::nvcc::invocation::{Goal, Invocation};
use crate::plan::{Compiler, Request};

#[derive(Default)]
pub struct CommandLine {
    pub invocation: Invocation,
    /// This is there if the build calls gcc or clang itself.
    pub host_compile: Option<Compile>,
    pub bases: Bases,
}

/// `basedirs` is the setting of that name, and `cwd_name` is the working directory as `PWD` names it.
pub fn read(
    request: &Request,
    basedirs: &[BString],
    cwd_name: &Path,
) -> Result<CommandLine, Bypass> {
    let cwd = as_path(&request.cwd);
    let read_option_file = |path: &[u8]| read_regular_file(cwd, path);
    let (invocation, host_compile) = match request.compiler {
        Compiler::Ptxas => return Ok(CommandLine::default()),
        Compiler::Nvcc => {
            let invocation = Invocation::parse(&request.args, &request.env, &read_option_file)?;
            (invocation, None)
        }
        Compiler::Host => {
            let compile = Compile::parse(&request.program, &request.args, &read_option_file)?;
            check_source(request, &compile.source)?;
            (invocation_of(&compile), Some(compile))
        }
    };
    check_temporary_directory(request)?;
    if invocation.links && invocation.has_only_linker_inputs() {
        return Err(Reason::NotACompile.because("there is no source"));
    }

    // Preprocessed text is for this checkout alone, and must name its files as they are.
    let basedirs = match invocation.goal {
        Goal::PreprocessedText => &[],
        _ => basedirs,
    };
    let places = Places {
        cwd,
        cwd_name,
        program: as_path(&request.program),
        source: invocation.source().map(|source| as_path(source)),
        output: invocation.output.as_ref().map(|output| as_path(output)),
        words: &invocation.words,
        env: &request.env,
    };
    let bases = Bases::new(basedirs, &places);
    Ok(CommandLine {
        invocation,
        host_compile,
        bases,
    })
}

fn check_source(request: &Request, source: &BString) -> Result<(), Bypass> {
    if command_line::is_configure_check(&concat(&[&request.cwd, b"/", source])) {
        return Err(Reason::ConfigureCheck.at(source));
    }
    if !as_path(&request.cwd).join(as_path(source)).is_file() {
        return Err(Reason::SpecialFile.because(format!("{source} is no regular file")));
    }
    Ok(())
}

/// A compiler may fail without its temporary directory, and a hit must not hide that.
fn check_temporary_directory(request: &Request) -> Result<(), Bypass> {
    match request.env.non_empty("TMPDIR") {
        Some(directory) if !as_path(&request.cwd).join(as_path(directory)).is_dir() => {
            Err(Reason::Rejected.because(format!("TMPDIR is no directory: {directory}")))
        }
        _ => Ok(()),
    }
}

/// The engine takes a call of gcc or clang for one of nvcc that has only a host compile.
fn invocation_of(compile: &Compile) -> Invocation {
    Invocation {
        words: compile.words.clone(),
        option_files: compile.option_files.clone(),
        output: Some(compile.output.clone()),
        depfile: compile.depfile_path(),
        operands: vec![compile.source.clone()],
        ..Invocation::default()
    }
}
