"""The groups of scenarios that build on one machine: cold, warm, and after an edit."""

from __future__ import annotations

import re
import time
from pathlib import Path

import workloads
from bench import Bench
from editing import SETTLE_SECONDS, edited
from launchers import Launcher
from workloads import Workload


def edits(bench: Bench) -> None:
    """ggml cold, warm, and after each kind of edit"""
    ggml, norm = bench.ggml, bench.ggml.only("norm.cu")
    for plain, *caches in bench.rounds():
        # Plain nvcc does the same work after an edit as before, so it is timed once for each command line.
        whole = plain.build(ggml)
        bench.results.add("cold", "nvcc", whole)
        bench.time("cold", caches, ggml)
        if len(caches) > len(bench.peers):
            bench.time_hits("warm", caches, lambda tool: tool.build(ggml))
        for scenario, header, edit in (
            ("a comment added to vendors/cuda.h", "vendors/cuda.h", "// A comment.\n{}"),
            ("an unused function added to common.cuh", "common.cuh", "{}\ninline int unused() {{ return 1; }}\n"),
        ):
            with edited(ggml.source(header), edit.format):
                bench.results.add(scenario, "nvcc", whole)
                bench.time(scenario, caches, ggml)
        with edited(norm.source("norm.cu"), lambda text: text.replace("(mean + eps)", "(mean + 2 * eps)", 1)):
            bench.time("a kernel of norm.cu changed, that file alone", [plain, *caches], norm)
        time.sleep(SETTLE_SECONDS)
        bench.time("sm_86 added", [plain, *caches], ggml.targeting(80, 86, 90))
        note_memory(bench, caches[0])
        for cache in caches:
            cache.empty()
        bench.time("cold, norm.cu alone", [plain, *caches], norm)


def note_memory(bench: Bench, nvcache: Launcher) -> None:
    time.sleep(1.5)
    process = re.findall(r"\d+", nvcache.ask("--start-server"))[0]
    kilobytes = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]
    bench.results.notes.append(f"The idle server holds {int(kilobytes) / 1000:.0f} MB.")


def architecture(bench: Bench) -> None:
    """sm_86 added to candle's moe_gguf.cu, which does not expand the list of architectures"""
    candle = workloads.candle(bench.directory / "candle")
    time.sleep(SETTLE_SECONDS)
    for tools in bench.rounds():
        for cache in tools[1:]:
            cache.build(candle)
        bench.time("sm_86 added, candle's moe_gguf.cu alone", tools, candle.targeting(80, 86, 90))


def checkout(bench: Bench) -> None:
    """ggml in another checkout, warm"""
    second = bench.ggml.copied_to(bench.directory / "second")
    time.sleep(SETTLE_SECONDS)

    def build(tool: Launcher, workload: Workload = second) -> float:
        names = ("NVCACHE_BASEDIRS", "CCACHE_BASEDIR", "KACHE_BASE_DIR")
        return tool.build(workload, jobs=2, **dict.fromkeys(names, str(workload.root)))

    both = f"{bench.ggml.root}:{second.root}"
    tools = [bench.launcher(program, SCCACHE_BASEDIRS=both) for program in (bench.nvcache, *bench.peers)]
    for tool in tools:
        build(tool, bench.ggml)
        bench.results.add("another checkout, the first time", tool.name, build(tool))
    bench.time_hits("another checkout, warm", tools, build)


def wide(bench: Bench) -> None:
    """one slow file for four architectures, cold; for a machine with many cores"""
    workload = bench.ggml.only(workloads.GGML_FILES[0]).targeting(80, 86, 89, 90)
    for tools in bench.rounds():
        bench.time("four architectures, cold", tools, workload)
        bench.results.add("four architectures, cold", "nvcc --threads 4", tools[0].build(workload, "--threads=4"))
