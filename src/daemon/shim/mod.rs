//! The shim is the front of every call. It hands the call to the cache and delivers the result.
//!
//! It parses no flags and starts no runtime, because its start-up is much of the time of a hit.
//! It is also the one place that falls back to the real compiler, whatever went wrong before.

mod cached;
mod deliver;
mod destination;
mod find_cuda;
mod hipcc;
mod last_resort;
mod link;
pub mod other_caches;
mod plain;
mod printed;
mod wrappers;

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bstr::{BString, ByteSlice};
use rustix::termios::tcgetwinsize;

use crate::base::bypass::{Bypass, Reason};
use crate::base::locate;
use crate::base::os::{Env, as_bytes, as_path, current_umask, file_name};
use crate::config::Config;
use crate::plan::{Compiler, INTERNAL_ERROR, Request};
pub use cached::Services;
pub use plain::run_past_nvcache;
pub use printed::warn;
use printed::{NextStep, Printed};
use wrappers::NvccScript;

/// A call, as the build made it.
struct IncomingCall {
    /// The name of the other cache, if the build called nvcache in its place.
    stand_in: Option<BString>,
    /// How the build named the compiler: by a path, or by a name to look for.
    named: BString,
    args: Vec<BString>,
    env: Env,
    /// This is empty if the directory has been deleted.
    cwd: PathBuf,
}

/// nvcc names its temporary files so. A call of gcc that has one comes from an nvcc which runs whole.
const NVCC_TEMPORARY: &str = "tmpxft_";

/// Returns the compiler that `word` names, if it is one that nvcache caches.
pub fn compiler_named(word: &[u8]) -> Option<Compiler> {
    match file_name(word).as_bytes() {
        name if locate::is_nvcc(name) => Some(Compiler::Nvcc),
        b"ptxas" | b"ptxas-blackwell" => Some(Compiler::Ptxas),
        name => locate::is_host_compiler(name).then_some(Compiler::Host),
    }
}

/// Handles one call. `words` are a compiler and its arguments.
pub fn run(words: Vec<BString>, services: Services) -> ExitCode {
    handle(&IncomingCall::of_this_process(words), services)
}

/// Handles a call of a link that has another cache's name. `words` start with that name.
pub fn run_as_stand_in(words: Vec<BString>, services: Services) -> ExitCode {
    // The cache's own options, and settings such as `max_size=1G`, come before a compiler.
    let is_program = |word: &BString| !word.starts_with(b"-") && !file_name(word).contains(&b'=');
    if words.get(1).is_some_and(is_program) {
        let mut call = IncomingCall::of_this_process(words[1..].to_vec());
        call.stand_in = Some(words[0].clone());
        return handle(&call, services);
    }
    plain::run_past_nvcache(&words[0], &words[1..])
}

fn handle(call: &IncomingCall, services: Services) -> ExitCode {
    (services.log_panics)();
    let next_step = surviving_panics(call, services, &Printed::default());
    // Nothing is left to fall back to after this point, so a panic has to be visible again.
    drop(panic::take_hook());
    if let NextStep::Exit(status) = next_step {
        return status.into();
    }
    match compiler_named(&call.named) {
        Some(Compiler::Nvcc | Compiler::Ptxas) => {
            let real = locate::real_compiler(&call.named, &call.env, &call.cwd);
            plain::run_found(&call.named, real, &call.args, &call.env)
        }
        Some(Compiler::Host) => plain::run_past_nvcache(&call.named, &call.args),
        None => plain::run_program(&call.named, &call.args),
    }
}

fn surviving_panics(call: &IncomingCall, services: Services, printed: &Printed) -> NextStep {
    let attempt = AssertUnwindSafe(|| try_cache(call, services, printed));
    panic::catch_unwind(attempt).unwrap_or_else(|_| {
        let next_step = printed.give_up(INTERNAL_ERROR);
        if next_step == NextStep::RunCompiler {
            let compiler = file_name(&call.named);
            printed.warn_once(&format!(
                "{INTERNAL_ERROR}; running {compiler} without the cache"
            ));
        }
        next_step
    })
}

