//! `predict-module-id`: a front end that reads the module id starts on the likely id, beside the
//! front end that is still making the real one.
//!
//! This is sound because the predicted id is in the action's key like a real one, and because the
//! outcome is used only after the real id has turned out to be the same.

use bstr::BString;

use super::{spelling, working_id};
use crate::config::shortcuts::{Shortcut, Switches};
use crate::plan::{Context, Decision, require_on};

pub const SHORTCUT: Shortcut = Shortcut::PredictModuleId;

/// The id to start on. `last_id` is the one that was generated for this source last time.
pub fn decide(
    generator: Context,
    last_id: Option<BString>,
    switches: Switches,
) -> Decision<BString> {
    require_on(SHORTCUT, switches)?;
    let stable = last_id.filter(|id| !spelling::ends_in_process_id(id));
    Ok(stable.unwrap_or_else(|| working_id::repeatable(generator)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;
    use crate::drivers::nvcc::tools::CUDAFE;

    #[test]
    fn the_last_id_is_predicted_unless_it_will_be_replaced() {
        let example = Example::new(&[]);
        let call = example.call();
        let cudafe = call.at(CUDAFE);
        let after = |id: &str| decide(cudafe, Some(id.into()), Switches::default());
        let stable = "_c2de202b_4_a_cu__Z1kPf";
        assert_eq!(after(stable), Ok(stable.into()));
        let repeatable = working_id::repeatable(cudafe);
        assert_eq!(after("_c2de202b_4_a_cu_a4fe46f0_9103"), Ok(repeatable));
    }
}
