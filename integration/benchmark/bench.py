"""Holds what the groups of scenarios share: the sources, the launchers and the results."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import workloads
from editing import SETTLE_SECONDS
from launchers import Launcher
from results import Results
from workloads import Workload

HITS = 41


class Bench:
    def __init__(self, options: argparse.Namespace, caches: list[str], directory: Path) -> None:
        self.options, self.directory = options, directory
        self.nvcache, *self.peers = caches
        self.ggml = workloads.ggml(directory / "first")
        self.results = Results()
        self.started: list[Launcher] = []
        time.sleep(SETTLE_SECONDS)

    def launcher(self, program: str | None, **settings: str) -> Launcher:
        self.started.append(Launcher(program, self.directory, **settings))
        return self.started[-1]

    def caches_by_round(self) -> Iterator[list[str]]:
        """The programs that take part in each round, nvcache first."""
        for number in range(self.options.rounds):
            peers = self.peers if number < (self.options.peer_rounds or self.options.rounds) else []
            yield [self.nvcache, *peers]

    def rounds(self) -> Iterator[list[Launcher]]:
        """Plain nvcc, then the caches, each empty."""
        for caches in self.caches_by_round():
            tools = [self.launcher(program) for program in (None, *caches)]
            yield tools
            for tool in tools:
                tool.empty()

    def time(self, scenario: str, tools: list[Launcher], workload: Workload) -> None:
        for tool in tools:
            self.results.add(scenario, tool.name, tool.build(workload))

    def time_hits(self, scenario: str, tools: list[Launcher], build: Callable[[Launcher], float]) -> None:
        times: dict[str, list[float]] = {tool.name: [] for tool in tools}
        for _ in range(HITS):
            for tool in tools:
                if sum(times[tool.name]) < 5:
                    times[tool.name].append(build(tool))
        for name, seconds in times.items():
            self.results.add(scenario, name, *seconds)
