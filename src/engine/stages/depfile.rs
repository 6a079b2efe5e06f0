//! The depfile. No program writes it: nvcc makes it from the preprocessed texts, and so do we.

use std::path::Path;

use super::context::Context;
use crate::bypass::{Bypass, Reason};
use crate::codec;
use crate::engine::artifact::{Artifact, Files};
use crate::engine::outcome::Outcome;
use crate::nvcc::depfile::Depfile;
use crate::os::as_path;

/// The outcome holds the depfile in its stored form, which delivery renders for each caller.
pub fn make(
    context: Context,
    passes: &Files,
    exists: impl Fn(&Path) -> bool,
) -> Result<Outcome, Bypass> {
    let call = context.call;
    let stage = context.stage();
    let source = stage.texts().next().cloned().unwrap_or_default();
    let texts: Vec<&[u8]> = passes.iter().map(|(_, pass)| &pass.bytes[..]).collect();
    let mut depfile = Depfile::new(&call.invocation, &source, &texts)?;
    for file in &depfile.files {
        // A source can hold false line markers, and nvcc drops their names by a rule of its own.
        if !exists(&call.cwd().join(as_path(&call.bases.local(file)))) {
            return Err(Reason::DepfileName.at(file));
        }
    }
    depfile.target = call.bases.portable(&depfile.target);
    let stored = Artifact::new(codec::encode(&depfile));
    Ok(Outcome::of_file(stage.writes[0], stored))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{Example, inputs};
    use crate::nvcc::plan::Tool;

    #[test]
    fn it_lists_each_file_once_and_refuses_one_that_does_not_exist() {
        let example = Example::new(&[]);
        let call = example.call();
        let context = call.at(Tool::Depfile);
        let passes = inputs(context, "# 0 \"a.cu\"\n# 1 \"a.h\" 1\n");

        let outcome = make(context, &passes, |_| true).unwrap();
        let depfile: Depfile = codec::decode(&outcome.only_file().bytes).unwrap();
        assert_eq!(
            depfile.render(|path| path.into()),
            b"a.o : a.cu \\\n    a.h\n"
        );

        let refused = make(context, &passes, |path| !path.ends_with("a.h"));
        assert_eq!(refused.err().unwrap().reason, Reason::DepfileName);
    }
}
