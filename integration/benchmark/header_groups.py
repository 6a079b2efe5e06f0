"""The groups of scenarios whose sources are mostly headers."""

from __future__ import annotations

import time

import workloads
from bench import Bench
from commit_group import ENUM_VALUE
from editing import SETTLE_SECONDS
from steps import Step, time_steps

EDITING_SECONDS = 20

# Each has under 300 lines. argmax.cu and opt-step-sgd.cu do not start with the same header as the others.
SMALL_FILES = tuple(
    f"{name}.cu"
    for name in (
        *("scale", "acc", "clamp", "pad", "arange", "argmax", "concat", "count-equal"),
        *("diagmask", "im2col", "opt-step-sgd", "out-prod", "pool2d", "softcap", "sumrows", "tsembd"),
    )
)


def small(bench: Bench) -> None:
    """16 small files of ggml, cold and after a commit to ggml.h"""
    commit = Step("small files, after a new enum value in ggml.h", ENUM_VALUE.header, ENUM_VALUE.apply)
    time_steps(bench, bench.ggml.only(*SMALL_FILES).targeting(90), [Step("small files, cold"), commit])


def extension(bench: Bench) -> None:
    """one file with torch/extension.h, cold and after edits"""
    workload = workloads.pytorch_extension(bench.directory / "extension", file_count=1)
    time.sleep(SETTLE_SECONDS)
    (source,) = workload.files

    def replacing(scenario: str, old: str, new: str) -> Step:
        return Step(scenario, source, lambda text: text.replace(old, new), EDITING_SECONDS)

    steps = [
        Step("an extension, cold"),
        replacing("then a kernel edit that adds a call", "= in[i]", "= sqrtf(in[i])"),
        replacing("then a host edit", "in.is_cuda()", "in.is_cuda() && factor > 0"),
    ]
    time_steps(bench, workload, steps)


def extensions(bench: Bench) -> None:
    """six files with torch/extension.h, cold"""
    workload = workloads.pytorch_extension(bench.directory / "extensions", file_count=6)
    time.sleep(SETTLE_SECONDS)
    time_steps(bench, workload, [Step("six files of an extension, cold")])
