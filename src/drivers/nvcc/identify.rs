//! This file identifies nvcc and the program of each stage. nvcc itself is in no stage's key, since its
//! dry run says all that it does, but a record must notice when it changes.

use std::fs;

use bstr::{BStr, BString, ByteSlice};

use super::tools::{CICC, DEPFILE_WRITER, NVLINK, TILEIRAS};
use super::{link_inputs, tools};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{Env, as_bytes, as_path, concat, is_script};
use crate::base::{files, words};
use crate::drivers::common::inquiry::Inquiry;
use crate::drivers::common::toolkit;
use crate::drivers::gcc;
use crate::drivers::ptxas::stage::PTXAS;
use crate::engine::Site;
use crate::inputs::observer::Observer;
use crate::inputs::read_regular_file;
use crate::plan::{Identity, Plan, Stage};

/// Nothing is known of how the programs of an older toolkit behave.
const OLDEST_VERSION: (u32, u32) = (11, 8);

/// How the names begin of the files that cicc, tileiras and nvlink load by themselves.
const DATA_FILES: &[&str] = &["libdevice", "libnvvm.so"];

/// The identity of each stage's program, in the order of the stages.
pub fn programs(site: Site, plan: &Plan) -> Result<Vec<Identity>, Bypass> {
    let mut host_compilers = gcc::identify::Identifier::new(site);
    let identify = |stage: &Stage| {
        if let Some(source) = stage.source() {
            gcc::identify::check_source(site.view.cwd, source)?;
        }
        if stage.tool == DEPFILE_WRITER {
            Ok(Identity::default())
        } else if gcc::tools::runs_in(stage) {
            host_compilers.identify(stage)
        } else {
            toolkit_program(site, stage)
        }
    };
    plan.stages.iter().map(identify).collect()
}

fn toolkit_program(site: Site, stage: &Stage) -> Result<Identity, Bypass> {
    let mut inquiry = toolkit::inquire(site, stage)?;
    if stage.tool == TILEIRAS {
        inquiry.add_program(PTXAS.name.as_bytes())?;
    }
    for directory in data_directories(site, stage) {
        add_data_files(&mut inquiry, &directory)?;
    }
    let flags = toolkit::add_flags(&mut inquiry, stage)?;
    if stage.tool == NVLINK {
        link_inputs::add(&mut inquiry, &flags)?;
    }
    Ok(inquiry.finish())
}

fn data_directories(site: Site, stage: &Stage) -> Vec<BString> {
    let mut directories = Vec::new();
    if let Some(nvvm) = stage.joined_value_of("-nvvmpath=") {
        directories.extend([concat(&[nvvm, b"/lib64"]), concat(&[nvvm, b"/libdevice"])]);
    }
    if ![CICC, TILEIRAS].contains(&stage.tool) {
        return directories;
    }
    // cicc reads the libdevice beside it, unless the variable names another.
    let variable = |name| site.env.get(name).map(|value| value.as_bytes());
    let own_directory = stage.program.rsplit_once_str("/").map(|(parent, _)| parent);
    if let Some(directory) = own_directory.or(variable("CICC_PATH")) {
        directories.push(concat(&[directory, b"/../libdevice"]));
    }
    directories.extend(variable("NVVMIR_LIBRARY_DIR").map(Into::into));
    if stage.tool == TILEIRAS {
        let top = variable("TOP").unwrap_or_default();
        directories.push(concat(&[top, b"/nvvm/lib64"]));
        directories.push(concat(&[top, b"/lib"]));
    }
    directories
}

fn add_data_files(inquiry: &mut Inquiry, directory: &[u8]) -> Result<(), Bypass> {
    let children = files::children(&inquiry.observer.resolve(directory));
    let mut names: Vec<BString> = children
        .map(|child| as_bytes(&child.file_name()).into())
        .collect();
    names.retain(|name| DATA_FILES.iter().any(|start| name.starts_with_str(start)));
    names.sort();
    for name in names {
        let path = concat(&[directory, b"/", &name]);
        inquiry.add_tool(&name, &path)?;
        inquiry
            .identity
            .data_files
            .push(inquiry.observer.resolve(&path));
    }
    Ok(())
}

/// A script in nvcc's place could do anything around it, so only one that just hands over is
/// accepted. Debian's does.
pub fn observe_nvcc(site: Site<'_>) -> Result<Observer<'_>, Bypass> {
    let program = &site.call.request.program;
    let mut inquiry = Inquiry::new(site);
    inquiry.observer.tool(program);
    let mut real = program.clone();
    if is_script(as_path(program)) {
        let words = words::handed_over(&read_regular_file(site.view.cwd, program)?);
        real = match words.as_deref() {
            Some([path]) if path.starts_with(b"/") => path.clone(),
            _ => return Err(Reason::UnknownCompiler.because(format!("{program} is a script"))),
        };
        inquiry.observer.tool(&real);
    }
    toolkit::require_own_program(&inquiry, &real)?;
    Ok(inquiry.observer)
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
    let detail = match tools::version(plan) {
        Some(version) if version >= OLDEST_VERSION => return Ok(()),
        Some((major, minor)) => format!("CUDA {major}.{minor} is older than any that was tested"),
        // nvcc tells its version only to the host compiler.
        None if !plan.stages.iter().any(gcc::tools::runs_in) => return Ok(()),
        None => "nvcc does not give its version".into(),
    };
    Err(Reason::UnknownCompiler.because(detail))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::nvcc::testing::plan_of;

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
            let plan = plan_of(line.as_bytes(), false).unwrap();
            assert_eq!(check_version(&plan).is_ok(), is_accepted, "{major}.{minor}");
        }
    }
}
