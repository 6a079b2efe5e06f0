//! The engine takes one call from its request to its response.
//!
//! [`handle`] is the whole story: look for a record, ask the compiler for its plan, run the stages,
//! and deliver. Each step is a module below this one, and none of them calls back up.

// The steps of a call, in the order in which they happen.
mod delivery;
mod planning;
mod record;
mod report;
mod schedule;
mod verify;

// What the schedule does for each stage.
mod runner;
mod shortcuts;
mod stages;
mod tasks;

// The plain data that the modules above hand to each other.
mod action;
mod artifact;
mod board;
mod build;
mod call;
mod command_line;
mod notes;
mod outcome;
mod planned;
mod stop;
mod wording;

#[cfg(test)]
mod testing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use nix::unistd::Pid;

use crate::base::bypass::Reason;
use crate::base::cancel::Cancelled;
use crate::config::Config;
use crate::inputs::digests::Digests;
use crate::plan::{Delivery, Request, Response};
use crate::report::Running;
use crate::toolchain::Probes;
use call::Call;
use planned::Planned;
use record::{Hit, Record};
use report::Report;
pub use report::note_undelivered;
use runner::{Cache, Resources};
use schedule::Mode;
use stop::Detour;

/// What the calls of one process share. A server has one engine, and so has a shim that compiles
/// without a server.
pub struct Engine {
    digests: Digests,
    probes: Probes,
    resources: Resources,
}

impl Engine {
    pub fn new(cache_dir: &Path) -> Self {
        Self {
            digests: Digests::new(cache_dir),
            probes: Probes::default(),
            resources: Resources::new(cache_dir),
        }
    }

    /// Answers one request, or returns `None` if the call was cancelled.
    ///
    /// `caller` is the process that made the request. The stages take their limits from it.
    pub fn compile(
        &self,
        request: &Request,
        config: &Config,
        caller: Pid,
        cancelled: Cancelled,
    ) -> Option<Response> {
        let cache = self.resources.open_cache(config, &request.env, caller);
        let mut report = Report::begin(request);
        let attempt = || {
            let call = Call::new(request, config, &self.digests, caller, cancelled)?;
            handle(&call, self, &cache, &mut report)
        };
        let result = catch_unwind(AssertUnwindSafe(attempt))
            .unwrap_or_else(|_| Err(Reason::Fault.because("internal error").into()));
        if result.is_err() && cancelled() {
            tracing::info!("the call was cancelled");
            return None;
        }
        let response = report.respond(result, config, &cache);
        self.resources.start_upkeep(&cache, caller);
        self.resources
            .hand_over_uploads(&cache, config, &request.env, caller);
        Some(response)
    }

    /// The actions that are running now, for `nvcache top`.
    pub fn running(&self) -> Vec<Running> {
        self.resources.running()
    }

    pub fn waiting_uploads(&self) -> usize {
        self.resources.waiting_uploads()
    }

    pub fn wait_for_upkeep(&self) {
        self.resources.wait_for_upkeep();
    }
}

fn handle(
    call: &Call,
    engine: &Engine,
    cache: &Cache,
    report: &mut Report,
) -> Result<Delivery, Detour> {
    report.name_files(call);
    let mut record = Record::new(call, cache);
    let mut hit = record.find();
    if let Some(hit) = hit.take_if(|_| !call.config.verify) {
        return Ok(report.direct_hit(&record, hit));
    }

    let planned = planning::plan(call, &engine.probes)?;
    if let Some(signature) = planning::volatile_signature(call, &planned) {
        record.narrow(signature);
        hit = record.find();
    }
    if let Some(hit) = hit.take_if(|_| !call.config.verify) {
        return Ok(report.direct_hit(&record, hit));
    }

    let build = |call: &Call, planned, report: &mut Report| {
        build(call, planned, engine, &record, hit.as_ref(), report)
    };
    match build(call, planned, report) {
        Err(Detour::NeedsTruePaths(reason)) => {
            tracing::debug!("running the call again with the true paths: {reason}");
            let call = call.with_true_paths()?;
            let planned = planning::plan(&call, &engine.probes)?;
            let delivery = build(&call, planned, report);
            report.used_true_paths(&reason);
            delivery
        }
        result => result,
    }
}

/// Runs the stages, and stores the record. There is a `hit` only under `NVCACHE_VERIFY`.
fn build(
    call: &Call,
    planned: Planned,
    engine: &Engine,
    record: &Record,
    hit: Option<&Hit>,
    report: &mut Report,
) -> Result<Delivery, Detour> {
    let cache = record.cache;
    let run_stages = |mode: Mode| schedule::run(call, &planned, &engine.resources, cache, mode);
    let (build, verdict) = if call.config.verify {
        verify::run(call, &planned, cache, hit, run_stages)?
    } else {
        (run_stages(Mode::of(call.config))?, None)
    };

    let mut delivery = delivery::of_build(call, &planned, &build)?;
    delivery::check_destinations(call, &delivery)?;
    let kept = record.store(call, &planned, &build);
    report.ran_stages(call, &planned, record, build, kept, verdict);
    delivery.link = delivery::link(call, planned).filter(|_| delivery.status == 0);
    Ok(delivery)
}
