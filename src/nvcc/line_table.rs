//! This file reads which sources the line tables of a cubin name. When nvlink of CUDA 12 generates
//! code, it looks those files up, and writes their timestamps into the tables.

use std::collections::BTreeSet;

use bstr::BString;
use gimli::{AttributeValue, DebugLine, DebugLineOffset, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

use crate::base::os::concat;

const ADDRESS_BYTES: u8 = 8;

/// `None` if the cubin or one of its tables is not understood.
pub fn source_files(cubin: &[u8]) -> Option<BTreeSet<BString>> {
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
