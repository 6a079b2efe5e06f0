//! These tests pin the keys of fixed inputs. A key that changes turns every stored entry of its
//! kind into a miss, so a value here may change only on purpose.

use super::fatbinary;
use crate::base::digest::Digest;
use crate::drivers::nvcc::line_numbers::LineNumbers;
use crate::drivers::nvcc::testing::{Example, host_key, inputs};
use crate::drivers::nvcc::tools::{CICC, CUDAFE, FATBINARY};
use crate::drivers::nvcc::{draft, module_id};
use crate::drivers::ptxas;
use crate::drivers::ptxas::stage::PTXAS;
use crate::plan::Action;

const TEXT: &str = "# 1 \"a.cu\"\nint x;\n";

fn keys(variables: &[(&str, &str)]) -> Vec<String> {
    let example = Example::new(variables);
    let call = example.call();
    let front_end = |tool, line_numbers| {
        let context = call.at(tool);
        let action = draft::action(context, inputs(context, TEXT), line_numbers);
        draft::plain_key(context, &action, line_numbers)
            .fields
            .key(action.name)
    };
    let key_of = |action: Action| action.key().unwrap().fields.key(action.name);
    let [assembler, packer] = [PTXAS, FATBINARY].map(|tool| call.at(tool));
    let keys = [
        front_end(CUDAFE, LineNumbers::Ignored),
        front_end(CICC, LineNumbers::Ignored),
        front_end(CICC, LineNumbers::InKey),
        key_of(ptxas::stage::action(assembler, inputs(assembler, TEXT))),
        key_of(fatbinary::action(packer, inputs(packer, TEXT))),
        host_key(&example, TEXT, LineNumbers::Ignored),
        host_key(&example, TEXT, LineNumbers::InKey),
        // The repeatable id is in the key of every stage that reads it.
        Digest::of(&module_id::repeatable(call.at(CUDAFE))),
    ];
    keys.iter().map(Digest::short).collect()
}

#[test]
fn without_bases() {
    let expected = [
        "20d70b6a91efa77a",
        "7773a6deb2375d18",
        "02b5f01e42921a4a",
        "7bacb41d787c55cd",
        "a45f00969be08fed",
        "570dfd1cb1ba4d48",
        "6a7c8b115e0dff9d",
        "2ba886c435dd1161",
    ];
    assert_eq!(keys(&[]), expected);
}

#[test]
fn under_a_base() {
    let expected = [
        "a0820eb139823d07",
        "425e942b0f1c0b6b",
        "c352ca246de4223f",
        "d34f328a11f5f5b7",
        "a9273711fb7f28c9",
        "e0d1d85e351a5c1a",
        "cb9444ed3b31cdad",
        "19a476a582b6960e",
    ];
    assert_eq!(keys(&[("NVCACHE_BASEDIRS", "/src")]), expected);
}
