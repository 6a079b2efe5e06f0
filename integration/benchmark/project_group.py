"""The group of scenarios that builds ggml with its own CMake files: C, C++, CUDA and a device link."""

from __future__ import annotations

import json
import os
import subprocess
import time
from pathlib import Path

from bench import Bench
from editing import SETTLE_SECONDS
from launchers import Launcher

# ggml's CUDA back end takes an hour on two cores, so a library of a few of its files stands for it.
TOP_LEVEL = """cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 80)
project(whole C CXX CUDA)
add_subdirectory(${GGML} ggml)
list(TRANSFORM KERNELS PREPEND ${GGML}/src/ggml-cuda/)
add_library(kernels SHARED ${KERNELS})
target_include_directories(kernels PRIVATE ${GGML}/include ${GGML}/src)
target_compile_options(kernels PRIVATE -extended-lambda)
set_target_properties(kernels PROPERTIES CUDA_SEPARABLE_COMPILATION ON INTERPROCEDURAL_OPTIMIZATION ON)
"""
KERNELS = ("norm.cu", "rope.cu", "scale.cu")
DEVICE_LINK = "CMakeFiles/kernels.dir/cmake_device_link.o"
LANGUAGES = ("C", "CXX", "CUDA")


class Build:
    """A build directory that has been configured for one launcher."""

    def __init__(self, bench: Bench, source: Path, tool: Launcher) -> None:
        self.tool = tool
        self.directory = tool.home / "build"
        toolkit = Path(os.environ["NVCC"]).parents[1]
        self.env = tool.env | {
            "PATH": f"{toolkit}/bin:{tool.env['PATH']}",
            "LIBRARY_PATH": f"{toolkit}/lib",
            "XDG_DATA_HOME": str(tool.home / "data"),
        }
        options = [f"-DGGML={bench.ggml.root}", f"-DKERNELS={';'.join(KERNELS)}", "-DCMAKE_BUILD_TYPE=Release"]
        if tool.kind == "nvcache":
            self.env |= self.variables_of_nvcache()
        elif tool.program:
            options += [f"-DCMAKE_{language}_COMPILER_LAUNCHER={tool.program}" for language in LANGUAGES]
        else:
            options += ["-DGGML_CCACHE=OFF"]
        started = time.perf_counter()
        self.output_of("cmake", "-S", str(source), "-B", str(self.directory), "-G", "Ninja", *options)
        bench.results.add("configuring", tool.name, time.perf_counter() - started)

    def variables_of_nvcache(self) -> dict[str, str]:
        lines = self.output_of(str(self.tool.program), "env", "--github").splitlines()
        return dict(line.split("=", 1) for line in lines)

    def output_of(self, *command: str) -> str:
        return subprocess.check_output(command, env=self.env, text=True, stderr=self.tool.log)

    def ninja(self, *args: str) -> str:
        return self.output_of("ninja", "-C", str(self.directory), "-j2", *args)

    def host_objects(self) -> list[str]:
        entries = json.loads(self.ninja("-t", "compdb"))
        return sorted(entry["output"] for entry in entries if entry["output"].endswith((".c.o", ".cpp.o")))

    def time(self, *outputs: str) -> float:
        for output in outputs:
            (self.directory / output).unlink(missing_ok=True)
        started = time.perf_counter()
        self.ninja(*outputs)
        return time.perf_counter() - started


def project(bench: Bench) -> None:
    """ggml's own CMake build: its C and C++ files cold and warm, and a device link with LTO"""
    source = bench.directory / "whole"
    source.mkdir()
    (source / "CMakeLists.txt").write_text(TOP_LEVEL)
    for tools in bench.rounds():
        builds = [Build(bench, source, tool) for tool in tools]
        time.sleep(SETTLE_SECONDS)
        time_cold(bench, builds)
        plain, nvcache, *_ = builds
        objects = plain.host_objects()
        time_warm(bench, builds[1:], objects)
        for build in (plain, nvcache):
            build.ninja(DEVICE_LINK)
            bench.results.add("a repeated device link with LTO", build.tool.name, build.time(DEVICE_LINK))
        note_warm_build(bench, nvcache, [*objects, DEVICE_LINK])


def time_cold(bench: Bench, builds: list[Build]) -> None:
    """The launchers take turns on each file, since the machine's speed drifts by more than they differ."""
    seconds = dict.fromkeys(builds, 0.0)
    for number, output in enumerate(builds[0].host_objects()):
        first = number % len(builds)
        for build in builds[first:] + builds[:first]:
            seconds[build] += build.time(output)
    for build, total in seconds.items():
        bench.results.add("cold, C and C++ files", build.tool.name, total)


def time_warm(bench: Bench, builds: list[Build], objects: list[str]) -> None:
    by_tool = {build.tool: build for build in builds}
    bench.time_hits(f"warm, {len(objects)} C and C++ files", list(by_tool), lambda tool: by_tool[tool].time(*objects))


def note_warm_build(bench: Bench, build: Build, outputs: list[str]) -> None:
    build.ninja("-t", "clean")
    build.tool.ask("--zero-stats")
    build.ninja(*outputs)
    calls = build.tool.statistics()["calls"]
    total = sum(calls.values()) - calls["direct"] - calls["remote"]
    bench.results.notes.append(f"In a warm build, {total - calls['direct']} of {total} calls started a compiler.")