fn try_cache(call: &IncomingCall, services: Services, printed: &Printed) -> NextStep {
    let config = Config::load(&call.env, &call.cwd);
    let compiler = compiler_named(&call.named);
    let is_part_of_nvcc = compiler == Some(Compiler::Host)
        && call.args.iter().any(|arg| arg.contains_str(NVCC_TEMPORARY));
    let is_counted = !config.disable && !is_part_of_nvcc && !locate::is_launcher(&call.named);
    if is_counted {
        match take(call, &config, services, printed) {
            Ok(NextStep::RunCompiler) => {}
            Ok(exit) => return exit,
            Err(bypass) => {
                (services.note_passing)(&config, &call.env, &call.named, &call.args, &bypass)
            }
        }
    }
    if let Some(cache) = &call.stand_in {
        plain::try_other_cache(cache, &call.named, &call.args);
    }
    // sccache fails on a program that it does not know.
    if let Some(delegate) = &config.delegate
        && is_counted
        && compiler != Some(Compiler::Ptxas)
    {
        plain::try_delegate(delegate, &call.named, &call.args);
    }
    NextStep::RunCompiler
}

/// Takes the call through the cache. The error says why it does not even reach an engine.
fn take(
    call: &IncomingCall,
    config: &Config,
    services: Services,
    printed: &Printed,
) -> Result<NextStep, Bypass> {
    let name = file_name(&call.named);
    let left_alone = |why: &str| Reason::OtherProgram.because(format!("{name} {why}"));
    let compiler =
        compiler_named(name).ok_or_else(|| left_alone("is no compiler that nvcache caches"))?;
    if compiler == Compiler::Host && !config.caches_host_compilers() {
        return Err(left_alone(
            "is left alone, by the setting host_compilers or delegate",
        ));
    }
    if let Some(cache) = &call.stand_in
        && let Some(variable) = other_caches::variable_asking_for(cache, compiler, &call.env)
    {
        return Err(left_alone(&format!(
            "is left to {}, because of {variable}",
            file_name(cache)
        )));
    }
    let Some(mut request) = call.request(compiler) else {
        return Ok(NextStep::RunCompiler);
    };
    if compiler == Compiler::Nvcc {
        find_cuda::answer_question(&call.named, &call.args, &call.env);
        look_into_script(&mut request, config, services);
    }
    plain::prepare_for_lack_of_memory(&request);
    let front = hipcc::is_hipcc(name).then(|| hipcc::look_behind(&mut request));
    Ok(cached::compile(
        &request,
        front.transpose()?,
        config,
        services,
        printed,
    ))
}

/// If nvcc is a script whose own calls can be cached, this runs the script and does not return.
fn look_into_script(request: &mut Request, config: &Config, services: Services) {
    let program = as_path(&request.program);
    match wrappers::examine(program) {
        None => {}
        Some(NvccScript::HandsOver(mut words)) => {
            request.program = words.remove(0);
            request.args.splice(0..0, words);
        }
        Some(NvccScript::Other(code)) => {
            if let Some(delegate) = &config.delegate
                && !program.ends_with("nvcc")
            {
                plain::try_delegate(delegate, &request.program, &request.args);
            }
            if let Some(variables) = (services.variables_for_script)(program, &code, &request.env) {
                plain::try_script(request, &variables);
            }
        }
    }
}

