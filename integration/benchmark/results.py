"""Collects timings, and shows their medians as a table and a chart."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict


def spell(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


class Results:
    def __init__(self) -> None:
        self.times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.notes: list[str] = []

    def add(self, scenario: str, tool: str, *seconds: float) -> None:
        self.times[scenario][tool] += seconds
        print(f"{scenario}: {tool} {spell(statistics.median(seconds))}", file=sys.stderr, flush=True)

    def medians(self, scenario: str) -> dict[str, float]:
        return {tool: statistics.median(times) for tool, times in self.times[scenario].items()}

    def shares(self, scenario: str) -> dict[str, float]:
        """Each run is set against plain nvcc's in the same round, since a machine's speed drifts."""
        others = dict(self.times[scenario])
        if not (plain := others.pop("nvcc", None)):
            return {}
        return {tool: statistics.median(a / b for a, b in zip(times, plain)) for tool, times in others.items()}

    def table(self) -> str:
        tools = list(dict.fromkeys(tool for row in self.times.values() for tool in row))
        lines = [["scenario", *tools], ["---"] * (len(tools) + 1)]
        for scenario in self.times:
            cells = {tool: spell(seconds) for tool, seconds in self.medians(scenario).items()}
            cells |= {tool: f"{share:.2f}" for tool, share in self.shares(scenario).items()}
            lines.append([scenario, *(cells.get(tool, "") for tool in tools)])
        return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *self.notes])
