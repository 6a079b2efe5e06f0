//! This file identifies the CUDA toolkit's own programs. `nvcc --version` would not do, since people
//! mix the programs of several versions.

use bstr::{BString, ByteSlice};

use super::inquiry::Inquiry;
use super::{arguments, loaded, named_files};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{as_bytes, is_script};
use crate::engine::Site;
use crate::plan::Stage;

/// Every program of the toolkit prints this with its version.
pub const TOOLKIT_MARK: &str = "Cuda compilation tools";

/// These make one of the toolkit's own programs write or print more than the plan expects.
const SIDE_OUTPUTS: &[&str] = &[
    "-o",
    "--output-file*",
    "--list",
    "--xref",
    "--error_output",
    "--timing",
    "--create_pch",
    "--pch*",
    "--use_pch",
    "-keep",
    "--keep",
    "--keep-dir*",
    "-time*",
    "--time*",
    "-fdevice-time-trace*",
    "--fdevice-time-trace*",
    "--dump*",
    "-dump*",
    "--create*",
    "--embedded-fatbin*",
    "-h",
    "--help",
    "-V",
    "--version",
];

/// Begins the identity of a stage's program.
pub fn inquire<'a>(site: Site<'a>, stage: &Stage) -> Result<Inquiry<'a>, Bypass> {
    let mut inquiry = Inquiry::new(site);
    let program = inquiry.add_program(&stage.program)?;
    require_own_program(&inquiry, as_bytes(&program))?;
    loaded::add_preloads(&mut inquiry, &program)?;
    inquiry.identity.program = program;
    Ok(inquiry)
}

/// Adds the files that the stage's flags name. Returns the flags, with those of its option files.
pub fn add_flags(inquiry: &mut Inquiry, stage: &Stage) -> Result<Vec<BString>, Bypass> {
    let flags = arguments::flags_of(stage);
    inquiry.identity.must_not_write = named_files::possible_paths(&flags);
    let all_flags = named_files::add(inquiry, &flags)?;
    let has_side_output =
        |flag: &&BString| SIDE_OUTPUTS.iter().any(|it| arguments::matches(flag, it));
    match all_flags.iter().find(has_side_output) {
        Some(flag) => Err(Reason::SideOutput.at(flag)),
        None => Ok(all_flags),
    }
}

/// Refuses a script or a dispatcher under the name of one of the toolkit's programs. It could run
/// anything, depending on anything.
pub fn require_own_program(inquiry: &Inquiry, program: &[u8]) -> Result<(), Bypass> {
    if inquiry.holds_text(program, TOOLKIT_MARK) && !is_script(&inquiry.observer.resolve(program)) {
        return Ok(());
    }
    let detail = format!("{} is not one of NVIDIA's own programs", program.as_bstr());
    Err(Reason::UnknownCompiler.because(detail))
}

/// The architecture that a stage works for, or an empty string if it has none.
pub fn target_of(stage: &Stage) -> String {
    let joined = || {
        ["-arch=", "--arch=", "--gpu-name="]
            .iter()
            .find_map(|it| stage.joined_value_of(it))
    };
    let target = stage
        .value_of("-arch")
        .map(|value| &value[..])
        .or_else(joined);
    target.unwrap_or_default().to_str_lossy().into()
}
