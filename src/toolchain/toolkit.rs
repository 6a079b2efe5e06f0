//! Identifies the toolkit's own programs. `nvcc --version` would not do, since people mix the
//! programs of several versions.

use bstr::{BString, ByteSlice};

use super::identity::Identity;
use super::inquiry::Inquiry;
use super::site::Site;
use super::{link_inputs, loaded, named_files};
use crate::base::bypass::Bypass;
use crate::base::files;
use crate::base::os::{as_bytes, concat};
use crate::host::flags;
use crate::nvcc::plan::{Stage, Tool};

/// How the names begin of the files that cicc, tileiras and nvlink load by themselves.
const DATA_FILES: &[&str] = &["libdevice", "libnvvm.so"];

pub fn identify(site: &Site, stage: &Stage, flags: &[BString]) -> Result<Identity, Bypass> {
    let mut inquiry = Inquiry::new(site);
    let program = inquiry.add_program(&stage.program)?;
    inquiry.require_toolkit_program(as_bytes(&program))?;
    loaded::add_preloads(&mut inquiry, &program)?;
    inquiry.identity.program = program;
    if stage.tool == Tool::Tileiras {
        inquiry.add_program(b"ptxas")?;
    }
    for directory in data_directories(site, stage) {
        add_data_files(&mut inquiry, &directory)?;
    }
    let all_flags = named_files::add(&mut inquiry, flags)?;
    flags::check_toolkit(&all_flags)?;
    if stage.tool == Tool::Nvlink {
        link_inputs::add(&mut inquiry, &all_flags)?;
    }
    Ok(inquiry.finish())
}

fn data_directories(site: &Site, stage: &Stage) -> Vec<BString> {
    let mut directories = Vec::new();
    if let Some(nvvm) = stage.joined_value_of("-nvvmpath=") {
        directories.extend([concat(&[nvvm, b"/lib64"]), concat(&[nvvm, b"/libdevice"])]);
    }
    if !matches!(stage.tool, Tool::Cicc | Tool::Tileiras) {
        return directories;
    }
    // cicc reads the libdevice beside it, unless the variable names another.
    let variable = |name| site.tool_env.get(name).map(|value| value.as_bytes());
    let own_directory = stage.program.rsplit_once_str("/").map(|(parent, _)| parent);
    if let Some(directory) = own_directory.or(variable("CICC_PATH")) {
        directories.push(concat(&[directory, b"/../libdevice"]));
    }
    directories.extend(variable("NVVMIR_LIBRARY_DIR").map(Into::into));
    if stage.tool == Tool::Tileiras {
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
