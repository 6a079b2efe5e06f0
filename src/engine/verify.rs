//! This file implements `NVCACHE_VERIFY`: it compares what the cache gives with a fresh compile.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};

use super::delivery;
use super::execution::Execution;
use super::record::Hit;
use super::schedule::Schedule;
use super::task::Mode;
use crate::plan::{Delivery, Detour, Output, TEMPORARY_PREFIX};

pub enum Verdict {
    Same,
    /// With the name of what differs.
    Differs(String),
}

/// Returns an execution that reused nothing. There is a verdict only if the cache had something to
/// give.
pub fn run(schedule: &Schedule, hit: Option<&Hit>) -> Result<(Execution, Option<Verdict>), Detour> {
    let (call, plan, driver) = (schedule.call, schedule.plan, schedule.driver);
    let from_stages;
    let (cached, suspects) = match hit {
        Some(hit) => (&hit.delivery, [&[hit.id], &hit.related[..]].concat()),
        None => {
            let usual = schedule.run(Mode::of(call.config))?;
            if !usual.activity.reused_anything() {
                return Ok((usual, None));
            }
            from_stages = delivery::of_execution(call, driver, plan, &usual)?;
            (&from_stages, usual.activity.entries)
        }
    };
    let fresh = schedule.run(Mode::FRESH)?;
    let verdict = compare(cached, &delivery::of_execution(call, driver, plan, &fresh)?);
    if matches!(verdict, Verdict::Differs(_)) {
        // Any of the entries may be the wrong one, and the fresh run has not replaced them all.
        for suspect in suspects {
            if !fresh.activity.stored.contains(&suspect) {
                schedule.store.discard(suspect);
            }
        }
        // Shortcuts store under keys of their own. A remote would hand those entries back, unless
        // they are made again.
        if call.config.remote.is_some() && call.config.shortcuts.any_is_on() {
            schedule.run(Mode {
                shortcuts: call.config.shortcuts,
                ..Mode::FRESH
            })?;
        }
    }
    Ok((fresh, Some(verdict)))
}

fn compare(cached: &Delivery, fresh: &Delivery) -> Verdict {
    let [cached_outputs, fresh_outputs] = [cached, fresh].map(|delivery| {
        let described = |it: &Output| (it.path.clone(), (it.placement, it.content.blob().ok()));
        delivery
            .outputs
            .iter()
            .map(described)
            .collect::<BTreeMap<_, _>>()
    });
    let mut paths = cached_outputs.keys().chain(fresh_outputs.keys());
    if let Some(path) = paths.find(|&path| cached_outputs.get(path) != fresh_outputs.get(path)) {
        return Verdict::Differs(path.to_string());
    }
    if cached.status != fresh.status || steady_lines(cached) != steady_lines(fresh) {
        return Verdict::Differs("the text".into());
    }
    Verdict::Same
}

/// Temporary names and timings differ between two runs of the plain compiler too.
fn steady_lines(delivery: &Delivery) -> Vec<BString> {
    let is_steady =
        |line: &&[u8]| !line.contains_str(TEMPORARY_PREFIX) && !line.contains_str("Compile time");
    let texts = delivery.messages.0.iter().map(|(_, text)| text);
    let lines = texts.flat_map(|text| text.lines());
    lines.filter(is_steady).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::content::Content;
    use crate::plan::Placement;

    fn delivery(paths: &[&str]) -> Delivery {
        let output = |&path: &&str| Output {
            path: path.into(),
            placement: Placement::Overwrite,
            content: Content::from(Vec::new()),
        };
        Delivery {
            outputs: paths.iter().map(output).collect(),
            ..Delivery::default()
        }
    }

    #[test]
    fn an_output_that_either_side_lacks_is_a_difference() {
        let (whole, part) = (delivery(&["a.o", "a.d"]), delivery(&["a.o"]));
        assert!(matches!(compare(&whole, &whole), Verdict::Same));
        for verdict in [compare(&part, &whole), compare(&whole, &part)] {
            assert!(matches!(verdict, Verdict::Differs(path) if path == "a.d"));
        }
    }
}
