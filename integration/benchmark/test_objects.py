"""Shows that the comparison of objects accepts a second run of nvcc, and finds a change of any one constant.

It needs NVCC and cuobjdump: `python3 -m unittest discover integration/benchmark`.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from module_ids import holds_process_id, without_process_ids
from objects import differences

# With no external definition, the module id ends in a process id. The anonymous namespace brings it into names.
SOURCE = """
#include <cstdio>
namespace {
__device__ int table[] = {1, DEVICE_DATA};
__global__ void kernel(int *p) { *p = *p * DEVICE_CODE + table[p[1]]++; }
}
template <int N> void launch(int *p) { kernel<<<HOST_CODE, N>>>(p); printf("%d " HOST_DATA, N); }
template void launch<32>(int *);
"""
CONSTANTS = {"DEVICE_CODE": "3", "DEVICE_DATA": "3", "HOST_CODE": "3", "HOST_DATA": '"3"'}


class Comparison(unittest.TestCase):
    def compile(self, directory: Path, name: str, **changes: str) -> Path:
        macros = [f"-D{macro}={value}" for macro, value in (CONSTANTS | changes).items()]
        command = [os.environ["NVCC"], "-arch=sm_80", "-Xfatbin=-compress-all", *macros, "-c", "a.cu", "-o", name]
        subprocess.run(command, cwd=directory, check=True)
        return directory / name

    def test_only_a_real_change_is_a_difference(self) -> None:
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (directory / "a.cu").write_text(SOURCE)
        original = self.compile(directory, "original.o")
        self.assertTrue(holds_process_id(original.read_bytes()))
        self.assertEqual(differences(original, self.compile(directory, "again.o")), [])
        self.assertTrue(differences(original, directory / "missing.o"))
        for macro, part in (
            ("DEVICE_CODE", r"cubin: section \d+ \.text\."),
            ("DEVICE_DATA", r"cubin: section \d+ \.nv\.global\.init"),
            ("HOST_CODE", r"^section \d+ \.text"),
            ("HOST_DATA", r"^section \d+ \.rodata"),
        ):
            with self.subTest(macro):
                changed = self.compile(directory, "changed.o", **{macro: CONSTANTS[macro].replace("3", "5")})
                self.assertRegex("\n".join(differences(original, changed)), part)

    def test_only_the_process_id_is_hidden(self) -> None:
        short = b"_ZN41_GLOBAL__N__c2de202b_4_a_cu_a4fe46f0_91031kEv"
        long = b"_ZN44_GLOBAL__N__c2de202b_4_a_cu_0123abcd_12345671kEv"
        self.assertEqual(without_process_ids(short), without_process_ids(long))
        self.assertNotEqual(without_process_ids(short), without_process_ids(long.replace(b"1kEv", b"1jEv")))
        stable = b"_ZN35_GLOBAL__N__c2de202b_4_a_cu_57f012b41kEv"
        self.assertEqual(without_process_ids(stable), stable)
