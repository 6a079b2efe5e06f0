"""Says how an object differs from the one that plain nvcc made, in its host code and its device code."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import elf
from elf import Elf
from elf_parts import FATBIN_SECTIONS, Dissection
from module_ids import holds_process_id, without_process_ids


def cuobjdump() -> str:
    search_path = os.pathsep.join([str(Path(os.environ["NVCC"]).parent), *os.get_exec_path()])
    if not (program := shutil.which("cuobjdump", path=search_path)):
        raise SystemExit("comparing device code needs cuobjdump, beside nvcc or on PATH")
    return program


def differences(expected: Path, actual: Path) -> list[str]:
    """Returns the names of the parts that differ."""
    if not expected.exists() or not actual.exists():
        return ["only one of the builds has this file"]
    contents = expected.read_bytes(), actual.read_bytes()
    if contents[0] == contents[1]:
        return []
    if not all(content.startswith(elf.MAGIC) for content in contents):
        return ["content"] if parts_of(contents[0]) != parts_of(contents[1]) else []
    first, second = map(Elf, contents)
    found = differing_parts(Dissection(first).parts(), Dissection(second).parts())
    if fatbins(first) != fatbins(second):
        found += device_differences(expected, actual)
    return found


def fatbins(file: Elf) -> list[bytes]:
    return [section.data for section in file.sections if section.name in FATBIN_SECTIONS]


def device_differences(expected: Path, actual: Path) -> list[str]:
    """Compares the images in two fatbins whose bytes differ. Only a process id in an image excuses that."""
    first, second = device_images(expected), device_images(actual)
    if first.keys() != second.keys():
        return ["the list of device images"]
    found = []
    for name in first:
        found += [f"{name}: {part}" for part in differing_parts(parts_of(first[name]), parts_of(second[name]))]
    if not found and not any(map(holds_process_id, first.values())):
        return ["the fatbin"]
    return found


def device_images(path: Path) -> dict[str, bytes]:
    """Returns an object's cubins and PTX, decompressed, under names such as `1.sm_90.cubin`."""
    with tempfile.TemporaryDirectory() as directory:
        # cuobjdump names the images after the file.
        Path(directory, "object.o").symlink_to(path.absolute())
        for kind in ("--extract-elf", "--extract-ptx"):
            subprocess.run([cuobjdump(), kind, "all", "object.o"], cwd=directory, capture_output=True)
        images = (image for image in Path(directory).iterdir() if image.name != "object.o")
        return {re.sub(r"^object\.", "", image.name): image.read_bytes() for image in images}


def parts_of(image: bytes) -> Mapping[str, object]:
    if image.startswith(elf.MAGIC):
        return Dissection(Elf(image)).parts()
    return {"text": without_process_ids(image)}


def differing_parts(expected: Mapping[str, object], actual: Mapping[str, object]) -> list[str]:
    return [name for name in {**expected, **actual} if expected.get(name) != actual.get(name)]
