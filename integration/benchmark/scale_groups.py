"""The groups of scenarios that make one thing large: the store, a source, an object or the search path."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path

import growth
from bench import Bench
from editing import SETTLE_SECONDS
from workloads import Workload

MANIFEST = Path(__file__).resolve().parents[2] / "Cargo.toml"


def scale(bench: Bench) -> None:
    """a store of 100,000 entries, a source ten times the size, hits on a 100 MB object, and the library's hit"""
    library = ["cargo", "bench", "--quiet", f"--manifest-path={MANIFEST}", "--bench=library", "--"]
    bench.results.notes.append(subprocess.check_output(library, text=True).strip())
    workload = bench.ggml.only("scale.cu")
    tools = {count: bench.launcher(bench.nvcache) for count in (100, 100_000)}
    for count, tool in tools.items():
        subprocess.run([*library, "fill", str(tool.cache), str(count)], check=True)
        tool.build(workload)
    os.sync()
    for count, tool in list(tools.items()) * 15:
        tool.stop()
        bench.time(f"server start and a hit, {count:,} entries", [tool], workload)
        bench.time(f"a hit, {count:,} entries", [tool], workload)
    for factor in (1, 10):
        own_cost(bench, factor)
    source = growth.large_object(bench.directory / "large")
    time.sleep(SETTLE_SECONDS)
    bench.results.notes.append(growth.concurrent_hits(bench.launcher(bench.nvcache), source))


def own_cost(bench: Bench, factor: int) -> None:
    """The server's own CPU time and memory on a miss. The padding is cheap for the compilers."""
    padding = "".join(
        f"typedef int a_name_as_long_as_most_lines_of_a_header_are_{n};\n" for n in range(factor * 50_000)
    )
    workload = Workload(bench.directory / f"size{factor}", ".", ("a.cu",), ())
    workload.build.mkdir(parents=True)
    workload.source("a.cu").write_text(padding + "__global__ void k() {}\n")
    tool = bench.launcher(bench.nvcache)
    # The first call of any server also hashes the compilers.
    tool.build(bench.ggml.only("scale.cu"))
    tool.stop()
    tool.build(workload)
    cost = growth.server_cost(tool)
    bench.results.notes.append(f"A miss on a source of {len(padding) / 1e6:.0f} MB costs the server {cost}.")


def includes(bench: Bench) -> None:
    """1,200 include directories with 3,600 headers: the server's cost for a miss, and a hit"""
    workload = growth.many_includes(bench.directory / "includes")
    tool = bench.launcher(bench.nvcache)
    # The first call of any server also hashes the compilers.
    tool.build(bench.ggml.only("scale.cu"))
    tool.stop()
    time.sleep(SETTLE_SECONDS)
    bench.time("1,200 include directories, cold", [bench.launcher(None), tool], workload)
    cost = growth.server_cost(tool)
    bench.results.notes.append(f"A miss with 1,200 include directories costs the server {cost}.")
    scenario = "1,200 include directories, a hit"
    bench.time_hits(scenario, [tool], lambda tool: tool.build(workload))
    growth.require_direct_hits(tool, len(bench.results.times[scenario][tool.name]))
