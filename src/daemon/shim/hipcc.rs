//! This file looks behind hipcc, which turns its arguments into one command of clang.
//!
//! That command depends on variables, files and the GPUs, so hipcc is asked for it in each call.

use std::process::Stdio;

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{self, as_bytes, as_path, file_name};
use crate::base::{locate, words};
use crate::plan::{Messages, Request};

/// With this variable, hipcc prints its command after [`COMMAND_LABEL`].
const VERBOSE_VARIABLE: &str = "HIPCC_VERBOSE";
const COMMAND_LABEL: &str = "hipcc-cmd: ";
/// With this flag, clang prints one line and does nothing else.
const IDLE_FLAG: &str = "-dumpmachine";

pub fn is_hipcc(program: &[u8]) -> bool {
    file_name(program).contains_str("hipcc")
}

/// Puts clang's command into the request. Returns the messages that hipcc prints before it runs clang.
pub fn look_behind(request: &mut Request) -> Result<Messages, Bypass> {
    if !request.args.iter().any(|arg| arg == "-c" || arg == "-S") {
        return Err(Reason::NotACompile.because("there is no -c"));
    }
    if request.env.get(VERBOSE_VARIABLE).is_some() {
        return Err(Reason::SideOutput.because(VERBOSE_VARIABLE));
    }
    let cwd = as_path(&request.cwd);
    let mut env = request.env.clone();
    env.set(VERBOSE_VARIABLE, "1");
    // hipcc may find clang behind a link to nvcache, and the question is no call of the build.
    env.set("NVCACHE_DISABLE", "1");
    let argv = [
        std::slice::from_ref(&request.program),
        &request.args[..],
        &[IDLE_FLAG.into()],
    ]
    .concat();
    let mut question = os::command(as_path(&request.program), &argv, cwd, &env);

    let unknown =
        || Reason::UnknownCompiler.because("hipcc does not show a plain command of clang");
    let answer = question
        .stdin(Stdio::null())
        .output()
        .map_err(|_| unknown())?;
    // clang would print its own warnings again.
    let is_clean = answer.status.success() && !answer.stderr.contains_str(": warning: ");
    let (own_stdout, mut command) = parse(&answer.stdout)
        .filter(|_| is_clean)
        .ok_or_else(unknown)?;
    let clang = locate::real_compiler(&command.remove(0), &request.env, cwd).ok_or_else(unknown)?;
    request.program = as_bytes(&clang).into();
    request.args = command;
    Ok(Messages::new(own_stdout, &answer.stderr))
}

/// Returns what stands before the command, and the command without the idle flag.
fn parse(stdout: &[u8]) -> Option<(&[u8], Vec<BString>)> {
    let (before, rest) = stdout.split_once_str(COMMAND_LABEL)?;
    let [line, _machine] = Vec::from_iter(rest.lines())[..] else {
        return None;
    };
    let mut command = words::of_shell_line(line)?;
    command.remove(command.iter().rposition(|word| word == IDLE_FLAG)?);
    file_name(command.first()?)
        .contains_str("clang")
        .then_some((before, command))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_plain_command_of_clang_is_understood() {
        let answer =
            "Note\nhipcc-cmd: /bin/clang++ -DA=\\\"x\\ y\\\" -dumpmachine -o \"k.o\"\nx86_64\n";
        let (before, command) = parse(answer.as_bytes()).unwrap();
        assert_eq!(before, b"Note\n");
        assert_eq!(command, ["/bin/clang++", "-DA=\"x y\"", "-o", "k.o"]);
        for (old, new) in [
            ("clang++", "nvcc"),
            ("k.o", "$OUT"),
            ("x86_64", "a\nb"),
            (IDLE_FLAG, ""),
        ] {
            assert!(
                parse(answer.replace(old, new).as_bytes()).is_none(),
                "{new}"
            );
        }
    }
}
