//! The engine takes one call from its request to its response. It knows no compiler: a [`Driver`]
//! tells it all that it needs.
//!
//! Start at [`handle`], which looks for a record, has a plan made, runs the stages, and delivers.

// The steps of a call.
mod admission;
mod delivery;
mod planning;
mod record;
mod report;
mod schedule;
mod verify;

// What a driver implements, and what it is given.
mod driver;
mod identities;
mod task;

// What the engine does for a command other than a call.
mod inquiries;

// What the steps share.
mod entries;
mod execution;
mod snapshot;
mod stored_inputs;
mod stores;
mod wording;

#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use nix::unistd::Pid;

use crate::base::bypass::Reason;
use crate::base::cancel::Cancelled;
use crate::base::in_flight::InFlight;
use crate::config::Config;
use crate::inputs::digests::Digests;
use crate::plan::{Call, Delivery, Detour, Request, Response};
use crate::report::{KeptProcess, Running};
use crate::run::{Hints, ProgramRunner, Resources};
use crate::store::Store;
pub use driver::{ChooseDriver, Driver, Ended, Failure, Site, StoredOutput};
pub use entries::Entries;
use identities::Identities;
use planning::Planned;
use record::{Hit, Record};
use report::Report;
pub use report::{note_passing, note_undelivered};
use schedule::Schedule;
use stores::Stores;
pub use task::{Mode, Task};

/// What the calls of one process share. A server has one engine, and so has a shim that compiles
/// without a server.
pub struct Engine {
    choose_driver: ChooseDriver,
    digests: Digests,
    identities: Identities,
    /// The keys of the actions that some call is working on.
    in_flight: InFlight,
    resources: Resources,
    stores: Stores,
}

impl Engine {
    pub fn new(cache_dir: &Path, choose_driver: ChooseDriver) -> Self {
        Self {
            choose_driver,
            digests: Digests::new(cache_dir),
            identities: Identities::default(),
            in_flight: InFlight::default(),
            resources: Resources::default(),
            stores: Stores::new(cache_dir),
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
        let store = self.stores.open(config, &request.env, caller);
        let mut report = Report::begin(request);
        let attempt = || {
            admission::check_request(request, caller)?;
            let driver = (self.choose_driver)(request)?;
            let command_line = driver.command_line();
            let call = Call::new(
                request,
                command_line,
                config,
                &self.digests,
                caller,
                cancelled,
            );
            admission::check_call(&call)?;
            handle(self, &*driver, &call, &store, &mut report)
        };
        let result = catch_unwind(AssertUnwindSafe(attempt))
            .unwrap_or_else(|_| Err(Reason::Fault.because("internal error").into()));
        if result.is_err() && cancelled() {
            tracing::info!("the call was cancelled");
            return None;
        }
        let response = report.respond(result, config, &store);
        self.stores.start_upkeep(&store, caller);
        self.stores
            .hand_over_uploads(&store, config, &request.env, caller);
        Some(response)
    }

    /// The actions that are running now, for `nvcache top`.
    pub fn running(&self) -> Vec<Running> {
        self.resources.running()
    }

    /// The processes that are kept to be forked, for `nvcache top`.
    pub fn kept(&self) -> Vec<KeptProcess> {
        self.resources.kept()
    }

    pub fn waiting_uploads(&self) -> usize {
        self.stores.remotes.waiting_uploads()
    }

    /// Ends the processes that no call waits for. The server does this as it stops.
    pub fn release(&self) {
        self.resources.release();
    }

    pub fn wait_for_upkeep(&self) {
        self.stores.upkeep.finish();
    }
}

fn handle(
    engine: &Engine,
    driver: &dyn Driver,
    call: &Call,
    store: &Store,
    report: &mut Report,
) -> Result<Delivery, Detour> {
    report.name_files(call);
    let mut record = Record::new(call, driver, store);
    let mut hit = record.find();
    if let Some(hit) = hit.take_if(|_| !call.config.verify) {
        return Ok(report.direct_hit(&record, hit));
    }

    let planned = planning::plan(call, driver, &engine.identities)?;
    if let Some(signature) = planning::volatile_signature(call, &planned.plan) {
        record.narrow(signature);
        hit = record.find();
    }
    if let Some(hit) = hit.take_if(|_| !call.config.verify) {
        return Ok(report.hit_after_planning(&record, hit));
    }

    match execute(engine, call, planned, &record, hit.as_ref(), report) {
        Err(Detour::NeedsTruePaths(reason)) => {
            tracing::debug!("running the call again with the true paths: {reason}");
            let call = call.with_true_paths();
            let planned = planning::plan(&call, driver, &engine.identities)?;
            let delivery = execute(engine, &call, planned, &record, hit.as_ref(), report);
            report.used_true_paths(&reason);
            delivery
        }
        result => result,
    }
}

/// Runs the stages, and stores the record. There is a `hit` only under `NVCACHE_VERIFY`.
fn execute(
    engine: &Engine,
    call: &Call,
    planned: Planned,
    record: &Record,
    hit: Option<&Hit>,
    report: &mut Report,
) -> Result<Delivery, Detour> {
    let Planned {
        plan,
        caller,
        scratch,
    } = planned;
    let hints = Hints::load(call);
    let schedule = Schedule {
        call,
        plan: &plan,
        driver: record.driver,
        store: record.store,
        runner: &ProgramRunner::new(
            &engine.resources,
            call,
            &plan,
            &caller,
            scratch.path(),
            &hints,
        ),
        hints: &hints,
        in_flight: &engine.in_flight,
    };
    let (execution, verdict) = if call.config.verify {
        verify::run(&schedule, hit)?
    } else {
        (schedule.run(Mode::of(call.config))?, None)
    };

    let mut delivery = delivery::of_execution(call, record.driver, &plan, &execution)?;
    delivery::check_destinations(call, &delivery)?;
    let kept = record.store(call, &plan, &execution);
    report.ran_stages(call, &plan, record, execution, kept, verdict);
    delivery.link = delivery::link(plan, scratch).filter(|_| delivery.status == 0);
    Ok(delivery)
}
