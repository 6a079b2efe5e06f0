//! Identifies nvcc itself. It is in no stage's key, since its dry run says all that it does, but a
//! record must notice when it changes.

use std::fs;

use bstr::{BStr, BString, ByteSlice};

use super::inquiry::Inquiry;
use super::site::Site;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{Env, as_path, concat, is_script};
use crate::base::script;
use crate::inputs::observer::{Observations, Observer};
use crate::inputs::read_regular_file;
use crate::nvcc::plan::{Plan, Stage};

/// Nothing is known of how the programs of an older toolkit behave.
const OLDEST_VERSION: (u32, u32) = (11, 8);

/// A script in nvcc's place could do anything around it, so only one that just hands over is
/// accepted. Debian's does.
pub fn observe_program(site: &Site, program: &BString) -> Result<Observations, Bypass> {
    let mut inquiry = Inquiry::new(site);
    inquiry.observer.tool(program);
    let mut real = program.clone();
    if is_script(as_path(program)) {
        let words = script::handed_over(&read_regular_file(site.view.cwd, program)?);
        real = match words.as_deref() {
            Some([path]) if path.starts_with(b"/") => path.clone(),
            _ => return Err(Reason::UnknownCompiler.because(format!("{program} is a script"))),
        };
        inquiry.observer.tool(&real);
    }
    inquiry.require_toolkit_program(&real)?;
    Ok(inquiry.finish().observed)
}

/// `variables` are those that the dry run printed.
pub fn observe_profile(observer: &mut Observer, variables: &Env) -> Result<(), Bypass> {
    let silent = || Reason::UnknownCompiler.because("nvcc does not say where it is");
    let directory = variables.get("_HERE_").ok_or_else(silent)?;
    let profile = concat(&[directory, b"/nvcc.profile"]);
    observer.tool(&profile);
    let text = fs::read(observer.resolve(&profile)).unwrap_or_default();
    if let Some(name) = foreign_variable(&text, variables) {
        observer.distrust(format!("nvcc.profile expands the variable {name}"));
    }
    Ok(())
}

/// A variable that the profile expands, and that neither the profile nor nvcc has set.
fn foreign_variable<'a>(profile: &'a [u8], set: &Env) -> Option<&'a BStr> {
    let expansions = profile.split_str("$(").skip(1);
    let names = expansions.filter_map(|rest| rest.split_str(")").next());
    let mut foreign = names.filter(|name| !name.starts_with(b"_") && set.get(name).is_none());
    foreign.next().map(BStr::new)
}

pub fn check_version(plan: &Plan) -> Result<(), Bypass> {
    let detail = match plan.version() {
        Some(version) if version >= OLDEST_VERSION => return Ok(()),
        Some((major, minor)) => format!("CUDA {major}.{minor} is older than any that was tested"),
        // nvcc tells its version only to the host compiler.
        None if !plan.stages.iter().any(Stage::runs_host_compiler) => return Ok(()),
        None => "nvcc does not give its version".into(),
    };
    Err(Reason::UnknownCompiler.because(detail))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nvcc::dryrun::DryRun;

    #[test]
    fn a_profile_may_expand_only_its_own_variables_and_nvccs() {
        let mut set = Env::default();
        set.set("TOP", "/cuda");
        let own = "TOP = $(_HERE_)/..\nINCLUDES += -I$(TOP)\n";
        assert_eq!(foreign_variable(own.as_bytes(), &set), None);
        let foreign = format!("{own}INCLUDES += -I$(SITE)\n");
        assert_eq!(foreign_variable(foreign.as_bytes(), &set).unwrap(), "SITE");
    }

    #[test]
    fn a_toolkit_older_than_the_oldest_tested_is_refused() {
        for (major, minor, is_accepted) in
            [(10, 2, false), (11, 7, false), (11, 8, true), (12, 0, true)]
        {
            let line = format!(
                "#$ gcc -c -x c -D__CUDACC_VER_MAJOR__={major} -D__CUDACC_VER_MINOR__={minor} a.c -o a.o"
            );
            let lines = DryRun::parse(line.as_bytes()).unwrap().lines;
            let plan = Plan::new(lines, b"/tmp", false).unwrap();
            assert_eq!(check_version(&plan).is_ok(), is_accepted, "{major}.{minor}");
        }
    }
}
