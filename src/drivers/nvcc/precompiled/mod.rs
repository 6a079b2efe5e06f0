//! `precompiled-headers`: the host compile starts from a precompiled header. The source that cudafe++
//! writes begins with all the headers as plain C++, and that part is the same after an edit, and for other
//! sources.
//!
//! gcc saves the state of its parser in such a header, so the code is that of a plain compile. Its messages
//! need not be, because the header loses the pragmas that turn warnings off. So a result is used only if
//! neither step has printed anything. `tests/suite/parsed_headers` compares the objects byte for byte.
//!
//! clang reads declarations from a precompiled header as it needs them, and then emits code in another order.

mod cut;
mod demand;
mod headers;

use std::sync::LazyLock;

use tempfile::TempPath;

use super::tools::{CUDAFE, HOST_SOURCE};
use crate::base::cancel::Cancelled;
use crate::base::digest::Digest;
use crate::base::procfs::path_for_others;
use crate::config::shortcuts::Shortcut;
use crate::cpp::outline::Border;
use crate::drivers::gcc::compiler::{self, HostCompiler, Wrapper};
use crate::engine::Task;
use crate::inputs::memo::Memo;
use crate::plan::{Action, Caching, Decision, Outcome, Setback, Stop, require_on};
use crate::store::{Disk, Precompiled};
use demand::Urgency;
use headers::Headers;

const SHORTCUT: Shortcut = Shortcut::PrecompiledHeaders;
/// Parsing takes about one part in this many of the time of precompiling, or more.
const PARTS_FOR_PARSING: u64 = 3;

/// For each output: whether its last compile had messages, or failed on a precompiled header. The next is
/// then likely to do the same.
static IS_HOPELESS: LazyLock<Memo<Digest, bool>> = LazyLock::new(|| Memo::new(10_000));

/// Gives what a run of the keyed host compile would give.
pub fn run(task: &mut Task, compile: &Action, is_unwanted: Cancelled) -> Result<Outcome, Stop> {
    let call = task.context.call;
    let output = Digest::of_parts([&call.request.cwd, &call.command_line.likely_output]);
    let attempt = match IS_HOPELESS.get(&output) {
        Some(true) if !task.mode.shortcuts.are_forced() => {
            Err("the last compile of this source had messages".into())
        }
        _ => try_with_header(task, compile),
    };
    if let Some(outcome) = task.conclude(SHORTCUT, attempt)? {
        return Ok(outcome);
    }
    let plain = Action {
        caching: Caching::Unkeyed,
        ..compile.clone()
    };
    let result = task.run_unless(&plain, is_unwanted);
    let is_silent = result
        .as_ref()
        .is_ok_and(|outcome| outcome.messages.is_empty());
    IS_HOPELESS.insert(output, !is_silent, 1);
    result
}

fn decide(task: &Task, host: &HostCompiler) -> Decision {
    require_on(SHORTCUT, task.mode.shortcuts)?;
    let traits = host.traits;
    let search = task.context.tool().headers.as_ref();
    let reason = if !task.mode.may_reuse {
        "the settings ask for a fresh compile"
    } else if host.is_clang {
        "clang would lay the object out in another order"
    } else if host.wrapper != Wrapper::None {
        "a wrapper stands around the host compiler"
    } else if search.is_none_or(|search| !search.forced.is_empty()) {
        "a host flag includes a header of its own"
    } else if traits.has_unusual_flag || traits.looks_at_data || traits.records_macros {
        "a host flag, such as -flto or -g3, has not been tested with it"
    } else {
        return Ok(());
    };
    Err(reason.into())
}

