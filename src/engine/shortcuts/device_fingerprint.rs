//! `device-fingerprint`: cicc is skipped when an edit has left the device code alone.
//!
//! cicc's front end drops all that the device code does not use, and is the cheap part of cicc. The
//! *probe* runs only that part, and the *fingerprint* is a digest of what it writes. A *baseline* is
//! an earlier text of the same source on which the whole of cicc ran. If a baseline has the
//! fingerprint of the new text, its result is reused.
//!
//! This is sound because the rest of cicc sees nothing but its flags, the module id and the front
//! end's output. The flags and the id must be the baseline's, and the fingerprint covers the output
//! in both of its forms, since each hides something:
//!
//! - The IR has been cleaned up, and lacks hints such as `__builtin_unreachable()`.
//! - The C lacks some attributes, such as `__maxnreg__`.
//!
//! The fingerprint also holds the stub and the messages, so a new warning changes it. The probe sees
//! the true positions wherever they can reach the result: everywhere under `-lineinfo`, and else in
//! the *exact* files. Those are the *asking* files, whose code can ask for its position, and the
//! *quoted* files, which a message of the baseline names.
//! `tests/suite/fingerprint` tries all this on each toolkit.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};

use super::decision::Decision;
use crate::base::codec;
use crate::base::digest::Digest;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::engine::action::{Action, LineNumbers, Paths};
use crate::engine::artifact::Artifact;
use crate::engine::outcome::Outcome;
use crate::engine::stages::{self, Context};
use crate::nvcc::device_source::DeviceSource;
use crate::nvcc::edit::Edit;
use crate::nvcc::plan::Kind;
use crate::nvcc::positions::{self, LineBreaks};
use crate::nvcc::probe_text::{self, ShownLines};

pub const SHORTCUT: Shortcut = Shortcut::DeviceFingerprint;
/// The IR holds the module id, so every probe is given this one.
pub const FIXED_ID: &str = "_00000000_8_probe_cu_probe";

/// A probe takes one to two times as long as cudafe++, and the first needs a second for the
/// baseline. So cicc must take this many times as long as cudafe++.
const WORTH_PROBING: u64 = 3;
/// A cicc that is quicker than this gains little from a probe, and loses little.
const QUICK_MILLIS: u64 = 3000;

/// What a source's last real run of cicc took, and what parsing the source takes.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Times {
    pub cicc_millis: u64,
    pub parsing_millis: u64,
}

/// Whether the stage's result can be found by a fingerprint at all.
pub fn decide(context: Context, line_numbers: LineNumbers, switches: Switches) -> Decision {
    Decision::if_on(SHORTCUT, switches, || {
        let is_exact = line_numbers == LineNumbers::Exact;
        let lacks_shortcut = is_exact.then(|| "it needs the shortcut line-numbers".into());
        Decision::unless(stages::probe::obstacle(context).or(lacks_shortcut))
    })
}

/// Whether probing is likely to save time.
pub fn pays(edit: Edit, times: Times, switches: Switches) -> Decision {
    match edit {
        _ if switches.are_forced() => Decision::Taken(()),
        Edit::UsedDeviceCode => {
            Decision::refused("the edit is in device code that the source uses")
        }
        _ if times.cicc_millis >= WORTH_PROBING * times.parsing_millis => Decision::Taken(()),
        // The probe is all but sure to succeed, and such edits come one after another.
        Edit::HostCodeInSource if times.cicc_millis < QUICK_MILLIS => Decision::Taken(()),
        _ => Decision::refused("the probe would take about as long as cicc"),
    }
}

/// Whether a real run's outcome could stand for another text. The probe's text has other physical
/// lines, so it cannot show whether names that hold one would stay.
pub fn can_be_baseline(outcome: &Outcome) -> bool {
    !outcome
        .contents()
        .any(|output| output.contains_str(positions::NAME_WITH_POSITION))
}

/// What the probe is to see. `exact_files` matter only if line numbers are out of the key.
pub fn positions_for(line_numbers: LineNumbers, exact_files: &BTreeSet<BString>) -> ShownLines<'_> {
    match line_numbers {
        LineNumbers::InKey => ShownLines::True,
        _ => ShownLines::TrueOnlyIn(exact_files),
    }
}

/// The probe of a preprocessed text, for the real action `cicc`.
pub fn probe(context: Context, cicc: &Action, text: &[u8], positions: ShownLines) -> Action {
    let mut probe = stages::probe::action(context, cicc);
    if positions != ShownLines::True {
        // The IR holds the working directory and the files' names, which do not reach the PTX.
        probe.paths = Paths::Relative;
    }
    for (file, input) in &mut probe.inputs {
        match context.plan.files[*file].kind {
            Kind::Preprocessed => *input = Artifact::new(probe_text::prepare(text, positions)),
            Kind::ModuleId => *input = Artifact::new(FIXED_ID),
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
    let device_source = DeviceSource::parse(&probed.device_source);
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
        let is_stub = context.plan.files[*file].kind == Kind::HostSource;
        parts.push(if is_stub && positions != ShownLines::True {
            Digest::of(&positions::without_line_numbers(
                &artifact.bytes,
                LineBreaks::Kept,
            ))
        } else {
            artifact.digest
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
            pays(edit, times, Switches::parse(switches).unwrap()) == Decision::Taken(())
        };
        assert!(is_taken(Edit::Other, 6500, 1300, "auto"));
        assert!(!is_taken(Edit::Other, 1300, 1300, "auto"));
        assert!(is_taken(Edit::HostCodeInSource, 1300, 1300, "auto"));
        assert!(!is_taken(Edit::HostCodeInSource, 16_000, 15_000, "auto"));
        assert!(!is_taken(Edit::UsedDeviceCode, 20_000, 1300, "auto"));
        assert!(is_taken(Edit::UsedDeviceCode, 1, 1300, "always"));
    }
}
