//! `swap-module-id`: when a generated module id has to be replaced by a repeatable one, it is
//! replaced as text in what the front end wrote. That spares a second run of the front end.
//!
//! This is sound for cudafe++, because it writes only C++, and copies the id into places whose form
//! is known. Any other place is refused. cicc puts the id in mangled names, and its debug information
//! and IR hold the id in forms that cannot be searched for. So its result is kept only if it is plain
//! PTX without the id.

use bstr::ByteSlice;

use super::in_source;
use super::working_id::is_linked_on_device;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::drivers::nvcc::recorded_positions;
use crate::drivers::nvcc::tools::{CUDAFE, HOST_SOURCE, MODULE_ID};
use crate::plan::{Artifact, Context, Decision, Files, Outcome, require_on};

pub const SHORTCUT: Shortcut = Shortcut::SwapModuleId;

/// The outcome's files as they would be under the `new` id.
pub fn decide(
    generator: Context,
    outcome: &Outcome,
    old: &[u8],
    new: &[u8],
    switches: Switches,
) -> Decision<Files> {
    require_on(SHORTCUT, switches)?;
    let stage = generator.stage();
    let is_plain_text = |&(file, _): &(usize, _)| {
        stage.tool == CUDAFE && matches!(generator.format_of(file), HOST_SOURCE | MODULE_ID)
    };
    let may_hide_id = !outcome.files.iter().all(is_plain_text);
    if old.is_empty() {
        Err("the tool does not say which id it made".into())
    } else if may_hide_id && is_linked_on_device(generator) {
        Err("relocatable device code has the id in mangled names".into())
    } else if may_hide_id && recorded_positions::flags_use_positions(stage) {
        Err("debug information or IR may hold the id".into())
    } else if outcome.messages.mention(old) {
        Err("a message holds the id".into())
    } else {
        swap_in_files(generator, outcome, old, new)
    }
}

fn swap_in_files(generator: Context, outcome: &Outcome, old: &[u8], new: &[u8]) -> Decision<Files> {
    let mut files = Files::new();
    for (file, artifact) in &outcome.files {
        let swapped = match generator.format_of(*file) {
            MODULE_ID => Some(new.to_vec()),
            HOST_SOURCE if generator.stage().tool == CUDAFE => {
                in_source::in_host_source(artifact.bytes(), old, new)
            }
            _ if !artifact.bytes().contains_str(old) => {
                files.push((*file, artifact.clone()));
                continue;
            }
            _ => None,
        };
        let bytes = swapped.ok_or("the id stands in mangled names or in an unknown place")?;
        files.push((*file, Artifact::with_fit(bytes, artifact.fit)));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;
    use crate::drivers::nvcc::tools::CICC;
    use crate::drivers::ptxas::stage::PTX;
    use crate::plan::{Format, Tool};

    fn swapped(example: &Example, tool: Tool, kind: Format, text: &str) -> Option<String> {
        let call = example.call();
        let generator = call.at(tool);
        let file = generator.plan.file_in(&generator.stage().writes, kind);
        let outcome = Outcome::of_file(file.unwrap(), Artifact::new(text));
        let files = decide(generator, &outcome, b"_old", b"_newer", Switches::default()).ok()?;
        Some(files[0].1.bytes().to_str_lossy().into())
    }

    #[test]
    fn the_host_source_is_swapped_whatever_the_flags() {
        let mut example = Example::new(&[]);
        example.add_flag(CUDAFE, "--device-c");
        example.add_flag(CUDAFE, "--debug_mode");
        let of = |text| swapped(&example, CUDAFE, HOST_SOURCE, text);
        assert_eq!(
            of("using _GLOBAL__N__old;").unwrap(),
            "using _GLOBAL__N__newer;"
        );
        assert_eq!(of("_ZN15_GLOBAL__N__old4bump"), None);
    }

    #[test]
    fn ptx_is_kept_only_if_it_cannot_hold_the_id() {
        let mut example = Example::new(&[]);
        assert!(swapped(&example, CICC, PTX, ".entry k").is_some());
        assert!(swapped(&example, CICC, PTX, ".entry _old").is_none());
        example.add_flag(CICC, "-g");
        assert!(swapped(&example, CICC, PTX, ".entry k").is_none());
    }
}
