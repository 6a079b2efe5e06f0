"""Reads the sections, symbols and relocations of a 64-bit little-endian ELF file."""

from __future__ import annotations

import struct
from dataclasses import dataclass

MAGIC = b"\x7fELF\x02\x01"
SHT_STRTAB, SHT_RELA, SHT_NOBITS = 3, 4, 8
SHN_XINDEX = 0xFFFF
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")


@dataclass(frozen=True)
class Section:
    name: bytes
    kind: int
    flags: int
    size: int
    link: int
    info: int
    alignment: int
    data: bytes


@dataclass(frozen=True)
class Symbol:
    name: bytes
    info: int
    other: int
    section: int
    value: int
    size: int


@dataclass(frozen=True)
class Relocation:
    offset: int
    kind: int
    symbol: int
    addend: int


def string_at(table: bytes, offset: int) -> bytes:
    return table[offset : table.index(0, offset)]


class Elf:
    def __init__(self, content: bytes) -> None:
        self.machine, table, self.flags, count, names_index = struct.unpack_from("<18xH20xQI8xHH", content)
        # Numbers that are too large for the file's header stand in the first section's.
        large_count, large_names_index = struct.unpack_from("<32xQI", content, table)
        count = count or large_count
        names_index = large_names_index if names_index == SHN_XINDEX else names_index

        headers = list(SECTION_HEADER.iter_unpack(content[table : table + count * SECTION_HEADER.size]))
        (names_start,) = struct.unpack_from("<24xQ", content, table + names_index * SECTION_HEADER.size)
        self.sections: list[Section] = []
        for name_offset, kind, flags, _, start, size, link, info, alignment, _ in headers:
            name = string_at(content, names_start + name_offset)
            data = b"" if kind == SHT_NOBITS else content[start : start + size]
            self.sections.append(Section(name, kind, flags, size, link, info, alignment, data))

    def symbols(self, table: Section) -> list[Symbol]:
        names = self.sections[table.link].data
        return [Symbol(string_at(names, name), *rest) for name, *rest in struct.iter_unpack("<IBBHQQ", table.data)]


def relocations(table: Section) -> list[Relocation]:
    return [Relocation(*fields) for fields in struct.iter_unpack("<QIIq", table.data)]
