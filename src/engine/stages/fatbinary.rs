//! fatbinary, which packs the cubins and the PTX into one image, and wraps that in C.

use super::context::Context;
use crate::base::os::concat;
use crate::engine::action::{Action, CheckoutPaths, Storing};
use crate::engine::artifact::Files;
use crate::nvcc::plan::Arg;

pub fn action(context: Context, inputs: Files) -> Action {
    let bases = &context.call.bases;
    let mut action = context.action(inputs);
    for arg in &mut action.command.args {
        // With line information, the image holds the source's path.
        if let Arg::Text(text) = arg
            && let Some(source) = text.strip_prefix(b"--ident=")
        {
            *text = concat(&[b"--ident=", &bases.relative(&bases.portable(source))]);
        }
    }
    let mut key = context.key(&action.command.args);
    context.add_inputs(&mut key.fields, &action.inputs);
    key.storing = Storing::IfSlow;
    // The image can repeat an argument, and its C spells that in hexadecimal.
    if action.command.texts().any(|text| bases.is_named_in(text)) {
        key.checkout_paths = CheckoutPaths::Hidden;
    }
    action.with_key(key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::Example;
    use crate::nvcc::plan::Tool;

    #[test]
    fn the_image_names_its_source_relative_to_the_base() {
        let mut example = Example::new(&[("NVCACHE_BASEDIRS", "/src")]);
        example.add_flag(Tool::Fatbinary, "--ident=/src/dir/a.cu");
        let action = action(example.call().at(Tool::Fatbinary), Vec::new());
        assert!(action.command.has("--ident=./dir/a.cu"));
    }
}
