//! This file keeps the global symbols of two objects apart, although they share a module id.
//!
//! The host side of a kernel in an anonymous namespace is a global symbol with the id in its name.
//! nvcc ends the id in a process id so that such symbols never clash. A repeatable id must survive
//! edits, so two different objects can have the same one. The names that the linker sees therefore
//! get digits from the object's own content. Nothing outside the object can refer to those symbols,
//! and the names by which the runtime finds the kernels are data, which stays as it is.

use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSymbol, Symbol};

use super::module_id;
use crate::digest::Digest;

/// The object with its own digits in every symbol that holds `id`. `None` if it needs no change.
pub fn distinguish(object: &[u8], id: &[u8]) -> Option<Vec<u8>> {
    let file = object::File::parse(object).ok()?;
    let holds_id = |symbol: &Symbol| symbol.name_bytes().is_ok_and(|name| name.contains_str(id));
    let named: Vec<Symbol> = file.symbols().filter(holds_id).collect();
    // An undefined symbol shows that some other file knows the id.
    if !named.iter().any(Symbol::is_global) || named.iter().any(Symbol::is_undefined) {
        return None;
    }
    let (start, length) = file.section_by_name(".strtab")?.file_range()?;
    let names = start as usize..(start + length) as usize;
    let own_id = module_id::with_digits_from(id, Digest::of(object))?;
    let mut changed = object.to_vec();
    let renamed = object.get(names.clone())?.replace(id, own_id);
    changed[names].copy_from_slice(&renamed);
    Some(changed)
}
