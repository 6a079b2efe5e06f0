"""The groups of scenarios that are modelled on ggml's commits to headers that every CUDA file includes."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import services
from bench import Bench
from editing import edited
from steps import Step, measure, time_steps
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
    """four large files of ggml, cold and after commits to common headers"""
    edits = [Step(scenario, commit.header, commit.apply) for scenario, commit in LOCAL_COMMITS.items()]
    time_steps(bench, bench.ggml.only(*FILES), [Step(COLD), *edits])


def fresh(bench: Bench) -> None:
    """the same files after such commits on a fresh machine with a remote, and then with -g"""
    workload = bench.ggml.only(*FILES)
    plain = bench.launcher(None)
    for caches in bench.caches_by_round():
        # Plain nvcc does the same work after a commit as before, so it is timed once for each command line.
        bench.results.add(FRESH_MACHINE, plain.name, plain.build(workload))
        bench.results.add(DEBUG_COMMENT, plain.name, plain.build(workload, "-g"))
        for program in caches:
            build_on_two_machines(bench, program, workload)


def build_on_two_machines(bench: Bench, program: str, workload: Workload) -> None:
    """One cache fills an empty remote, and another builds the later commits from that."""
    port = services.free_port()
    remote_settings = ("NVCACHE_REMOTE", "CCACHE_REMOTE_STORAGE", "SCCACHE_REDIS_ENDPOINT")
    remote = dict.fromkeys(remote_settings, f"redis://127.0.0.1:{port}")
    with services.valkey(port), contextlib.ExitStack() as applied:

        def commit(*insertions: Insertion) -> None:
            for insertion in insertions:
                applied.enter_context(edited(workload.root / insertion.header, insertion.apply))

        first_machine = bench.launcher(program, **remote)
        first_machine.build(workload)
        commit(*LOCAL_COMMITS.values())
        first_machine.build(workload)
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
