"""Builds a workload after each of a series of edits, and compares nvcache's objects with plain nvcc's."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import objects
from bench import Bench
from editing import edited
from launchers import Launcher
from workloads import Workload


@dataclass(frozen=True)
class Step:
    """A scenario. Its edit stays in place for the later steps, and the first step has none."""

    scenario: str
    file: str = ""
    edit: Callable[[str], str] | None = None
    # The time that a person takes for the edit. Only nvcache does anything meanwhile.
    pause_seconds: int = 0


def each_step(workload: Workload, steps: Sequence[Step]) -> Iterator[Step]:
    with contextlib.ExitStack() as applied:
        for step in steps:
            if step.edit:
                applied.enter_context(edited(workload.root / step.file, step.edit))
            yield step


def time_steps(bench: Bench, workload: Workload, steps: Sequence[Step]) -> None:
    plain = bench.launcher(None)
    expected = Path(tempfile.mkdtemp(dir=bench.directory))
    # Plain nvcc does the same work at every step, so each of these builds serves as the time of one round.
    plain_seconds = []
    for number, _ in enumerate(each_step(workload, steps)):
        plain_seconds.append(plain.build(workload))
        shutil.copytree(workload.build, expected / str(number))

    for caches in bench.caches_by_round():
        seconds = plain_seconds.pop(0) if plain_seconds else plain.build(workload)
        for step in steps:
            bench.results.add(step.scenario, plain.name, seconds)
        # Each cache takes all steps in one go, so that none can do work while another is being timed.
        for program in caches:
            tool = bench.launcher(program)
            for number, step in enumerate(each_step(workload, steps)):
                if tool.kind == "nvcache":
                    time.sleep(step.pause_seconds)
                measure(bench, step.scenario, tool, workload)
                if tool.kind == "nvcache":
                    require_same_objects(workload, expected / str(number))
            tool.empty()


def require_same_objects(workload: Workload, expected: Path) -> None:
    for name in workload.objects():
        if found := objects.differences(expected / name, workload.build / name):
            raise SystemExit(f"{name} differs from plain nvcc's in: {', '.join(found)}")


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
