//! This file runs the engine in the shim's own process, for a call that no server can take.
//!
//! Each stage has a process group of its own, so Ctrl-C does not reach it. The shim therefore
//! catches the signal, lets the engine kill the stages and clean up, and only then dies of it.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::sys::signal::{self, SigHandler, Signal};
use nix::unistd::Pid;

use super::commands::fall_back_on_panic;
use super::memory;
use crate::base::headroom::Tasks;
use crate::config::Config;
use crate::drivers;
use crate::engine::Engine;
use crate::plan::{INTERNAL_ERROR, Request, Response};

const INTERRUPTS: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

/// The number of the signal that has arrived, or 0.
static CAUGHT_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// The shim calls this inside the call's span.
pub fn compile(request: &Request, config: &Config) -> Response {
    let uses_network = config.remote.is_some() || config.executor.is_some();
    if uses_network && !Tasks::of_this_process().allow_more_than_nvcc() {
        // Even a hit would start the network's threads.
        return Response::after_fault(Tasks::NEARLY_USED_UP, request.compiler);
    }
    memory::spare_address_space();
    let engine = Engine::new(&config.dir, drivers::choose);
    // If the build ignores SIGCHLD, the kernel discards the exit status of each stage.
    set_handler(Signal::SIGCHLD, SigHandler::SigDfl);

    let handled = catch_interrupts();
    let response = fall_back_on_panic(request.compiler, || {
        let cancelled = || caught_signal().is_some();
        engine.compile(request, config, Pid::this(), &cancelled)
    });
    for signal in handled {
        set_handler(signal, SigHandler::SigDfl);
    }

    if let Some(signal) = caught_signal() {
        tracing::info!("cancelled by {signal}");
        // The response may own a scratch directory, which dropping it removes.
        drop(response);
        let _ = signal::raise(signal);
        std::process::exit(128 + signal as i32);
    }
    // Only a signal cancels a call, so a missing response is a bug.
    response.unwrap_or_else(|| Response::after_fault(INTERNAL_ERROR, request.compiler))
}

/// Returns the signals that are now caught. One that the build ignores, as under `nohup`, stays
/// ignored.
fn catch_interrupts() -> Vec<Signal> {
    let mut handled = Vec::new();
    for signal in INTERRUPTS {
        let previous = set_handler(signal, SigHandler::SigIgn);
        if matches!(previous, SigHandler::SigDfl) {
            set_handler(signal, SigHandler::Handler(note_signal));
            handled.push(signal);
        }
    }
    handled
}

extern "C" fn note_signal(signal: i32) {
    CAUGHT_SIGNAL.store(signal, Relaxed);
}

fn caught_signal() -> Option<Signal> {
    Signal::try_from(CAUGHT_SIGNAL.load(Relaxed)).ok()
}

/// Returns the previous handler.
fn set_handler(signal: Signal, handler: SigHandler) -> SigHandler {
    // SAFETY: The only function that this file installs does nothing but store to an atomic.
    unsafe { signal::signal(signal, handler) }.unwrap_or(SigHandler::SigDfl)
}
