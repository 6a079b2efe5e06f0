//! The probe: a run of cicc that does little but its front end.

use std::ops::RangeInclusive;

use super::context::Context;
use crate::engine::action::{Action, Caching, Output, Place};
use crate::nvcc::plan::{Arg, Kind};
use crate::nvcc::positions;

const TESTED_VERSIONS: RangeInclusive<(u32, u32)> = (12, 0)..=(13, 5);
/// The first version whose cicc has `--Ofast-compile`.
const HAS_FAST_COMPILE: (u32, u32) = (12, 8);

/// Why a probe would not show what this stage's cicc does.
pub fn obstacle(context: Context) -> Option<String> {
    let version = context.plan.version();
    let mut position_flags = positions::position_flags(context.stage());
    if !version.is_some_and(|version| TESTED_VERSIONS.contains(&version)) {
        Some("the probe has not been tested with this version of CUDA".into())
    } else if let Some(flag) = position_flags.find(|flag| *flag != "-generate-line-info") {
        Some(format!("cicc has the flag {flag}"))
    } else if context.tool().names_files {
        Some("a flag of cicc names a file".into())
    } else {
        None
    }
}

/// The probe with the same inputs as the real action `cicc`. It writes IR in place of the PTX.
pub fn action(context: Context, cicc: &Action) -> Action {
    let mut probe = Action {
        name: "probe",
        output: Output::WithDeviceSource,
        place: Place::ThisMachine,
        caching: Caching::Never,
        ..cicc.clone()
    };
    // These are the flags that nvcc passes for LTO IR with the least optimisation.
    let least = if context.plan.version() >= Some(HAS_FAST_COMPILE) {
        "--Ofast-compile=max"
    } else {
        "-O0"
    };
    let command = &mut probe.command;
    command
        .args
        .extend(["-lto", least].map(|flag| Arg::Text(flag.into())));

    let plan = context.plan;
    if plan
        .file_of_kind(&command.writes, Kind::DeviceSource)
        .is_none()
    {
        for &(flag, file) in &plan.flags_for_device_source {
            command.args.push(Arg::Text(flag.into()));
            command.args.push(Arg::Path("".into(), file));
            command.writes.push(file);
        }
    }
    probe
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::Example;
    use crate::nvcc::plan::Tool;

    #[test]
    fn only_line_information_among_the_flags_for_positions_is_accepted() {
        for (flag, is_accepted) in [
            ("-O3", true),
            ("-generate-line-info", true),
            ("-g", false),
            ("-olto", false),
        ] {
            let mut example = Example::new(&[]);
            example.add_flag(Tool::Cicc, flag);
            let obstacle = obstacle(example.call().at(Tool::Cicc));
            assert_eq!(obstacle.is_none(), is_accepted, "{flag}");
        }
    }

    #[test]
    fn an_untested_toolkit_is_refused() {
        let mut example = Example::new(&[]);
        example.replace_flag("-D__CUDACC_VER_MAJOR__=12", "-D__CUDACC_VER_MAJOR__=14");
        let obstacle = obstacle(example.call().at(Tool::Cicc));
        assert!(obstacle.unwrap().contains("version"));
    }
}
