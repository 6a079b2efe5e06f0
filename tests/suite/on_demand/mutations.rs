//! The mutations of device code, under the flags that every change has no time for.

use crate::fingerprint::try_mutations;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test mutations"]
fn in_relocatable_code() {
    try_mutations(90, "-rdc=true");
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test mutations"]
fn with_line_information_and_fast_math() {
    try_mutations(90, "-lineinfo -use_fast_math");
}
