"""Makes jobs that are large in one respect, and measures what they cost nvcache's own processes."""

from __future__ import annotations

import os
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from launchers import Launcher
from workloads import Workload

OBJECT_BYTES = 100_000_000
CONCURRENT_HITS = 10
INCLUDE_DIRECTORIES = 1200
HEADERS_PER_DIRECTORY = 3


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.2f} s of CPU and {self.peak_megabytes:.0f} MB"


def server_cost(tool: Launcher) -> Cost:
    """Returns what the running server has used since it started, without its compilers."""
    process = Path("/proc", re.findall(r"\d+", tool.ask("--start-server"))[0])
    ticks = sum(map(int, (process / "stat").read_text().rsplit(")")[-1].split()[11:13]))
    peak_kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0])
    return Cost(ticks / os.sysconf("SC_CLK_TCK"), peak_kilobytes / 1000)


def require_direct_hits(tool: Launcher, count: int) -> None:
    calls = tool.statistics()["calls"]
    if calls["direct"] != count:
        raise SystemExit(f"expected {count} direct hits, but the calls were {calls}")


def many_includes(root: Path) -> Workload:
    """Returns a source that includes every header of a long search path."""
    directories = tuple(f"packages/{number}/include" for number in range(INCLUDE_DIRECTORIES))
    workload = Workload(root, ".", ("a.cu",), (), directories, architectures=(80,))
    workload.build.mkdir(parents=True)
    lines = []
    for number, directory in enumerate(directories):
        (root / directory).mkdir(parents=True)
        for part in range(HEADERS_PER_DIRECTORY):
            name = f"package{number}_part{part}"
            (root / directory / f"{name}.h").write_text(f"#pragma once\nint {name}();\n")
            lines.append(f"#include <{name}.h>\n")
    workload.source("a.cu").write_text("".join(lines) + "__global__ void k() {}\n")
    return workload


def large_object(root: Path) -> Path:
    """Returns a C source whose object is large and hardly compresses."""
    root.mkdir()
    generator = random.Random(1)
    # Each macro is longer than the distance at which the store's compression finds repeats.
    text = generator.randbytes(1_000_000).hex()
    repeats = OBJECT_BYTES // len(text)
    source = root / "large.c"
    arrays = "".join(f"char part{number}[] = TEXT;\n" for number in range(repeats))
    source.write_text(f'#define TEXT "{text}"\n{arrays}')
    return source


def concurrent_hits(tool: Launcher, source: Path) -> str:
    """Returns a note on the memory that concurrent hits on the source's object take."""
    assert tool.program
    command = [tool.program, os.environ["NVCC"], "-arch=sm_80", "-c", source.name, "-o"]
    commands = [[*command, f"{number}.o"] for number in range(CONCURRENT_HITS)]
    for words in commands:
        subprocess.run(words, cwd=source.parent, env=tool.env, check=True)
    tool.stop()
    tool.ask("--start-server")

    # The kernel counts the memory of the process that forked as the child's, so a small program
    # has to start each shim and report on it.
    measured = [["time", "--format=%M", *words] for words in commands]
    shims = [subprocess.Popen(words, cwd=source.parent, env=tool.env, stderr=subprocess.PIPE) for words in measured]
    shim_megabytes = sum(int(shim.communicate()[1]) for shim in shims) / 1000
    require_direct_hits(tool, CONCURRENT_HITS)
    object_megabytes = (source.parent / "0.o").stat().st_size / 1e6
    return (
        f"{CONCURRENT_HITS} hits at once on an object of {object_megabytes:.0f} MB cost the server "
        f"{server_cost(tool)}, and the shims {shim_megabytes:.0f} MB together."
    )
