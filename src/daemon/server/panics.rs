//! This file turns a panic during a call into an answer, so that a bug in nvcache costs the build
//! a warning and nothing more. The panic hook has logged the details by then.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::plan::{Compiler, INTERNAL_ERROR, Response};

/// Returns what `compile` returns. If it panics, the response is to run the real compiler.
pub fn fall_back_on_panic(
    compiler: Compiler,
    compile: impl FnOnce() -> Option<Response>,
) -> Option<Response> {
    catch_unwind(AssertUnwindSafe(compile))
        .unwrap_or_else(|_| Some(Response::after_fault(INTERNAL_ERROR, compiler)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Answer;

    #[test]
    fn a_panic_becomes_a_fallback_and_a_cancellation_does_not() {
        let response = fall_back_on_panic(Compiler::Ptxas, || panic!("a bug")).unwrap();
        assert!(matches!(response.answer, Answer::RunCompiler));
        let warning = response.warning.unwrap();
        assert!(warning.starts_with("internal error"));
        assert!(warning.ends_with("running ptxas without the cache"));
        assert!(fall_back_on_panic(Compiler::Ptxas, || None).is_none());
    }
}
