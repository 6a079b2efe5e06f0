//! `NVCACHE_VERIFY`: compiles again whatever the cache would have given, and compares the two.

use bstr::{BString, ByteSlice};

use super::build::Build;
use super::call::Call;
use super::delivery;
use super::planned::Planned;
use super::record::Hit;
use super::runner::Cache;
use super::schedule::Mode;
use super::stop::Detour;
use crate::plan::Delivery;

pub enum Verdict {
    Same,
    /// With the name of what differs.
    Differs(String),
}

/// Returns a build that reused nothing. There is a verdict only if the cache had something to give.
pub fn run(
    call: &Call,
    planned: &Planned,
    cache: &Cache,
    hit: Option<&Hit>,
    run_stages: impl Fn(Mode) -> Result<Build, Detour>,
) -> Result<(Build, Option<Verdict>), Detour> {
    let from_stages;
    let (cached, suspects) = match hit {
        Some(hit) => (&hit.delivery, [&[hit.id], &hit.related[..]].concat()),
        None => {
            let usual = run_stages(Mode::of(call.config))?;
            if !usual.notes.reused_anything() {
                return Ok((usual, None));
            }
            from_stages = delivery::of_build(call, planned, &usual)?;
            (&from_stages, usual.notes.entries)
        }
    };
    let fresh = run_stages(Mode::FRESH)?;
    let verdict = compare(cached, &delivery::of_build(call, planned, &fresh)?);
    if matches!(verdict, Verdict::Differs(_)) {
        // Any of the entries may be the wrong one, and the fresh run has not replaced them all.
        for &suspect in suspects
            .iter()
            .filter(|id| !fresh.notes.stored.contains(id))
        {
            cache.discard(suspect);
        }
        // Shortcuts store under keys of their own. A remote would hand those entries back, unless
        // they are made again.
        if call.config.remote.is_some() && call.config.shortcuts.any_is_on() {
            run_stages(Mode {
                shortcuts: call.config.shortcuts,
                ..Mode::FRESH
            })?;
        }
    }
    Ok((fresh, Some(verdict)))
}

fn compare(cached: &Delivery, fresh: &Delivery) -> Verdict {
    for (one, other) in [(cached, fresh), (fresh, cached)] {
        let mut outputs = one.outputs.iter();
        if let Some(output) = outputs.find(|output| {
            !other.outputs.iter().any(|it| {
                it.path == output.path && it.content.blob().ok() == output.content.blob().ok()
            })
        }) {
            return Verdict::Differs(output.path.to_string());
        }
    }
    if cached.status != fresh.status || steady_lines(cached) != steady_lines(fresh) {
        return Verdict::Differs("the text".into());
    }
    Verdict::Same
}

/// Temporary names and timings differ between two runs of nvcc itself.
fn steady_lines(delivery: &Delivery) -> Vec<BString> {
    let is_steady =
        |line: &&[u8]| !line.contains_str("tmpxft_") && !line.contains_str("Compile time");
    let texts = delivery.messages.0.iter().map(|(_, text)| text);
    let lines = texts.flat_map(|text| text.lines());
    lines.filter(is_steady).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::content::Content;
    use crate::plan::{Output, Placement};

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
