//! `precompiled-headers`: the host compile starts from a precompiled header. The source that cudafe++
//! writes begins with all the headers as plain C++, and that part is the same after an edit, and for other
//! sources.
//!
//! gcc saves nearly all of its state in such a header. It is known to lose the priorities of initialisers,
//! the effect of `optimize` on later code, and some pragmas. So there are three guards:
//!
//! - `cut` lets a header hold only the pragmas and attributes that are known to be safe.
//! - `trial` stores a header only after one compile has given the same bytes with it as without.
//! - A compile that prints anything is repeated without the header.
//!
//! clang reads declarations from a precompiled header as it needs them, and then emits code in another order.

mod cut;
mod demand;
mod headers;
mod safe_attributes;
mod trial;

use std::sync::LazyLock;

use super::tools::{CUDAFE, HOST_SOURCE};
use crate::base::digest::Digest;
use crate::base::procfs::path_for_others;
use crate::config::shortcuts::Shortcut;
use crate::cpp::outline::Border;
use crate::drivers::gcc::compiler::{self, HostCompiler, Wrapper};
use crate::engine::Task;
use crate::inputs::memo::Memo;
use crate::plan::{Action, Caching, Decision, Outcome, Setback, Stop, require_on};
use crate::store::Precompiled;
use headers::Headers;
use trial::Trial;

const SHORTCUT: Shortcut = Shortcut::PrecompiledHeaders;
/// Parsing takes about one part in this many of the time of precompiling, or more.
const PARTS_FOR_PARSING: u64 = 3;

/// For each output, whether its last successful compile had messages. The next is then likely to have some too.
static HAD_MESSAGES: LazyLock<Memo<Digest, bool>> = LazyLock::new(|| Memo::new(10_000));

/// Gives what a run of the keyed host compile would give.
pub fn run(task: &mut Task, compile: &Action) -> Result<Outcome, Stop> {
    let output = task.context.call.output_identity();
    let had_messages = HAD_MESSAGES.get(&output) == Some(true);
    let outcome = match headers_of(task, compile, had_messages) {
        Ok(headers) => run_and_precompile(task, compile, &headers)?,
        Err(reason) => {
            task.consider::<()>(SHORTCUT, Err(reason));
            run_plain(task, compile)?
        }
    };
    HAD_MESSAGES.insert(output, !outcome.messages.is_empty(), 1);
    Ok(outcome)
}

fn headers_of<'a>(task: &Task, compile: &'a Action, had_messages: bool) -> Decision<Headers<'a>> {
    let context = task.context;
    let host = compiler::require(context).map_err(|fault| fault.detail)?;
    check(task, host)?;
    let is_forced = task.mode.shortcuts.are_forced();
    if had_messages && !is_forced {
        return Err("the last compile of this source had messages".into());
    }
    let source = context.stage().reads.first().copied();
    let source = source.filter(|&file| context.format_of(file) == HOST_SOURCE);
    let source = source.ok_or("the source is not from cudafe++")?;
    Headers::of(context, host, compile, source, is_forced)
}

fn check(task: &Task, host: &HostCompiler) -> Decision {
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

/// Compiles on the best header that there is, and makes a better one for later compiles if that pays.
fn run_and_precompile(
    task: &mut Task,
    compile: &Action,
    headers: &Headers,
) -> Result<Outcome, Stop> {
    let disk = &task.entries.store.disk;
    let stored = disk.list_precompiled();
    let best = headers.borders.iter().rev().find_map(|&border| {
        let header = stored.iter().find(|header| header.has_key(border.name))?;
        Some((border, *header))
    });

    let covered_bytes = best.map_or(0, |(cut, _)| cut.offset);
    let is_forced = task.mode.shortcuts.are_forced();
    let wanted = demand::count_compile(
        &headers.borders,
        covered_bytes,
        front_end_millis(task),
        is_forced,
    );
    let trial = wanted.and_then(|wanted| Trial::start(task, headers, wanted, covered_bytes));

    let attempt = match (best, &trial) {
        (Some((cut, header)), _) => run_on_header(task, headers, cut, header),
        (None, Ok(_)) => Err("the headers have not been precompiled yet".into()),
        (None, Err(obstacle)) => Err(obstacle.clone().into()),
    };
    let outcome = match task.conclude(SHORTCUT, attempt)? {
        Some(outcome) => outcome,
        None => run_plain(task, compile)?,
    };
    if let Ok(trial) = trial {
        trial.finish(task, &outcome, front_end_millis(task))?;
    }
    Ok(outcome)
}

fn run_plain(task: &mut Task, compile: &Action) -> Result<Outcome, Stop> {
    task.run(&Action {
        caching: Caching::Unkeyed,
        ..compile.clone()
    })
}

fn run_on_header(
    task: &mut Task,
    headers: &Headers,
    cut: Border,
    header: Precompiled,
) -> Result<Outcome, Setback> {
    let file = task.entries.store.disk.use_precompiled(header);
    let file = file.ok_or("the precompiled header is gone")?;
    let (mut rest, _link) =
        headers.compiling_rest(task.context, cut, path_for_others(&*file).as_ref())?;
    rest.spared_millis = Some(u64::from(header.millis) / PARTS_FOR_PARSING);
    let outcome = task.try_unless(&rest, &|| false)?;
    let silent = outcome.filter(|outcome| outcome.messages.is_empty());
    Ok(silent.ok_or("the compile has messages, which may depend on the precompiled header")?)
}

/// cudafe++ has parsed the same headers as gcc is about to, so its time is the best measure.
fn front_end_millis(task: &Task) -> u64 {
    let front_end = task.context.plan.stages_of(CUDAFE).next();
    let cost = front_end.and_then(|stage| task.hints.last_cost(stage));
    cost.map_or(0, |cost| cost.millis)
}
