//! The depfile. No program writes it: nvcc makes it from the preprocessed texts, and so do we.

use super::context::Context;
use crate::base::bypass::Bypass;
use crate::base::codec;
use crate::engine::artifact::{Artifact, Files};
use crate::engine::outcome::Outcome;
use crate::nvcc::depfile::Depfile;

/// The outcome holds the depfile in its stored form, which delivery renders for each caller.
pub fn make(context: Context, passes: &Files) -> Result<Outcome, Bypass> {
    let call = context.call;
    let stage = context.stage();
    let source = stage.texts().next().cloned().unwrap_or_default();
    let texts: Vec<&[u8]> = passes.iter().map(|(_, pass)| &pass.bytes[..]).collect();
    let mut depfile = Depfile::new(&call.invocation, &source, &texts)?;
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
    fn it_lists_each_file_once() {
        let example = Example::new(&[]);
        let call = example.call();
        let context = call.at(Tool::Depfile);
        let passes = inputs(context, "# 0 \"a.cu\"\n# 1 \"a.h\" 1\n");

        let outcome = make(context, &passes).unwrap();
        let depfile: Depfile = codec::decode(&outcome.only_file().bytes).unwrap();
        assert_eq!(
            depfile.render(|path| path.into()),
            b"a.o : a.cu \\\n    a.h\n"
        );
    }
}
