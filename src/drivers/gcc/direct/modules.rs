//! This file deals with gcc's flags for C++ modules. CMake gives them to every C++20 source, and scans each
//! with `-E` for the modules that it uses. Most use none, and then compile as they would without the flags.

use bstr::{BString, ByteSlice};

use super::command_line::Compile;
use crate::base::bypass::{Bypass, Reason};
use crate::base::fields::Label;
use crate::base::os::{Env, as_bytes, as_path, concat};
use crate::cpp::lexer::{self, Tokens, is_string, is_word};
use crate::drivers::common::inquiry::Inquiry;
use crate::drivers::gcc::preprocess;
use crate::drivers::gcc::source::{Job, Text};
use crate::engine::Task;
use crate::inputs::read_regular_file;
use crate::plan::{Evidence, Outcome, Stop};

const MAPPER_VARIABLE: &str = "CXX_MODULE_MAPPER";
/// Where gcc keeps compiled modules, unless the mapper names a root.
const DEFAULT_ROOT: &[u8] = b"gcm.cache";

pub fn check_variable(compile: &Compile, env: &Env) -> Result<(), Bypass> {
    if compile.extras.allows_modules && env.get(MAPPER_VARIABLE).is_some() {
        return Err(Reason::UntrackedInput.because(MAPPER_VARIABLE));
    }
    Ok(())
}

/// Adds the mapper, and the absence of compiled headers. gcc turns an `#include` into an import if it
/// finds the header's path, with `.gcm`, under the root.
pub fn add_inputs(inquiry: &mut Inquiry, compile: &Compile) -> Result<(), Bypass> {
    let mut flags = compile.flags.iter().rev();
    let mapper = flags.find_map(|flag| flag.strip_prefix(b"-fmodule-mapper="));
    let root = match mapper {
        Some(path) => add_mapper(inquiry, path)?,
        None => DEFAULT_ROOT.into(),
    };
    let search = inquiry
        .identity
        .headers
        .as_ref()
        .map(|headers| &headers.path);
    let directories = search
        .iter()
        .flat_map(|it| it.quoted.iter().chain(&it.angled));
    for path in directories.chain([&compile.source]) {
        // A comma stands for the working directory there.
        let top = match as_path(path).strip_prefix("/") {
            Ok(below) => as_bytes(below.iter().next().unwrap_or_default()).as_bytes(),
            Err(_) => b",",
        };
        let place = concat(&[&root, b"/", top]);
        inquiry.observer.file(&place);
        if inquiry.observer.resolve(&place).exists() {
            inquiry
                .observer
                .distrust(format!("{place} may hold compiled headers"));
        }
    }
    Ok(())
}

/// Returns the root that the mapper names. Only a file will do, and not a program or a socket.
fn add_mapper(inquiry: &mut Inquiry, path: &[u8]) -> Result<BString, Bypass> {
    let digest = inquiry
        .observer
        .file(path)
        .filter(|_| path.find_byteset("|=<>:?").is_none());
    let digest =
        digest.ok_or_else(|| Reason::UntrackedInput.because("the module mapper is no file"))?;
    inquiry.identity.fields.content(Label::File, path, digest);
    let text = read_regular_file(inquiry.site.view.cwd, path)?;
    let root = text
        .lines()
        .find_map(|line| line.trim_ascii().strip_prefix(b"$root"));
    Ok(root.map_or(DEFAULT_ROOT, |root| root.trim_ascii()).into())
}

/// Refuses a text that may declare or import a module.
pub fn check_unused(text: &[u8]) -> Result<(), Bypass> {
    match operands_of_directives(text).next() {
        Some(_) => Err(Reason::UntrackedInput.because("the source uses a module")),
        None => Ok(()),
    }
}

/// The scan preprocesses, so its own text says what its record depends on. It reads no compiled module
/// but an imported header.
pub fn scan(task: &mut Task, job: &Job) -> Result<Outcome, Stop> {
    let Text::Preprocessed(preprocessing) = &job.text else {
        return Err(Reason::NotACompile.because("-E").into());
    };
    let mut outcome = preprocess::run_beside(task, &job.compile, preprocessing)?;
    let names_header = |operand: &[u8]| operand == b"<" || is_string(operand);
    if operands_of_directives(outcome.only_file().bytes()).any(names_header) {
        outcome
            .evidence
            .merge(Evidence::against_record("the source imports a header"));
    }
    Ok(outcome)
}

/// For each line that the standard makes a module's directive, the token after `import` or `module`.
fn operands_of_directives(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    lexer::code_lines(text).filter_map(|line| {
        let mut tokens = Tokens::new(line.text).skip_while(|token| *token == b"export");
        let keyword = tokens.next()?.trim_start_with(|letter| letter == '_');
        let operand = tokens
            .next()
            .filter(|_| matches!(keyword, b"import" | b"module"))?;
        let can_follow =
            is_word(operand) || is_string(operand) || matches!(operand, b"<" | b":" | b";");
        can_follow.then_some(operand)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_may_be_called_module() {
        for directive in [
            "module;",
            "export  module  a;",
            "import  :b;",
            "export import \"a.h\";",
        ] {
            assert!(
                check_unused(format!("int x;\n{directive}\n").as_bytes()).is_err(),
                "{directive}"
            );
        }
        assert_eq!(
            check_unused(b"module.def(f);\n  import(x);\nint module;\n"),
            Ok(())
        );
    }
}
