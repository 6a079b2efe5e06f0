//! Observes nvcc itself. It is in no stage's key, since its dry run says all that it does, but a
//! record must notice when it changes.

use bstr::{BString, ByteSlice};

use crate::bypass::{Bypass, Reason};
use crate::inputs::observer::Observer;
use crate::inputs::read_regular_file;
use crate::os::{Env, as_path, concat, is_script};
use crate::words;

/// A script in nvcc's place could do anything around it, so only one that just hands over is
/// accepted. Debian's does.
pub fn observe_program(observer: &mut Observer, program: &BString) -> Result<(), Bypass> {
    observer.tool(program);
    if !is_script(as_path(program)) {
        return Ok(());
    }
    let script = read_regular_file(observer.view.cwd, program)?;
    match handed_to(&script).filter(|real| !is_script(as_path(real))) {
        Some(real) => observer.tool(&real),
        None => return Err(Reason::UnknownCompiler.because(format!("{program} is a script"))),
    };
    Ok(())
}

/// The path in a script whose only command is `exec /PATH "$@"`.
fn handed_to(script: &[u8]) -> Option<BString> {
    let lines = script.lines().map(<[u8]>::trim_ascii);
    let commands: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with(b"#"))
        .collect();
    let [command] = commands[..] else { return None };
    let program = command.strip_prefix(b"exec ")?.strip_suffix(b" \"$@\"")?;
    let [path] = words::of_shell_line(program)?.try_into().ok()?;
    path.starts_with(b"/").then_some(path)
}

/// `variables` are those that the dry run printed.
pub fn observe_profile(observer: &mut Observer, variables: &Env) -> Result<(), Bypass> {
    let silent = || Reason::UnknownCompiler.because("nvcc does not say where it is");
    let directory = variables.get("_HERE_").ok_or_else(silent)?;
    observer.tool(&concat(&[directory, b"/nvcc.profile"]));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_just_hands_over_is_understood() {
        let plain = b"#!/bin/sh\n\nexec /usr/lib/cuda/nvcc \"$@\"\n";
        assert_eq!(handed_to(plain).unwrap(), "/usr/lib/cuda/nvcc");
        for script in [
            "exec /a/nvcc -DX \"$@\"",
            "exec nvcc \"$@\"",
            "exec $HOME/nvcc \"$@\"",
            "cd /\nexec /a/nvcc \"$@\"",
        ] {
            assert_eq!(handed_to(script.as_bytes()), None, "{script}");
        }
    }
}
