//! This file makes the *probe*: a run of cicc that does little but its front end. It shows what the
//! whole of cicc would work on.

use std::ops::RangeInclusive;

use bstr::BString;

use super::recorded_positions;
use super::tools::{self, CICC, DEVICE_SOURCE};
use crate::plan::{
    Action, Arg, Aside, CANONICAL_PREFIX, Caching, Context, Decision, File, Place, Plan, Stage,
};

const TESTED_VERSIONS: RangeInclusive<(u32, u32)> = (12, 0)..=(13, 5);
/// The first version whose cicc has `--Ofast-compile`.
const HAS_FAST_COMPILE: (u32, u32) = (12, 8);

/// nvcc passes these to cicc, except under `-ptx`. cicc needs them all to write a device source.
const DEVICE_SOURCE_FLAGS: [(&str, &str); 3] = [
    ("--gen_c_file_name", ".cudafe1.c"),
    ("--stub_file_name", ".cudafe1.stub.c"),
    ("--gen_device_file_name", ".cudafe1.gpu"),
];

/// Adds the files that a probe writes, for a plan in which cicc writes no device source.
pub fn add_spare_files(plan: &mut Plan) {
    let lacks_them =
        |stage: &Stage| stage.tool == CICC && plan.file_in(&stage.writes, DEVICE_SOURCE).is_none();
    if plan.stages.iter().any(lacks_them) {
        for (_, ending) in DEVICE_SOURCE_FLAGS {
            let name = spare_name(ending);
            plan.add_file(File {
                path: name.clone(),
                format: tools::format_of(&name),
                name,
                is_output: false,
            });
        }
    }
}

fn spare_name(ending: &str) -> BString {
    format!("{CANONICAL_PREFIX}spare{ending}").into()
}

/// Has cicc's outcome hold the device source as its aside, if cicc writes one.
pub fn keeping_device_source(plan: &Plan, cicc: Action) -> Action {
    let aside = plan
        .file_in(&cicc.command.writes, DEVICE_SOURCE)
        .map(|file| Aside {
            name: plan.files[file].name.clone(),
            has_line_markers: true,
        });
    Action { aside, ..cicc }
}

/// Refuses a stage if a probe would not show what its cicc does.
pub fn check(context: Context) -> Decision {
    let version = tools::version(context.plan);
    let mut position_flags = recorded_positions::position_flags(context.stage());
    if !version.is_some_and(|version| TESTED_VERSIONS.contains(&version)) {
        Err("the probe has not been tested with this version of CUDA".into())
    } else if let Some(flag) = position_flags.find(|flag| *flag != "-generate-line-info") {
        Err(format!("cicc has the flag {flag}"))
    } else if let Some(flag) = &context.tool().flag_with_file {
        Err(format!("cicc's argument {flag} names a file"))
    } else {
        Ok(())
    }
}

/// The probe with the same inputs as the real action `cicc`. It writes IR in place of the PTX.
pub fn action(context: Context, cicc: &Action) -> Action {
    let mut probe = Action {
        name: "probe",
        place: Place::ThisMachine,
        caching: Caching::Never,
        ..cicc.clone()
    };
    // These are the flags that nvcc passes for LTO IR with the least optimisation.
    let least = if tools::version(context.plan) >= Some(HAS_FAST_COMPILE) {
        "--Ofast-compile=max"
    } else {
        "-O0"
    };
    let command = &mut probe.command;
    command
        .args
        .extend(["-lto", least].map(|flag| Arg::Text(flag.into())));

    let plan = context.plan;
    if plan.file_in(&command.writes, DEVICE_SOURCE).is_none() {
        for (flag, ending) in DEVICE_SOURCE_FLAGS {
            let name = spare_name(ending);
            if let Some(file) = plan.files.iter().position(|file| file.name == name) {
                command.args.push(Arg::Text(flag.into()));
                command.args.push(Arg::Path("".into(), file));
                command.writes.push(file);
            }
        }
    }
    keeping_device_source(plan, probe)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::Example;

    #[test]
    fn only_line_information_among_the_flags_for_positions_is_accepted() {
        for (flag, is_accepted) in [
            ("-O3", true),
            ("-generate-line-info", true),
            ("-g", false),
            ("-olto", false),
        ] {
            let mut example = Example::new(&[]);
            example.add_flag(CICC, flag);
            let decision = check(example.call().at(CICC));
            assert_eq!(decision.is_ok(), is_accepted, "{flag}");
        }
    }

    #[test]
    fn an_untested_toolkit_is_refused() {
        let mut example = Example::new(&[]);
        example.replace_flag("-D__CUDACC_VER_MAJOR__=12", "-D__CUDACC_VER_MAJOR__=14");
        let decision = check(example.call().at(CICC));
        assert!(decision.unwrap_err().contains("version"));
    }
}
