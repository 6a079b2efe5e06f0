//! This file makes the action of nvlink, which joins the relocatable device code of objects and
//! libraries for one architecture. Under `-dlto` it also generates all the code.
//!
//! It reads the user's files where they are. Their digests come with the tool's identity.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::BString;
use gimli::{AttributeValue, DebugLine, DebugLineOffset, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{as_path, concat};
use crate::drivers::common::whole;
use crate::drivers::nvcc::tools::LINKED_MODULES;
use crate::drivers::ptxas::timestamps::SourceTimestamps;
use crate::inputs::stamp::Stamp;
use crate::plan::{Action, Context, Files, NewEntry, Proviso};

pub fn action(context: Context, inputs: Files) -> Action {
    let proviso = Arc::new(LinkedSources);
    context.keyed(context.action(inputs), |key| key.proviso = Some(proviso))
}

/// Under nvcc, the run for each architecture merges its list of modules into one file. Here each
/// run writes its own, so that they can run side by side. One will do for all if they are equal.
pub fn check_module_lists(context: Context, inputs: &Files) -> Result<(), Bypass> {
    let is_list = |file: usize| context.format_of(file) == LINKED_MODULES;
    let lists = inputs.iter().filter(|(file, _)| is_list(*file));
    let digests: Vec<_> = lists.map(|(_, list)| list.digest()).collect();
    if digests.windows(2).any(|pair| pair[0] != pair[1]) {
        return Err(Reason::UnknownStage.because("the architectures link different objects"));
    }
    Ok(())
}

/// When nvlink of CUDA 12 generates code, it looks up the sources, and writes their timestamps into the
/// line tables. Only its output shows which sources those are.
struct LinkedSources;

impl Proviso for LinkedSources {
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String> {
        let NewEntry {
            view, outcome, run, ..
        } = *entry;
        let outputs = outcome.files.iter().map(|(_, file)| file.bytes());
        let mut timestamps = Vec::new();
        for cubin in outputs.filter(|bytes| whole::is_elf(bytes)) {
            let sources = source_files(cubin).ok_or("a line table has an unknown form")?;
            for source in sources {
                let path = view.cwd.join(as_path(&source));
                let is_settled = |stamp| view.digests.clocks.is_settled(&path, stamp, run.started);
                if !Stamp::of(&path).is_none_or(is_settled) {
                    return Err(format!("{source} changed during the link"));
                }
                timestamps.push(view.timestamp(&view.bases.portable(&source)));
            }
        }
        SourceTimestamps(timestamps).complete(entry)
    }
}

/// The sources that the line tables of a cubin name. `None` if the cubin or one of its tables is
/// not understood.
fn source_files(cubin: &[u8]) -> Option<BTreeSet<BString>> {
    const ADDRESS_BYTES: u8 = 8;
    let cubin = object::File::parse(cubin).ok()?;
    let mut files = BTreeSet::new();
    let Some(section) = cubin.section_by_name(".debug_line") else {
        return Some(files);
    };
    let data = section.data().ok()?;
    let tables = DebugLine::new(data, LittleEndian);
    let mut offset = 0;
    while offset < data.len() {
        let table = tables.program(DebugLineOffset(offset), ADDRESS_BYTES, None, None);
        let table = table.ok()?;
        let header = table.header();
        for file in header.file_names() {
            let name = text(file.path_name())?;
            files.insert(match file.directory(header) {
                Some(directory) if !name.starts_with(b"/") => {
                    concat(&[text(directory)?, b"/", name])
                }
                _ => name.into(),
            });
        }
        offset += usize::from(header.format().initial_length_size()) + header.unit_length();
    }
    Some(files)
}

fn text(value: AttributeValue<EndianSlice<'_, LittleEndian>>) -> Option<&[u8]> {
    match value {
        AttributeValue::String(text) => Some(text.slice()),
        _ => None,
    }
}
