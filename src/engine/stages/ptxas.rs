//! The device assemblers: ptxas, and tileiras for tile code.

use super::context::Context;
use crate::engine::action::{Action, Paths, Place};
use crate::engine::artifact::Files;
use crate::nvcc::plan::{Kind, Tool};
use crate::nvcc::ptxas;

pub fn action(context: Context, inputs: Files) -> Action {
    let call = context.call;
    let mut action = context.action(inputs);
    // ptxas looks up the sources that the PTX names, and may write their timestamps into the cubin.
    let ptx = action.input_of_kind(context.plan, Kind::Ptx);
    let mut sources = ptx.map_or_else(Vec::new, |ptx| ptxas::source_files(&ptx.bytes));
    if sources.is_empty() {
        if context.stage().tool == Tool::Ptxas {
            action.place = Place::Anywhere;
        }
    } else if !call.bases.is_empty() && !context.tool().names_files {
        // No two checkouts share timestamps, so ptxas must not find the sources under a base.
        action.paths = Paths::Relative;
        sources.retain(|path| path.starts_with(b"/"));
    }

    let mut key = context.key(&action.command.args);
    context.add_inputs(&mut key.fields, &action.inputs);
    for source in &sources {
        let portable = call.bases.portable(source);
        key.timestamps.push(call.view().timestamp(&portable));
    }
    action.with_key(key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{Example, inputs};

    const WITH_LINE_TABLE: &str = ".version 8.0\n.file 1 \"./a.cu\"\n.file 2 \"/usr/a.h\"\n";

    fn action_for(env: &[(&str, &str)], ptx: &str) -> Action {
        let example = Example::new(env);
        let call = example.call();
        let context = call.at(Tool::Ptxas);
        action(context, inputs(context, ptx))
    }

    #[test]
    fn ptx_that_names_sources_stays_here_and_depends_on_their_timestamps() {
        assert_eq!(action_for(&[], ".version 8.0\n").place, Place::Anywhere);
        let action = action_for(&[], WITH_LINE_TABLE);
        assert_eq!(action.place, Place::ThisMachine);
        assert_eq!(action.key().unwrap().timestamps.len(), 2);
    }

    #[test]
    fn under_bases_only_the_timestamps_of_other_files_count() {
        let action = action_for(&[("NVCACHE_BASEDIRS", "/src")], WITH_LINE_TABLE);
        assert_eq!(action.paths, Paths::Relative);
        let timestamps = action.key().unwrap().timestamps.iter();
        let paths: Vec<_> = timestamps.map(|timestamp| &timestamp.path).collect();
        assert_eq!(paths, ["/usr/a.h"]);
    }
}
