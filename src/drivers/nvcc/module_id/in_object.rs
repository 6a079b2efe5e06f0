//! This file finds the module id in a host object, in the places that the host's linkers and the
//! C++ runtime compare with other objects.
//!
//! cudafe++ gives an anonymous namespace a name with the id in it, so what stands in one gets global
//! symbols, and types whose names are compared as text. The names by which the CUDA runtime finds
//! the kernels stay as they are, because the fatbin has them too.

use std::collections::BTreeSet;
use std::ops::Range;

use bstr::ByteSlice;
use object::elf::SHF_ALLOC;
use object::{File, Object, ObjectSection, ObjectSymbol, SectionFlags};

use crate::base::os::concat;
use crate::plan::Artifact;

/// nvlink reads the id of a relocatable object from this section.
const ID_SECTION: &str = "__nv_module_id";

/// The symbols of the strings that `typeid` compares start with this.
const TYPE_NAME_PREFIX: &[u8] = b"_ZTS";

/// Whether another object could see a symbol that holds the id.
pub fn exports_id(object: &[u8], id: &[u8]) -> bool {
    File::parse(object).is_ok_and(|file| {
        let mut global = file.symbols().filter(|symbol| !symbol.is_local());
        global.any(|symbol| symbol.name_bytes().is_ok_and(|name| name.contains_str(id)))
    })
}

/// The offsets at which the id stands in the object's symbols, its types' names and its debug
/// information. `None` if the object is not understood.
pub fn places_of_id(object: &Artifact, id: &[u8]) -> Option<BTreeSet<usize>> {
    let file = File::parse(object.bytes()).ok()?;
    let mut places = Vec::new();
    for section in file.sections() {
        let SectionFlags::Elf { sh_flags, .. } = section.flags() else {
            return None;
        };
        let is_loaded = sh_flags.contains(SHF_ALLOC);
        if !is_loaded || section.name() == Ok(ID_SECTION) {
            places.extend(section.file_range().map(|(start, size)| range(start, size)));
        }
    }
    for symbol in file.symbols() {
        if symbol.name_bytes().ok()?.starts_with(TYPE_NAME_PREFIX)
            && let Some(index) = symbol.section_index()
        {
            let (start, _) = file.section_by_index(index).ok()?.file_range()?;
            places.push(range(start + symbol.address(), symbol.size()));
        }
    }

    // `__PRETTY_FUNCTION__` spells the namespace with `::` after it, which no mangled name has.
    let mut offsets = object.offsets_of(&concat(&[id, b"::"]));
    let everywhere = object.offsets_of(id);
    for place in places {
        offsets.extend(everywhere.range(place));
    }
    Some(offsets)
}

fn range(start: u64, size: u64) -> Range<usize> {
    start as usize..start.saturating_add(size) as usize
}
