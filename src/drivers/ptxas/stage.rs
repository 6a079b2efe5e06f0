//! This file makes the action of ptxas, in a call of its own or in one of nvcc.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::timestamps::{self, SourceTimestamps};
use crate::drivers::common::whole;
use crate::plan::{Action, Context, Cost, Files, Format, InKey, Paths, Place, Tool};

pub const PTXAS: Tool = Tool {
    name: "ptxas",
    usual_cost: Cost::new(1500, 2048),
    ignores_write_errors: true,
    colours_messages: false,
    records_directory: false,
    wholeness: |_, bytes| whole::of_binary(bytes),
    make_portable: |_| Ok(None),
};

pub const PTX: Format = Format {
    name: "Ptx",
    in_key: InKey::Digest("the PTX"),
    ..Format::OTHER
};

pub fn action(context: Context, inputs: Files) -> Action {
    let call = context.call;
    let mut action = context.action(inputs);
    let ptx = action.input_in(context.plan, PTX);
    let mut sources = ptx.map_or_else(Vec::new, |ptx| timestamps::source_files(ptx.bytes()));
    if sources.is_empty() {
        action.place = Place::Anywhere;
    } else if !call.bases.is_empty() && context.tool().flag_with_file.is_none() {
        // No two checkouts share timestamps, so ptxas must not find the sources under a base.
        action.paths = Paths::Relative;
        sources.retain(|path| path.starts_with(b"/"));
    }
    let timestamp = |source: &BString| call.view().timestamp(&call.bases.portable(source));
    let proviso = SourceTimestamps(sources.iter().map(timestamp).collect());
    context.keyed(action, |key| key.proviso = Some(Arc::new(proviso)))
}

/// Whether the start of a file has the `.version` directive that all PTX begins with.
pub fn looks_like_ptx(start: &[u8]) -> bool {
    start
        .lines()
        .any(|line| line.trim_ascii_start().starts_with(b".version"))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::inputs::condition::Condition;
    use crate::plan::testing::{CallFixture, toy_plan};
    use crate::plan::{Artifact, NewEntry, Outcome, Run};

    const WITH_LINE_TABLE: &str = ".version 8.0\n.file 1 \"./a.cu\"\n.file 2 \"/usr/a.h\"\n";

    /// The action, and the files whose timestamps its entry would depend on.
    fn action_for(env: &[(&str, &str)], ptx: &str) -> (Action, Vec<BString>) {
        let fixture = CallFixture::new(env);
        let mut plan = toy_plan(&[&[], &[0]]);
        plan.files[0].format = PTX;
        let call = fixture.call();
        let action = action(Context::new(&call, &plan, 1), vec![(0, Artifact::new(ptx))]);
        let key = action.key().unwrap();
        let mut entry = NewEntry {
            key,
            outcome: &Outcome::of_file(1, Artifact::new("cubin")),
            run: Run {
                started: SystemTime::now(),
                millis: 1,
                cpu_millis: 1,
            },
            view: call.view(),
            quotes_missing_file: false,
            condition: Condition::default(),
            terms: Vec::new(),
        };
        key.proviso.as_ref().unwrap().complete(&mut entry).unwrap();
        let timestamps = entry.condition.timestamps.into_iter();
        (action, timestamps.map(|it| it.path).collect())
    }

    #[test]
    fn ptx_that_names_sources_stays_here_and_depends_on_their_timestamps() {
        assert_eq!(action_for(&[], ".version 8.0\n").0.place, Place::Anywhere);
        let (action, sources) = action_for(&[], WITH_LINE_TABLE);
        assert_eq!(action.place, Place::ThisMachine);
        assert_eq!(sources, ["./a.cu", "/usr/a.h"]);
    }

    #[test]
    fn under_bases_only_the_timestamps_of_other_files_count() {
        let (action, sources) = action_for(&[("NVCACHE_BASEDIRS", "/src")], WITH_LINE_TABLE);
        assert_eq!(action.paths, Paths::Relative);
        assert_eq!(sources, ["/usr/a.h"]);
    }
}
