"""Takes a host object or a cubin apart, into parts that are equal between two runs of nvcc.

The name of nvcc's temporary source and the process id in a module id are hidden. Debug information is left out, because
it holds both, and the build directory. All else stays: code, data, symbols, relocations and section headers.
"""

from __future__ import annotations

import bisect
import re

import elf
from elf import Elf, Relocation, Section, Symbol
from module_ids import holds_process_id, without_process_ids

FATBIN_SECTIONS = (b".nv_fatbin", b"__nv_relfatbin")
DEBUG_SECTION = re.compile(rb"(\.nv\.merc)?(\.rela?)?\.(nv_)?debug_")
TEMPORARY_SOURCE = re.compile(rb".*\.cudafe1\.cpp")
# With line information, ptxas names a section and a symbol after a hash of the PTX, and so of the module id.
PTX_HASH = re.compile(rb"(?<=^\.nv_debug_ptx_txt)\.\d+$")
# On x86-64, the addend of a relative reference from code is four bytes short of its target.
X86_64, R_X86_64_PC32, PC32_BIAS = 62, 2, 4


class Pieces:
    """A section whose data holds a process id, cut wherever something refers to it.

    A longer process id moves all data after it and changes the padding. So a place in such a section is given as the
    number of its piece, and the zeros that end a piece do not count.
    """

    def __init__(self, data: bytes, references: set[int]) -> None:
        self.starts = sorted({0, *references})
        ends = [*self.starts[1:], len(data)]
        self.originals = [data[start:end] for start, end in zip(self.starts, ends)]

    def contents(self) -> list[bytes]:
        return [without_process_ids(piece).rstrip(b"\0") for piece in self.originals]

    def place(self, offset: int) -> tuple[int, int]:
        number = bisect.bisect_right(self.starts, offset) - 1
        return number, offset - self.starts[number]

    def has_process_id_at(self, offset: int) -> bool:
        number, _ = self.place(offset)
        return holds_process_id(self.originals[number])


def stable_name(name: bytes) -> bytes:
    if TEMPORARY_SOURCE.fullmatch(name):
        return b""
    return without_process_ids(PTX_HASH.sub(b"", name))


def is_symbol_table(section: Section) -> bool:
    return section.name in (b".symtab", b".nv.merc.symtab")


def has_comparable_content(section: Section) -> bool:
    """Names are compared where they are used, and a fatbin is unpacked first."""
    return not (section.kind == elf.SHT_STRTAB or section.name in FATBIN_SECTIONS or DEBUG_SECTION.match(section.name))


class Dissection:
    def __init__(self, file: Elf) -> None:
        self.file = file
        sections = list(enumerate(file.sections))
        compared = [(index, section) for index, section in sections if has_comparable_content(section)]
        self.symbols = {index: file.symbols(section) for index, section in sections if is_symbol_table(section)}
        self.relocation_tables = [section for _, section in compared if section.kind == elf.SHT_RELA]
        self.pieces = {
            index: Pieces(section.data, self.references_to(index))
            for index, section in compared
            if holds_process_id(section.data)
        }

    def parts(self) -> dict[str, object]:
        parts: dict[str, object] = {"header": (self.file.machine, self.file.flags)}
        for index, section in enumerate(self.file.sections):
            name = stable_name(section.name).decode(errors="replace")
            header = (section.kind, section.flags, section.link, section.info, section.alignment)
            parts[f"section {index} {name}"] = (header, self.content(index, section))
        return parts

    def content(self, index: int, section: Section) -> object:
        if not has_comparable_content(section):
            return None
        if index in self.symbols:
            return [self.describe_symbol(symbol) for symbol in self.symbols[index]]
        if index in self.pieces:
            return self.pieces[index].contents()
        if section.kind == elf.SHT_RELA and self.pieces:
            return [self.describe_relocation(section, relocation) for relocation in elf.relocations(section)]
        return section.size, section.data

    def describe_symbol(self, symbol: Symbol) -> object:
        size_varies = symbol.section in self.pieces and self.pieces[symbol.section].has_process_id_at(symbol.value)
        size = None if size_varies else symbol.size
        return stable_name(symbol.name), symbol.info, symbol.other, self.place(symbol.section, symbol.value), size

    def describe_relocation(self, table: Section, relocation: Relocation) -> object:
        origin = self.place(table.info, relocation.offset)
        return origin, relocation.kind, relocation.symbol, self.place(*self.target(table, relocation))

    def place(self, section: int, offset: int) -> object:
        return section, self.pieces[section].place(offset) if section in self.pieces else offset

    def target(self, table: Section, relocation: Relocation) -> tuple[int, int]:
        """Returns the section and the offset in it that a relocation refers to."""
        symbol = self.symbols[table.link][relocation.symbol]
        bias = PC32_BIAS if (self.file.machine, relocation.kind) == (X86_64, R_X86_64_PC32) else 0
        return symbol.section, symbol.value + relocation.addend + bias

    def references_to(self, index: int) -> set[int]:
        places = [(symbol.section, symbol.value) for symbols in self.symbols.values() for symbol in symbols]
        for table in self.relocation_tables:
            places += [self.target(table, relocation) for relocation in elf.relocations(table)]
        return {offset for section, offset in places if section == index and offset >= 0}
