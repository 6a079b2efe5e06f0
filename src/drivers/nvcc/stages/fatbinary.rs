//! This file makes the action of fatbinary, which packs the cubins and the PTX into one image, and
//! wraps that in C.

use crate::base::os::concat;
use crate::plan::{Action, Arg, CheckoutPaths, Context, Files, Storing};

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
    // The image can repeat an argument, and its C spells that in hexadecimal.
    let names_base = action.command.texts().any(|text| bases.is_named_in(text));
    context.keyed(action, |key| {
        key.storing = Storing::IfSlow;
        if names_base {
            key.checkout_paths = CheckoutPaths::Hidden;
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;
    use crate::drivers::nvcc::tools::FATBINARY;

    #[test]
    fn the_image_names_its_source_relative_to_the_base() {
        let mut example = Example::new(&[("NVCACHE_BASEDIRS", "/src")]);
        example.add_flag(FATBINARY, "--ident=/src/dir/a.cu");
        let action = action(example.call().at(FATBINARY), Vec::new());
        assert!(action.command.has("--ident=./dir/a.cu"));
    }
}
