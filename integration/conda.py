"""Installs packages from conda-forge where there is no micromamba. Usage: conda.py DIRECTORY PACKAGE..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import PrefixRecord, VirtualPackage, install, solve


async def add_packages(directory: Path, packages: list[str]) -> None:
    # `install` removes whatever the solution lacks, and an earlier script may still need those packages.
    installed = [PrefixRecord.from_path(file) for file in directory.glob("conda-meta/*.json")]
    wanted = packages + [record.name.normalized for record in installed]
    records = await solve(["conda-forge"], wanted, locked_packages=installed, virtual_packages=VirtualPackage.detect())
    await install(records, directory, show_progress=False)


if __name__ == "__main__":
    asyncio.run(add_packages(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads can still call into Python while it shuts down, which aborts the process.
    os._exit(0)
