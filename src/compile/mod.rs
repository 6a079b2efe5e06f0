//! One call, from start to end. The engine does not know whether it runs in the server or in the shim.

mod board;
mod cached;
mod call;
mod device;
mod execute;
mod front_end;
mod graph;
mod hints;
mod host;
mod planned;
mod record;
mod tools;
mod workspace;

use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::unistd::Pid;

use crate::bypass::Reason;
use crate::config::Config;
use crate::exec::in_flight::InFlight;
use crate::exec::remote::Executors;
use crate::exec::slots::Slots;
use crate::exec::{Cancelled, caller::Caller};
use crate::inputs::digests::Digests;
use crate::os::{as_path, lock};
use crate::report::{Event, Outcome, stats};
use crate::store::Store;
use crate::store::remote::Remotes;
use crate::wire::Running;
use call::{Answer, Call, Compiler, Delivery, Request, Response, Stop};
use graph::{Build, Mode};
use planned::Planned;

pub struct Engine {
    digests: Digests,
    slots: Slots,
    in_flight: InFlight,
    running: Mutex<Vec<Running>>,
    pub remotes: Remotes,
    executors: Executors,
}

impl Engine {
    pub fn new(cache_dir: &Path) -> Self {
        let dir = cache_dir.to_owned();
        let count_upload = move |result| stats::count_upload(&dir, result);
        Self {
            digests: Digests::new(cache_dir),
            slots: Slots::default(),
            in_flight: InFlight::default(),
            running: Mutex::default(),
            remotes: Remotes::new(Arc::new(count_upload)),
            executors: Executors::default(),
        }
    }

    pub fn running(&self) -> Vec<Running> {
        lock(&self.running).clone()
    }

    /// `caller` is the process that the stages take their limits from. `None` if the call was cancelled.
    pub fn compile(
        &self,
        request: &Request,
        config: &Config,
        caller: Pid,
        cancelled: Cancelled,
    ) -> Option<Response> {
        if caller != Pid::this() && names_own_descriptors(request) {
            return Some(Response {
                answer: Answer::RunInProcess,
                warning: None,
            });
        }
        let store = Store::new(config, self.remotes.get(config, &request.env));
        let mut event = Event::begin(request.compiler.name(), &request.env);
        let mut warning = None;
        let result = Call::new(self, request, config, &store, cancelled)
            .map_err(Stop::from)
            .and_then(|call| {
                let result = handle(&call, caller, &mut event);
                warning = call.take_warning();
                result
            });
        let answer = match result {
            Ok(delivery) => Answer::Deliver(delivery),
            Err(Stop::Cancelled) => return None,
            Err(Stop::InProcess) => {
                return Some(Response {
                    answer: Answer::RunInProcess,
                    warning: None,
                });
            }
            Err(stop) => {
                let bypass = if let Stop::Bypass(bypass) = stop {
                    bypass
                } else {
                    Reason::Rejected.because("a helper run failed")
                };
                if bypass.is_fault() {
                    warning = Some(format!(
                        "{}; running {} without the cache",
                        bypass.detail,
                        request.compiler.name()
                    ));
                }
                record::name_bypassed(request, &mut event);
                (event.outcome, event.bypass_reason) =
                    (Outcome::Bypassed, Some(bypass.reason.name().into()));
                event.causes = vec![format!("{}: {}", bypass.reason.name(), bypass.detail)];
                Answer::RunCompiler
            }
        };
        let usage = store.usage();
        event.publish(config, &usage);
        Some(Response {
            answer,
            warning: warning.or(usage.faults.into_iter().chain(usage.remote_faults).next()),
        })
    }
}

fn handle(call: &Call, caller: Pid, event: &mut Event) -> Result<Delivery, Stop> {
    let mut record = record::CallRecord::new(call, event);
    let mut reused = None;
    if call.request.compiler == Compiler::Nvcc {
        planned::check_before_planning(call, caller)?;
        reused = record.find(event);
    }
    if let Some(delivery) = reused.take_if(|_| !call.config.verify) {
        return Ok(delivery);
    }

    let caller =
        Caller::of(caller, call.request.umask, call.request.terminal).ok_or(Stop::InProcess)?;
    let planned = Planned::new(call, caller)?;
    if let Some(signature) = planned.volatile_signature() {
        record.narrow(signature);
        reused = record.find(event);
    }
    if let Some(delivery) = reused.take_if(|_| !call.config.verify) {
        return Ok(delivery);
    }

    let reuse = !call.config.recache && reused.is_none();
    let mut build = Build::run(
        &planned,
        Mode {
            reuse,
            shortcuts: reused.is_none(),
        },
    )?;
    if call.config.verify && build.reused_anything() {
        reused = Some(build.delivery()?);
        build = Build::run(
            &planned,
            Mode {
                reuse: false,
                shortcuts: false,
            },
        )?;
    }
    let mut delivery = build.delivery()?;
    if let Some(difference) = reused
        .as_ref()
        .and_then(|reused| record::difference(reused, &delivery))
    {
        event.verify_mismatch = true;
        call.warn(format!(
            "verify: {difference} from the cache differed from a fresh compile, which replaces it"
        ));
    }
    record.finish(&build, event, reused.is_some());
    drop(build);
    delivery.link = planned.into_link().filter(|_| delivery.status == 0);
    Ok(delivery)
}

/// Such paths mean something else in the server.
fn names_own_descriptors(request: &Request) -> bool {
    let paths = [
        "/dev/fd/",
        "/proc/self/",
        "/proc/thread-self/",
        "/dev/stdin",
    ];
    let is_own = |word: &bstr::BString| {
        paths
            .iter()
            .any(|path| bstr::ByteSlice::contains_str(&word[..], path))
    };
    request.args.iter().chain([&request.program]).any(is_own)
        || !as_path(&request.cwd).is_absolute()
}
