"""Builds the extension in this directory, loads it, and prints whether its result is right."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

build = Path("build").absolute()
build.mkdir(exist_ok=True)
load("example", [str(Path("scale.cu").absolute())], build_directory=str(build), is_python_module=False)
numbers = torch.arange(8.0, device="cuda")
expected = numbers * 3
torch.ops.example.scale(numbers)
print("right" if torch.equal(numbers, expected) else "wrong")
