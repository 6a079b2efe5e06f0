"""The group of scenarios that is modelled on ggml's commits to headers that every CUDA file includes."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import services
from bench import Bench
from editing import edited
from launchers import Launcher
from workloads import Workload

# The slowest files come first, so that the two jobs end at about the same time.
FILES = (
    "template-instances/fattn-mma-f16-instance-ncols1_8-ncols2_8.cu",
    "template-instances/mmq-instance-q4_0.cu",
    "template-instances/mmf-instance-ncols_1.cu",
    "norm.cu",
)
GGML_H = "include/ggml.h"
COMMON_CUH = "src/ggml-cuda/common.cuh"
CUDA_H = "src/ggml-cuda/vendors/cuda.h"


@dataclass(frozen=True)
class Insertion:
    """A new line in a header, before the one place where `anchor` stands."""

    header: str
    anchor: str
    line: str

    def apply(self, text: str) -> str:
        if text.count(self.anchor) != 1:
            raise SystemExit(f"{self.header} does not hold {self.anchor!r} exactly once")
        return text.replace(self.anchor, f"{self.line}\n{self.anchor}")


DECLARATION = Insertion(
    GGML_H, "    GGML_API int64_t ggml_nelements ", "    GGML_API bool ggml_is_padded(const struct ggml_tensor * a);"
)
# ggml asserts the number of operations in ggml.c and ggml-rpc.h, and these files include neither.
ENUM_VALUE = Insertion(GGML_H, "        GGML_OP_SCALE,", "        GGML_OP_SHIFT,")
NEXT_ENUM_VALUE = Insertion(GGML_H, "        GGML_OP_MUL_MAT,", "        GGML_OP_MAX_NORM,")
FIELD = Insertion(COMMON_CUH, "    int curr_stream_no = 0;", "    size_t scratch_size = 0;")
NEXT_FIELD = Insertion(COMMON_CUH, "        size_t  total_vram;", "        size_t  l2_cache_size;")
COMMENT = Insertion(CUDA_H, "#pragma once", "// A comment.")

COLD = "large files, cold"
LOCAL_COMMITS = {
    "a declaration added to ggml.h": DECLARATION,
    "then a value in the middle of enum ggml_op": ENUM_VALUE,
    "then a field in a host struct of common.cuh": FIELD,
}
FRESH_MACHINE = "then a value and a field, on a fresh machine with a remote"
DEBUG_COMMENT = "then a comment in vendors/cuda.h, with -g"


def commits(bench: Bench) -> None:
    """four large files of ggml after commits to common headers, also on a fresh machine and with -g"""
    workload = bench.ggml.only(*FILES)
    plain = bench.launcher(None)
    for caches in bench.caches_by_round():
        # Plain nvcc does the same work after a commit as before, so it is timed once for each command line.
        debug_seconds = plain.build(workload, "-g")
        seconds = plain.build(workload)
        for scenario in (COLD, *LOCAL_COMMITS, FRESH_MACHINE):
            bench.results.add(scenario, plain.name, seconds)
        bench.results.add(DEBUG_COMMENT, plain.name, debug_seconds)
        # Each cache builds all commits in one go, so that none can do work while another is being timed.
        for program in caches:
            build_commits(bench, program, workload)


def build_commits(bench: Bench, program: str, workload: Workload) -> None:
    """Builds the commits in order with one cache, which writes to an empty remote from the start."""
    port = services.free_port()
    remote_settings = ("NVCACHE_REMOTE", "CCACHE_REMOTE_STORAGE", "SCCACHE_REDIS_ENDPOINT")
    remote = dict.fromkeys(remote_settings, f"redis://127.0.0.1:{port}")
    with services.valkey(port), contextlib.ExitStack() as applied:

        def commit(*insertions: Insertion) -> None:
            for insertion in insertions:
                applied.enter_context(edited(workload.root / insertion.header, insertion.apply))

        first_machine = bench.launcher(program, **remote)
        measure(bench, COLD, first_machine, workload)
        for scenario, insertion in LOCAL_COMMITS.items():
            commit(insertion)
            measure(bench, scenario, first_machine, workload)
        # This stops the server, which waits for its uploads.
        first_machine.empty()
        if services.valkey_is_empty(port):
            bench.results.notes.append(f"{first_machine.name} wrote nothing to the remote.")

        fresh_machine = bench.launcher(program, **remote)
        commit(NEXT_ENUM_VALUE, NEXT_FIELD)
        measure(bench, FRESH_MACHINE, fresh_machine, workload)
        fresh_machine.build(workload, "-g")
        commit(COMMENT)
        measure(bench, DEBUG_COMMENT, fresh_machine, workload, "-g")
        fresh_machine.empty()


def measure(bench: Bench, scenario: str, tool: Launcher, workload: Workload, *flags: str) -> None:
    """Times one build. For nvcache it also notes which stages ran, since they explain the time."""
    if tool.kind == "nvcache":
        tool.ask("--zero-stats")
    bench.results.add(scenario, tool.name, tool.build(workload, *flags))
    if tool.kind == "nvcache":
        counts = tool.statistics()
        if counts["calls"]["bypassed"] or counts["remote"]["errors"]:
            raise SystemExit(f"{tool.name} bypassed a call, or could not use the remote: {counts}")
        bench.results.notes.append(f"{scenario}: {tool.name} ran {tool.stage_runs()}.")
