//! This file takes a call through the cache. It gets an answer from the server, or from an engine
//! in this process, and then does what the answer says.

use std::io;
use std::path::Path;

use bstr::BString;
use tracing::Span;

use super::printed::{NextStep, Printed};
use super::{deliver, link};
use crate::base::bypass::Bypass;
use crate::base::os::{Env, as_path};
use crate::config::Config;
use crate::daemon::wire::client::ServerClient;
use crate::daemon::wire::protocol::{self, Command};
use crate::plan::{Answer, CallId, Delivery, Messages, Receipt, Request, Response};

/// What the shim needs from the rest of the program. It is passed in, so that the shim depends on
/// neither the engine nor the log's machinery.
#[derive(Clone, Copy)]
pub struct Services {
    /// Sends the reports of panics to the log instead of the terminal.
    pub log_panics: fn(),
    /// Returns the span that leads to the call's log.
    pub call_span: fn(&Config, CallId) -> Span,
    /// Runs the engine in this process, for a call that no server can take.
    pub compile_in_process: fn(&Request, &Config) -> Response,
    /// Counts a call of this program, with these arguments, that no engine gets.
    pub note_passing: fn(&Config, &Env, &[u8], &[BString], &Bypass),
    /// Corrects the report of a call in the cache directory, with the cause of its failed delivery.
    pub note_undelivered: fn(&Path, &Receipt, &str),
    /// Returns the variables that lead a script with this path and code to a mirror, if any do.
    pub variables_for_script: fn(&Path, &[u8], &Env) -> Option<Env>,
}

/// `front` is what a program in front of the compiler has printed, if there is one.
pub fn compile(
    request: &Request,
    front: Option<Messages>,
    config: &Config,
    services: Services,
    printed: &Printed,
) -> NextStep {
    let id = CallId::random();
    let _in_call = (services.call_span)(config, id).entered();
    tracing::info!(
        "nvcache {} in {}: {}",
        protocol::BUILD,
        request.cwd,
        command_line(request)
    );

    let mut response = get_response(id, request, config, services);
    if let Some((front, Answer::Deliver(delivery))) = front.zip(Some(&mut response.answer)) {
        // Such a program may have words of its own for a failure.
        if delivery.status != 0 {
            return NextStep::RunCompiler;
        }
        delivery.messages.0.splice(0..0, front.0);
    }
    let first_problem = config.sources.problems.first();
    if let Some(warning) = response.warning.as_ref().or(first_problem) {
        printed.warn_once(warning);
    }
    let next_step = match response.answer {
        Answer::Deliver(delivery) => match finish(&delivery, request, printed) {
            Ok(status) => NextStep::Exit(status),
            // The real compiler has its own words and its own exit status for what went wrong.
            Err(error) => {
                tracing::info!("{error}");
                note_undelivered(&delivery.receipt, &error, request, config, services);
                printed.give_up(error)
            }
        },
        Answer::RunCompiler | Answer::RunInProcess => NextStep::RunCompiler,
    };
    match next_step {
        NextStep::Exit(status) => tracing::debug!("finished with status {status}"),
        NextStep::RunCompiler => tracing::debug!("running {} itself", request.program),
    }
    next_step
}

/// Returns the call's words, quoted so that a reader of the log can paste them into a shell.
fn command_line(request: &Request) -> BString {
    let words = std::iter::once(&request.program).chain(&request.args);
    let joined = shlex::bytes::try_join(words.map(|word| word.as_slice()));
    joined.unwrap_or_default().into()
}

fn get_response(id: CallId, request: &Request, config: &Config, services: Services) -> Response {
    let compile_here = || {
        tracing::debug!("running the engine in the calling process");
        (services.compile_in_process)(request, config)
    };
    if config.no_daemon {
        return compile_here();
    }
    let client = match ServerClient::connect_or_start(config, &request.env) {
        Ok(client) => client,
        // Near a limit on processes, doing without a server is no fault.
        Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => return compile_here(),
        Err(error) => {
            let warning = format!("no server: {error}; compiling in this process");
            let mut response = compile_here();
            response.warning.get_or_insert(warning);
            return response;
        }
    };
    match client.compile(id, request) {
        Ok(response) if matches!(response.answer, Answer::RunInProcess) => compile_here(),
        Ok(response) => response,
        // What broke the server might break an engine in this process too.
        Err(error) => Response::after_fault(error, request.compiler),
    }
}

/// Writes the outputs, prints the messages, and runs the link if there is one. Returns the call's
/// exit status.
fn finish(delivery: &Delivery, request: &Request, printed: &Printed) -> io::Result<u8> {
    deliver::write_outputs(&delivery.outputs, printed)?;
    deliver::print_messages(&delivery.messages, printed);
    let Some(link) = &delivery.link else {
        return Ok(delivery.status);
    };
    link::run(link, as_path(&request.cwd), printed)
        .map_err(|error| io::Error::other(format!("cannot run the link: {error}")))
}

/// A running server does this if it can, because the limit that kept this process from writing an
/// output may also keep it from writing the journal.
fn note_undelivered(
    receipt: &Receipt,
    error: &io::Error,
    request: &Request,
    config: &Config,
    services: Services,
) {
    let cause = error.to_string();
    let command = Command::Undelivered(receipt.clone(), cause.clone());
    if !config.no_daemon
        && let Ok(Some(client)) = ServerClient::connect(config, &request.env)
        && client.ask(&command).is_ok()
    {
        return;
    }
    (services.note_undelivered)(&config.dir, receipt, &cause);
}
