//! This file replaces the content of one section in an object that the host compiler wrote.

use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionIndex, pod};

use crate::plan::Piece;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The alignment of the table of section headers.
const TABLE_ALIGNMENT: usize = 8;

/// Returns the pieces of an object with `new` in the section that has the symbol `label`. Returns
/// `None` unless that section has `old_size`, and so holds nothing else.
pub fn replace_section<'a>(
    object: &[u8],
    label: &str,
    old_size: usize,
    new: &'a [u8],
) -> Option<Vec<Piece<'a>>> {
    let elf = Elf::parse(object).ok()?;
    let index = elf.symbol_by_name(label)?.section_index()?;
    let section = elf.section_by_index(index).ok()?;
    if section.data().ok()?.len() != old_size {
        return None;
    }
    let start = section.file_range()?.0 as usize;
    let old_end = start + old_size;
    if new.len() == old_size {
        return Some(vec![
            Piece::Old(0..start),
            Piece::New(new.into()),
            Piece::Old(old_end..object.len()),
        ]);
    }

    // A symbol behind the old content would have to move.
    let mut symbols = elf.symbols();
    if symbols.any(|symbol| symbol.section_index() == Some(index) && symbol.address() != 0) {
        return None;
    }
    let mut headers = elf.elf_section_table().iter().as_slice().to_vec();
    headers[index.0].sh_size.set(LittleEndian, new.len() as u64);
    let mut rest = Rest {
        pieces: Vec::new(),
        end: start + new.len(),
    };
    rest.add_sections_from(&elf, old_end, &mut headers)?;
    rest.pad(TABLE_ALIGNMENT);

    let mut file_header: FileHeader64<LittleEndian> = *elf.elf_header();
    file_header.e_shoff.set(LittleEndian, rest.end as u64);
    let file_header = pod::bytes_of(&file_header).to_vec();
    let earlier_sections = Piece::Old(file_header.len()..start);
    let mut pieces = vec![
        Piece::New(file_header.into()),
        earlier_sections,
        Piece::New(new.into()),
    ];
    pieces.extend(rest.pieces);
    pieces.push(Piece::New(pod::bytes_of_slice(&headers).to_vec().into()));
    Some(pieces)
}

/// What follows the replaced section.
struct Rest {
    pieces: Vec<Piece<'static>>,
    /// The offset in the new object at which the pieces end.
    end: usize,
}

impl Rest {
    /// Adds the sections that stood at `from` or later, and writes their new places into `headers`.
    /// Each goes to the next offset that suits its alignment, which is how clang lays them out.
    fn add_sections_from(
        &mut self,
        elf: &Elf,
        from: usize,
        headers: &mut [SectionHeader64<LittleEndian>],
    ) -> Option<()> {
        let mut later = Vec::new();
        for (index, header) in headers.iter_mut().enumerate() {
            let offset = header.sh_offset.get(LittleEndian) as usize;
            if offset >= from {
                let section = elf.section_by_index(SectionIndex(index)).ok()?;
                later.push((offset, section.data().ok()?.len(), header));
            }
        }
        // An empty section has the offset of the section that follows it.
        later.sort_by_key(|&(offset, size, _)| (offset, size));
        for (offset, size, header) in later {
            self.pad(header.sh_addralign.get(LittleEndian) as usize);
            header.sh_offset.set(LittleEndian, self.end as u64);
            self.pieces.push(Piece::Old(offset..offset + size));
            self.end += size;
        }
        Some(())
    }

    fn pad(&mut self, alignment: usize) {
        let aligned = self.end.next_multiple_of(alignment.max(1));
        self.pieces
            .push(Piece::New(vec![0; aligned - self.end].into()));
        self.end = aligned;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use super::*;
    use crate::plan::Artifact;

    /// An object with `data` under the label `data`, then the assembly `more`, and other sections.
    fn assembled(data: &[u8], more: &str) -> Vec<u8> {
        let bytes: String = data.iter().map(|byte| format!(".byte {byte}\n")).collect();
        let assembly = format!(
            ".section .first, \"a\"\ndata:\n{bytes}{more}\n.section .empty, \"a\"\n.balign 4\n\
             .bss\n.balign 32\n.zero 9\n.data\n.balign 64\n.quad data\n"
        );
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("a.s"), assembly).unwrap();
        let mut command = Command::new("cc");
        command.args(["-c", "a.s"]).current_dir(&directory);
        assert!(command.status().unwrap().success());
        fs::read(directory.path().join("a.o")).unwrap()
    }

    fn sections(object: &[u8]) -> Vec<(String, u64, Vec<u8>)> {
        let elf = Elf::parse(object).unwrap();
        let described = elf.sections().map(|section| {
            let (offset, _) = section.file_range().unwrap_or_default();
            assert_eq!(offset % section.align().max(1), 0);
            let name = section.name().unwrap().to_owned();
            (name, section.size(), section.data().unwrap().to_vec())
        });
        described.collect()
    }

    #[test]
    fn the_sections_are_those_that_the_assembler_would_write() {
        let old = [0; 40];
        let object = assembled(&old, "");
        for length in [1, 40, 41, 300] {
            let new = vec![7; length];
            let pieces = replace_section(&object, "data", old.len(), &new).unwrap();
            let replaced = Artifact::new(&object[..])
                .spliced(&pieces, Path::new("/"))
                .unwrap();
            assert_eq!(sections(replaced.bytes()), sections(&assembled(&new, "")));
        }
    }

    #[test]
    fn a_section_that_holds_anything_else_is_left_alone() {
        for (more, is_replaced) in [("", true), (".byte 0", false), ("behind:", false)] {
            let object = assembled(&[0; 8], more);
            let replaced = replace_section(&object, "data", 8, &[7; 16]);
            assert_eq!(replaced.is_some(), is_replaced, "{more}");
        }
    }
}