impl IncomingCall {
    fn of_this_process(mut words: Vec<BString>) -> Self {
        // A call that is wrapped twice, as in `nvcache ccache nvcc`, is cached once.
        let mut stand_in = None;
        while starts_with_needless_launcher(&words) {
            let launcher = words.remove(0);
            stand_in = stand_in.or(other_caches::is_stand_in(&launcher).then_some(launcher));
        }
        let mut named = words.remove(0);
        // A program with an unknown name is simply run, and a proxy would then start itself for ever.
        if compiler_named(&named).is_none()
            && let Some(real) = locate::behind_proxy(as_path(&named))
        {
            named = as_bytes(&real).into();
        }
        let env = Env::of_this_process();
        if compiler_named(&named).is_none()
            && let Some(program) = env.which(&named, Path::new(""))
            && let Some(mut command) = wrappers::host_command_of(&program)
        {
            named = command.remove(0);
            words.splice(0..0, command);
        }
        Self {
            stand_in,
            named,
            args: words.into_iter().map(locate::without_mirrors).collect(),
            env,
            cwd: std::env::current_dir().unwrap_or_default(),
        }
    }

    /// Returns `None` if the real compiler or the working directory cannot be found.
    fn request(&self, compiler: Compiler) -> Option<Request> {
        if !self.cwd.is_absolute() {
            return None;
        }
        let program = locate::real_compiler(&self.named, &self.env, &self.cwd)?;
        Some(Request {
            compiler,
            program: as_bytes(&program).into(),
            args: self.args.clone(),
            cwd: as_bytes(&self.cwd).into(),
            env: self.env.clone(),
            umask: current_umask(),
            terminal: tcgetwinsize(io::stderr()).ok().map(|size| size.ws_col),
            stand_in: self
                .stand_in
                .as_ref()
                .map(|cache| file_name(cache).to_string()),
        })
    }
}

fn starts_with_needless_launcher(words: &[BString]) -> bool {
    let [first, second, ..] = words else {
        return false;
    };
    // Another cache before gcc or clang stays, because the user has chosen it for C and C++.
    let is_of_toolkit = matches!(
        compiler_named(second),
        Some(Compiler::Nvcc | Compiler::Ptxas)
    );
    file_name(first) == "nvcache" || (locate::is_launcher(first) && is_of_toolkit)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tracing::Span;

    use super::*;

    #[test]
    fn a_panic_falls_back_to_the_compiler_with_one_warning() {
        let directory = tempfile::tempdir().unwrap();
        let nvcc = directory.path().join("nvcc");
        std::fs::write(&nvcc, "").unwrap();
        std::fs::set_permissions(&nvcc, PermissionsExt::from_mode(0o755)).unwrap();
        let mut env = Env::default();
        env.set("HOME", as_bytes(directory.path()));
        env.set("NVCACHE_NO_DAEMON", "1");
        let call = IncomingCall {
            stand_in: None,
            named: "./nvcc".into(),
            args: Vec::new(),
            env,
            cwd: directory.path().into(),
        };
        let broken_engine = Services {
            log_panics: || (),
            call_span: |_, _| Span::none(),
            compile_in_process: |_, _| panic!("a bug in the engine"),
            note_passing: |_, _, _, _, _| (),
            note_undelivered: |_, _, _| (),
            variables_for_script: |_, _, _| None,
        };
        let broken_log = Services {
            call_span: |_, _| panic!("a bug before the engine"),
            ..broken_engine
        };
        for services in [broken_engine, broken_log] {
            let printed = Printed::default();
            let next_step = surviving_panics(&call, services, &printed);
            assert_eq!(next_step, NextStep::RunCompiler);
            let expected = format!("{INTERNAL_ERROR}; running nvcc without the cache");
            assert_eq!(printed.warning.get(), Some(&expected));
        }
    }

    #[test]
    fn only_launchers_that_would_cache_a_call_again_are_dropped() {
        for (line, compiler) in [
            ("nvcache ccache /bin/nvcc -c", "/bin/nvcc"),
            ("/bin/nvcache gcc -c", "gcc"),
            ("ccache gcc -c", "ccache"),
            ("nvcache", "nvcache"),
        ] {
            let words = line.split(' ').map(Into::into).collect();
            assert_eq!(IncomingCall::of_this_process(words).named, compiler);
        }
    }
}
