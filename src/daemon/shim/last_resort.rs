//! This file falls back to the real compiler when this process runs out of address space.
//!
//! Rust aborts when an allocation fails, and an abort cannot be caught as a panic can. So under
//! `ulimit -v` or `ulimit -d`, the compiler's command is made ready beforehand, and a handler of
//! the abort's signal runs it.

use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use bstr::BString;
use nix::libc;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

use crate::base::os::{Env, concat};

static COMMAND: OnceLock<ReadyCommand> = OnceLock::new();

/// The arguments of `execve`. Each list ends with a null pointer.
struct ReadyCommand {
    argv: Vec<*const c_char>,
    variables: Vec<*const c_char>,
}

// SAFETY: The pointers lead to strings that are never changed or freed.
unsafe impl Send for ReadyCommand {}
// SAFETY: As above.
unsafe impl Sync for ReadyCommand {}

/// From now on, an abort of this process runs `program` in its place.
pub fn run_on_abort(program: &BString, args: &[BString], env: &Env) {
    let argv = std::iter::once(program).chain(args).cloned();
    let variables = env.0.iter();
    COMMAND.get_or_init(|| ReadyCommand {
        argv: leak_as_c_list(argv),
        variables: leak_as_c_list(variables.map(|(name, value)| concat(&[name, b"=", value]))),
    });
    // With these flags, the compiler finds the signal neither caught nor blocked.
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_NODEFER;
    let action = SigAction::new(SigHandler::SigAction(on_abort), flags, SigSet::empty());
    // SAFETY: The handler only reads what is ready, and makes system calls.
    let _ = unsafe { signal::sigaction(Signal::SIGABRT, &action) };
}

fn leak_as_c_list(words: impl Iterator<Item = BString>) -> Vec<*const c_char> {
    // The words came from the kernel as C strings, so none holds a NUL.
    let strings = words.map(|word| CString::new(word).unwrap_or_default());
    let pointers = strings.map(|string| string.into_raw().cast_const());
    pointers.chain([ptr::null()]).collect()
}

extern "C" fn on_abort(signal: i32, details: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: The kernel passes valid details, and the lists are as `execve` wants them.
    unsafe {
        let is_our_own = (*details).si_pid() == libc::getpid();
        if is_our_own && let Some(command) = COMMAND.get() {
            // Rust ignores this signal, and the compiler would inherit that.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            let argv = &command.argv;
            libc::execve(argv[0], argv.as_ptr(), command.variables.as_ptr());
        }
        libc::raise(signal);
    }
}
