//! This file says when the fingerprint may be used, when it pays, and what it is made from.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};

use super::device_source::DeviceSource;
use super::edit::Edit;
use super::probe_text::{self, ShownLines};
use crate::base::codec;
use crate::base::digest::Digest;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::cpp::positions::{self, LineBreaks};
use crate::drivers::gcc::tools::PREPROCESSED;
use crate::drivers::nvcc::line_numbers::LineNumbers;
use crate::drivers::nvcc::recorded_positions::NAME_WITH_POSITION;
use crate::drivers::nvcc::tools::{HOST_SOURCE, MODULE_ID};
use crate::drivers::nvcc::{parsed_headers, probe};
use crate::plan::{Action, Artifact, Context, Decision, Outcome, Paths, require_on};

pub const SHORTCUT: Shortcut = Shortcut::DeviceFingerprint;
/// The IR holds the module id, so every probe is given this one.
pub const FIXED_ID: &str = "_00000000_8_probe_cu_probe";

/// A probe takes one to two times as long as cudafe++, and the first needs a second for the
/// baseline. So cicc must take this many times as long as cudafe++.
const WORTH_PROBING: u64 = 3;
/// A probe costs little unless parsing takes longer than this. With Thrust it does not, and with PyTorch it does.
const QUICK_PARSING_MILLIS: u64 = 8000;

/// The CPU time of a source's last real run of cicc, and that of parsing the source.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Times {
    pub cicc_millis: u64,
    pub parsing_millis: u64,
}

/// Whether the stage's result can be found by a fingerprint at all.
pub fn decide(context: Context, line_numbers: LineNumbers, switches: Switches) -> Decision {
    require_on(SHORTCUT, switches)?;
    probe::check(context)?;
    if line_numbers == LineNumbers::Exact {
        return Err("it needs the shortcut line-numbers".into());
    }
    Ok(())
}

/// Whether probing is likely to save time.
pub fn pays(edit: Edit, times: Times, switches: Switches) -> Decision {
    match edit {
        _ if switches.are_forced() => Ok(()),
        Edit::UsedDeviceCode => Err("the edit is in device code that the source uses".into()),
        _ if times.cicc_millis >= WORTH_PROBING * times.parsing_millis => Ok(()),
        // After a host edit the probe nearly always matches, and more such edits tend to follow.
        Edit::HostCodeInSource if times.parsing_millis < QUICK_PARSING_MILLIS => Ok(()),
        _ => Err("the probe would take about as long as cicc".into()),
    }
}

/// Whether a real run's outcome could stand for another text. The probe's text has other physical
/// lines, so it cannot show whether names that hold one would stay.
pub fn can_be_baseline(outcome: &Outcome) -> bool {
    !outcome
        .windows()
        .any(|output| output.contains_str(NAME_WITH_POSITION))
}

/// What the probe is to see. `exact_files` matter only if line numbers are out of the key.
pub fn positions_for(line_numbers: LineNumbers, exact_files: &BTreeSet<BString>) -> ShownLines<'_> {
    match line_numbers {
        LineNumbers::InKey => ShownLines::True,
        _ => ShownLines::TrueOnlyIn(exact_files),
    }
}

/// The probe of a preprocessed text, for the real action `cicc`.
pub fn probe_of(context: Context, cicc: &Action, text: &[u8], positions: ShownLines) -> Action {
    let mut probe = probe::action(context, cicc);
    if positions != ShownLines::True {
        // The IR holds the working directory and the files' names, which do not reach the PTX.
        probe.paths = Paths::Relative;
    }
    parsed_headers::for_fingerprint(&mut probe);
    for (file, input) in &mut probe.inputs {
        match context.format_of(*file) {
            PREPROCESSED => *input = Artifact::new(probe_text::prepare(text, positions)),
            MODULE_ID => *input = Artifact::new(FIXED_ID),
            _ => {}
        }
    }
    probe
}

/// `probed` is the outcome of the probe of `text`.
pub fn fingerprint(
    context: Context,
    probed: &Outcome,
    text: &[u8],
    positions: ShownLines,
) -> Digest {
    let device_source = DeviceSource::parse(probed.aside.as_deref().unwrap_or_default());
    let mut parts = vec![
        Digest::of(&codec::encode(&probed.messages)),
        Digest::of(&device_source.used_code()),
    ];
    if positions == ShownLines::True {
        // The C has no columns, and the IR lacks those of the code that its clean-up removed.
        let spans = device_source.spans();
        let is_used = |file: &[u8], number| spans.contain(file, number);
        parts.push(Digest::of(&positions::chosen_code(text, is_used)));
    }
    for (file, artifact) in &probed.files {
        let is_stub = context.format_of(*file) == HOST_SOURCE;
        parts.push(if is_stub && positions != ShownLines::True {
            Digest::of(&positions::without_line_numbers(
                artifact.bytes(),
                LineBreaks::Kept,
            ))
        } else {
            artifact.digest()
        });
    }
    Digest::of_parts(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_pays_for_a_slow_back_end_or_a_host_edit_of_a_quick_source() {
        let is_taken = |edit, cicc_millis, parsing_millis, switches| {
            let times = Times {
                cicc_millis,
                parsing_millis,
            };
            pays(edit, times, Switches::parse(switches).unwrap()).is_ok()
        };
        assert!(is_taken(Edit::Other, 6500, 1300, "auto"));
        assert!(!is_taken(Edit::Other, 1300, 1300, "auto"));
        assert!(is_taken(Edit::HostCodeInSource, 1300, 1300, "auto"));
        assert!(is_taken(Edit::HostCodeInSource, 5000, 3500, "auto"));
        assert!(!is_taken(Edit::HostCodeInSource, 16_000, 15_000, "auto"));
        assert!(!is_taken(Edit::UsedDeviceCode, 20_000, 1300, "auto"));
        assert!(is_taken(Edit::UsedDeviceCode, 1, 1300, "always"));
    }
}
