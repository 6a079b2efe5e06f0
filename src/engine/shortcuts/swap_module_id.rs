//! `swap-module-id`: when a generated module id has to be replaced by a repeatable one, it is
//! replaced as text in what the front end wrote. That spares a second run of the front end.
//!
//! This is sound where the id stands only as the name of the anonymous namespace, which the front
//! end copies there as it is. Mangled names hold the id's length as well, and debug information and
//! IR hold the id in forms that cannot be searched for, so all of those are refused.

use std::sync::Arc;

use bstr::ByteSlice;

use super::decision::Decision;
use crate::config::shortcuts::{Shortcut, Switches};
use crate::digest::Digest;
use crate::engine::artifact::{Artifact, Files};
use crate::engine::outcome::Outcome;
use crate::engine::stages::Context;
use crate::engine::stages::module_id::is_linked_on_device;
use crate::nvcc::plan::{Kind, Tool};
use crate::nvcc::{module_id, positions};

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
    Decision::if_on(SHORTCUT, switches, || {
        if old.is_empty() {
            Decision::refused("the tool does not say which id it made")
        } else if is_linked_on_device(generator) {
            Decision::refused("relocatable device code has the id in mangled names")
        } else if positions::flags_use_positions(stage) {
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
            _ if !artifact.bytes.contains_str(old) => {
                files.push((*file, artifact.clone()));
                continue;
            }
            (Kind::HostSource, Tool::Cudafe) => {
                module_id::swap_in_host_source(&artifact.bytes, old, new)
            }
            _ => None,
        };
        let Some(bytes) = swapped else {
            return Decision::refused("the id stands in mangled names");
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

    fn swapped(example: &Example, host_source: &str) -> Option<String> {
        let call = example.call();
        let cudafe = call.at(Tool::Cudafe);
        let outcome = Outcome::of_file(cudafe.stage().writes[0], Artifact::new(host_source));
        match decide(cudafe, &outcome, b"_old", b"_newer", Switches::default()) {
            Decision::Taken(files) => Some(files[0].1.bytes.to_str_lossy().into()),
            Decision::Refused(_) => None,
        }
    }

    #[test]
    fn only_the_name_of_the_namespace_is_swapped() {
        let mut example = Example::new(&[]);
        let namespace = "namespace _GLOBAL__N__old {}";
        assert_eq!(
            swapped(&example, namespace).unwrap(),
            "namespace _GLOBAL__N__newer {}"
        );
        assert_eq!(swapped(&example, "_ZN15_GLOBAL__N__old4bump"), None);
        example.add_flag(Tool::Cudafe, "--device-c");
        assert_eq!(swapped(&example, namespace), None);
    }
}
