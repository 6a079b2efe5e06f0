"""Installs packages from conda-forge where there is no micromamba. Usage: conda.py DIRECTORY PACKAGE..."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(directory: str, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, directory, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
