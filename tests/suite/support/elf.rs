//! This file takes a host object apart, so that two can be compared.
//!
//! Their bytes cannot be compared, because the symbol table and the debug information hold the
//! names of nvcc's temporary files. Only those names, and the offsets that they move, are left out.

use std::fmt::Write;
use std::path::Path;

use bstr::BString;
use object::read::elf::ElfFile64;
use object::{Architecture, Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget};

use super::dwarf;
use super::system::text;

type Elf<'a> = ElfFile64<'a, Endianness>;

/// Returns the object's parts by name, or `None` if the file is no host object.
pub fn observe_host_object(path: &Path, bytes: &[u8]) -> Option<Vec<(String, BString)>> {
    let elf = Elf::parse(bytes).ok()?;
    let is_device_code =
        elf.architecture() == Architecture::Unknown || elf.section_by_name(".nv.info").is_some();
    if is_device_code {
        return None;
    }
    let mut parts = vec![
        ("symbols".into(), symbols(&elf)),
        ("section headers".into(), section_headers(&elf)),
    ];
    for (index, section) in elf.sections().enumerate() {
        let name = section.name().unwrap();
        // The relocations of code and data are sections too, and are compared here as bytes.
        if !is_decoded(name) {
            parts.push((format!("{index} {name}"), section.data().unwrap().into()));
        }
    }
    let mut section_names = elf.sections().map(|section| section.name().unwrap());
    if section_names.any(|name| name.starts_with(".debug_info")) {
        parts.push(("DWARF".into(), dwarf::listing(path).into()));
        parts.push(("DWARF relocations".into(), dwarf_relocations(&elf)));
    }
    Some(parts)
}

/// Whether a section is compared by what it means, and not by its bytes.
fn is_decoded(section: &str) -> bool {
    section.contains(".debug_") || section.ends_with("symtab") || section.ends_with("strtab")
}

fn symbols(elf: &Elf) -> BString {
    let mut listing = String::new();
    for symbol in elf.symbols() {
        let name = dwarf::without_temporary_path(&text(symbol.name_bytes().unwrap()));
        let place = (symbol.section(), symbol.address(), symbol.size());
        writeln!(listing, "{name} {place:?} {:?}", symbol.flags()).unwrap();
    }
    listing.into()
}

fn section_headers(elf: &Elf) -> BString {
    let mut listing = String::new();
    for section in elf.sections() {
        let name = section.name().unwrap();
        // `.bss` has a size but no bytes.
        let size = (!is_decoded(name)).then(|| section.size());
        let alignment = section.align();
        writeln!(listing, "{name} {size:?} {alignment} {:?}", section.flags()).unwrap();
    }
    listing.into()
}

/// readelf applies these relocations, but does not say which symbol or section each refers to.
fn dwarf_relocations(elf: &Elf) -> BString {
    let mut listing = String::new();
    for section in elf.sections() {
        let name = section.name().unwrap();
        if !is_decoded(name) {
            continue;
        }
        for (_, relocation) in section.relocations() {
            let target = relocation.target();
            let is_string = is_debug_string(elf, target);
            // The line table has a string for each directory, so their number depends on TMPDIR.
            if is_string && name.ends_with(".debug_line") {
                continue;
            }
            let addend = (!is_string).then(|| relocation.addend());
            let kind = relocation.flags();
            writeln!(listing, "{name} {kind:?} {target:?} {addend:?}").unwrap();
        }
    }
    listing.into()
}

fn is_debug_string(elf: &Elf, target: RelocationTarget) -> bool {
    let RelocationTarget::Symbol(index) = target else {
        return false;
    };
    let Some(section) = elf.symbol_by_index(index).unwrap().section_index() else {
        return false;
    };
    let name = elf.section_by_index(section).unwrap().name().unwrap();
    name.ends_with(".debug_str") || name.ends_with(".debug_line_str")
}
