//! `swap-module-id`: when a generated module id has to be replaced by a repeatable one, it is
//! replaced as text in what the front end wrote. That spares a second run of the front end.
//!
//! This is sound for cudafe++, because it writes only C++, and copies the id into places whose form
//! is known. Any other place is refused. cicc puts the id in mangled names, and its debug information
//! and IR hold the id in forms that cannot be searched for. So its result is kept only if it is plain
//! PTX without the id.

use std::sync::Arc;

use bstr::ByteSlice;

use super::decision::Decision;
use crate::base::digest::Digest;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::engine::artifact::{Artifact, Files};
use crate::engine::outcome::Outcome;
use crate::engine::stages::Context;
use crate::engine::stages::module_id::is_linked_on_device;
use crate::nvcc::plan::{Kind, Tool};
use crate::nvcc::{positions, swap_id};

pub const SHORTCUT: Shortcut = Shortcut::SwapModuleId;

/// The outcome's files as they would be under the `new` id.
pub fn decide(
    generator: Context,
    outcome: &Outcome,
    old: &[u8],
    new: &[u8],
    switches: Switches,
) -> Decision<Files> {
    let stage = generator.stage();
    let is_plain_text = |&(file, _): &(usize, _)| {
        let kind = generator.plan.files[file].kind;
        stage.tool == Tool::Cudafe && matches!(kind, Kind::HostSource | Kind::ModuleId)
    };
    let may_hide_id = !outcome.files.iter().all(is_plain_text);
    Decision::if_on(SHORTCUT, switches, || {
        if old.is_empty() {
            Decision::refused("the tool does not say which id it made")
        } else if may_hide_id && is_linked_on_device(generator) {
            Decision::refused("relocatable device code has the id in mangled names")
        } else if may_hide_id && positions::flags_use_positions(stage) {
            Decision::refused("debug information or IR may hold the id")
        } else if outcome.messages.mention(old) {
            Decision::refused("a message holds the id")
        } else {
            swap_in_files(generator, outcome, old, new)
        }
    })
}

fn swap_in_files(generator: Context, outcome: &Outcome, old: &[u8], new: &[u8]) -> Decision<Files> {
    let mut files = Files::new();
    for (file, artifact) in &outcome.files {
        let swapped = match (generator.plan.files[*file].kind, generator.stage().tool) {
            (Kind::ModuleId, _) => Some(new.to_vec()),
            (Kind::HostSource, Tool::Cudafe) => swap_id::in_host_source(&artifact.bytes, old, new),
            _ if !artifact.bytes.contains_str(old) => {
                files.push((*file, artifact.clone()));
                continue;
            }
            _ => None,
        };
        let Some(bytes) = swapped else {
            return Decision::refused("the id stands in mangled names or in an unknown place");
        };
        let swapped = Artifact {
            digest: Digest::of(&bytes),
            bytes,
            markers: artifact.markers,
        };
        files.push((*file, Arc::new(swapped)));
    }
    Decision::Taken(files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::Example;

    fn swapped(example: &Example, tool: Tool, kind: Kind, text: &str) -> Option<String> {
        let call = example.call();
        let generator = call.at(tool);
        let file = generator.plan.file_of_kind(&generator.stage().writes, kind);
        let outcome = Outcome::of_file(file.unwrap(), Artifact::new(text));
        match decide(generator, &outcome, b"_old", b"_newer", Switches::default()) {
            Decision::Taken(files) => Some(files[0].1.bytes.to_str_lossy().into()),
            Decision::Refused(_) => None,
        }
    }

    #[test]
    fn the_host_source_is_swapped_whatever_the_flags() {
        let mut example = Example::new(&[]);
        example.add_flag(Tool::Cudafe, "--device-c");
        example.add_flag(Tool::Cudafe, "--debug_mode");
        let of = |text| swapped(&example, Tool::Cudafe, Kind::HostSource, text);
        assert_eq!(
            of("using _GLOBAL__N__old;").unwrap(),
            "using _GLOBAL__N__newer;"
        );
        assert_eq!(of("_ZN15_GLOBAL__N__old4bump"), None);
    }

    #[test]
    fn ptx_is_kept_only_if_it_cannot_hold_the_id() {
        let mut example = Example::new(&[]);
        assert!(swapped(&example, Tool::Cicc, Kind::Ptx, ".entry k").is_some());
        assert!(swapped(&example, Tool::Cicc, Kind::Ptx, ".entry _old").is_none());
        example.add_flag(Tool::Cicc, "-g");
        assert!(swapped(&example, Tool::Cicc, Kind::Ptx, ".entry k").is_none());
    }
}
