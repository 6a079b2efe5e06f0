//! Finds the program of each stage, and identifies it by its content and by the content of all
//! that it runs, loads or is told to read.

mod host_compiler;
mod identity;
mod inquiry;
mod installation;
mod link_inputs;
mod loaded;
mod named_files;
pub mod nvcc;
mod probes;
mod site;
mod toolkit;
mod wrapper;

use std::collections::HashMap;

use bstr::BString;

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{as_path, without_extension};
use crate::host::flags;
use crate::nvcc::plan::{Arg, Plan, Stage, Tool};
use host_compiler::Question;
pub use identity::{HostCompiler, Identity, Wrapper};
pub use named_files::check_none_was_written;
pub use probes::Probes;
pub use site::{Query, Reply, Site};
pub use wrapper::is_opaque_script;

/// The passes over a source differ only in these flags, so one probe serves them all.
const PER_PASS_FLAGS: &[&str] = &["-D", "-U", "-include"];

/// The identity of each stage's program, in the order of the stages.
pub fn identify(site: &Site, plan: &Plan) -> Result<Vec<Identity>, Bypass> {
    let mut probed: HashMap<Question, Identity> = HashMap::new();
    let mut identities = Vec::new();
    for stage in &plan.stages {
        let flags = passed_flags(stage);
        let identity = match stage.tool {
            Tool::Depfile => Identity::default(),
            Tool::Preprocess | Tool::Host => {
                let question = question_for(stage, &flags);
                if !probed.contains_key(&question) {
                    probed.insert(question.clone(), host_compiler::identify(site, &question)?);
                }
                host_compiler::for_pass(site, probed[&question].clone(), &flags)?
            }
            _ => toolkit::identify(site, stage, &flags)?,
        };
        // A pipe could be read only once, and there are several passes.
        if let Some(source) = stage.source()
            && !site.view.cwd.join(as_path(source)).is_file()
        {
            return Err(Reason::SpecialFile.because(format!("{source} is no regular file")));
        }
        identities.push(identity);
    }
    Ok(identities)
}

fn question_for(stage: &Stage, flags: &[BString]) -> Question {
    let source = stage.source().filter(|_| !stage.has("-x"));
    Question {
        name: stage.program.clone(),
        flags: flags::without(&flags::without_side_files(flags), PER_PASS_FLAGS),
        extension: source.map(|source| source[without_extension(source).len()..].into()),
    }
}

/// The stage's arguments without its mode, its source and its output.
fn passed_flags(stage: &Stage) -> Vec<BString> {
    // The source stands before the final `-o FILE`.
    let source_index = stage.source().map(|_| stage.args.len() - 3);
    let mut flags = Vec::new();
    for (index, arg) in stage.args.iter().enumerate() {
        let Arg::Text(text) = arg else { continue };
        let is_mode = stage.runs_host_compiler() && (text == "-E" || text == "-c");
        let is_output = text == "-o" && matches!(stage.args.get(index + 1), Some(Arg::Path(..)));
        if !is_mode && !is_output && Some(index) != source_index {
            flags.push(text.clone());
        }
    }
    flags
}
