//! Runs the engine in the shim, where there is no server or it cannot stand in.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::sys::signal::{self, SigHandler, Signal};
use nix::unistd::Pid;

use crate::compile::Engine;
use crate::config::Config;
use crate::logging;
use crate::wire::{Answer, Request, Response};

static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_signal(signal: i32) {
    CAUGHT.store(signal, Relaxed);
}

/// Stages are in process groups of their own, so an interrupt has to be passed on before it takes effect.
pub fn compile(request: &Request, config: &Config) -> Response {
    logging::configure(config, false);
    let set = |signal, handler| {
        // SAFETY: the only handler given stores to an atomic.
        unsafe { signal::signal(signal, handler) }.unwrap_or(SigHandler::SigDfl)
    };
    let signals = [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ];
    let caught = signals.map(|signal| {
        matches!(set(signal, SigHandler::SigIgn), SigHandler::SigDfl).then_some(signal)
    });
    caught
        .iter()
        .flatten()
        .for_each(|&signal| _ = set(signal, SigHandler::Handler(note_signal)));
    set(Signal::SIGCHLD, SigHandler::SigDfl);

    let engine = Engine::new(&config.dir);
    let compile = || engine.compile(request, config, Pid::this(), &|| CAUGHT.load(Relaxed) != 0);
    let response = std::panic::catch_unwind(std::panic::AssertUnwindSafe(compile));

    caught
        .iter()
        .flatten()
        .for_each(|&signal| _ = set(signal, SigHandler::SigDfl));
    if let Ok(signal) = Signal::try_from(CAUGHT.load(Relaxed)) {
        drop(response);
        let _ = signal::raise(signal);
        std::process::exit(128 + signal as i32);
    }
    engine.remotes.drain();
    response.ok().flatten().unwrap_or(Response {
        answer: Answer::RunCompiler,
        warning: Some("internal error; running without the cache".into()),
    })
}
