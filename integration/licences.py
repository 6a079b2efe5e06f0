"""Prints the licences of the crates that the nvcache program is built from."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

PREFIXES = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "UNLICENSE")
PLATFORM = "x86_64-unknown-linux-gnu"


def cargo(*args: str) -> str:
    return subprocess.check_output(["cargo", *args, "--locked"], text=True)


def main() -> None:
    tree = cargo("tree", "--edges=normal", "--prefix=none", f"--target={PLATFORM}")
    used = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={PLATFORM}"))

    crates_by_text: dict[str, list[str]] = defaultdict(list)
    for package in metadata["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in used or package["source"] is None:
            continue
        print(f"{name}: {package['license']}")
        # A crate that holds a C library has that library's licence one level down.
        directory = Path(package["manifest_path"]).parent
        for file in sorted([*directory.glob("*"), *directory.glob("*/*")]):
            if file.is_file() and file.name.upper().startswith(PREFIXES):
                crates_by_text[file.read_text(errors="replace").strip()].append(name)

    for text, crates in crates_by_text.items():
        print("", "=" * 80, ", ".join(dict.fromkeys(crates)), "=" * 80, text, sep="\n")


if __name__ == "__main__":
    main()