fn try_with_header(task: &mut Task, compile: &Action) -> Result<Outcome, Setback> {
    let context = task.context;
    let host = compiler::require(context).map_err(Stop::from)?;
    decide(task, host)?;
    let source = context.stage().reads.first().copied();
    let source = source.filter(|&file| context.format_of(file) == HOST_SOURCE);
    let source = source.ok_or("the source is not from cudafe++")?;
    let is_forced = task.mode.shortcuts.are_forced();
    let headers = Headers::of(context, host, compile, source, is_forced)?;

    let disk = &task.entries.store.disk;
    let stored = disk.list_precompiled();
    let mut best = headers.borders.iter().rev().find_map(|&border| {
        let header = stored.iter().find(|header| header.has_key(border.name))?;
        Some((border, *header))
    });
    let precompiled = best.map_or(0, |(border, _)| border.offset);
    let mut obstacle = "these headers have not been needed often enough".to_owned();
    if disk.room_for_precompiled() > 0
        && let Some((wanted, urgency)) = demand::count_compile(
            &headers.borders,
            precompiled,
            parsing_millis(task),
            is_forced,
        )
    {
        match precompile(task, &headers, wanted, precompiled, urgency) {
            Ok(made) => best = Some(made),
            Err(Setback::Refused(reason)) => obstacle = reason,
            Err(stopped) => return Err(stopped),
        }
    }

    let (cut, header) = best.ok_or(obstacle)?;
    let file = disk
        .use_precompiled(header)
        .ok_or("the precompiled header is gone")?;
    let rest = headers.compiling_rest(
        cut,
        path_for_others(&*file).as_bytes(),
        &context.call.temporary_directory(),
    );
    let (mut rest, _directory) = rest.map_err(|error| error.to_string())?;
    rest.spared_millis = Some(u64::from(header.millis) / PARTS_FOR_PARSING);
    let outcome = task.try_unless(&rest, &|| false)?;
    let silent = outcome.filter(|outcome| outcome.messages.is_empty());
    Ok(silent.ok_or("the compile has messages, which may depend on the precompiled header")?)
}

/// cudafe++ has parsed the same headers, so its time is the best measure.
fn parsing_millis(task: &Task) -> u64 {
    let front_end = task.context.plan.stages_of(CUDAFE).next();
    let cost = front_end.and_then(|stage| task.hints.last_cost(stage));
    cost.map_or(0, |cost| cost.millis)
}

/// Precompiles the headers up to `wanted`, or nearly. There is one for the first `precompiled` bytes already.
fn precompile(
    task: &mut Task,
    headers: &Headers,
    wanted: Border,
    precompiled: usize,
    urgency: Urgency,
) -> Result<(Border, Precompiled), Setback> {
    let cut = headers
        .cut_up_to(wanted)
        .filter(|cut| cut.offset > precompiled);
    let cut = cut.ok_or("a pragma in the headers may act on the code after them")?;
    let disk = &task.entries.store.disk;
    let unwritable = |error| format!("the precompiled header cannot be stored: {error}");
    let covered = headers
        .borders
        .partition_point(|border| border.offset <= cut.offset);
    let new = || {
        let staged = disk.stage_precompiled().map_err(unwritable)?;
        let action = headers.precompiling(cut, &staged);
        let new = NewHeader {
            disk: disk.clone(),
            borders: headers.borders[..covered].to_vec(),
            staged,
        };
        Ok::<_, String>((action, new))
    };

    if !task.mode.shortcuts.are_forced() {
        let (action, new) = new()?;
        let on_end = move |millis: Option<u64>| drop(millis.map(|millis| new.store(millis)));
        if task.runner.start_in_background(&action, Box::new(on_end)) {
            return Err("the headers are being precompiled on an idle CPU".into());
        }
    }
    if urgency == Urgency::OnlyIfIdle {
        demand::withdraw(wanted);
        return Err("no CPU is idle to precompile the headers".into());
    }
    let (action, new) = new()?;
    let outcome = task.try_unless(&action, &|| false)?;
    let run = outcome
        .filter(|it| it.messages.is_empty())
        .and_then(|it| it.run);
    let run = run.ok_or("the headers have messages when they are compiled alone")?;
    Ok((cut, new.store(run.cpu_millis).map_err(unwritable)?))
}

/// A precompiled header on its way into the store.
struct NewHeader {
    disk: Disk,
    /// The last of these is its cut.
    borders: Vec<Border>,
    staged: TempPath,
}

impl NewHeader {
    fn store(self, millis: u64) -> std::io::Result<Precompiled> {
        let key = self.borders.last().map(|cut| cut.name).unwrap_or_default();
        let header = self.disk.add_precompiled(key, self.staged, millis)?;
        demand::reset(&self.borders);
        Ok(header)
    }
}
