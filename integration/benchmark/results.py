"""Collects timings, and shows their medians as a table and a chart."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from html import escape

COLOURS = ("#76b900", "#8d99a6", "#b3bcc5", "#d3d8dd")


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

    def chart(self) -> str:
        """Bars of each tool's share of plain nvcc's time, as SVG."""
        left, unit, y = 330, 300, 40
        parts = []
        for scenario in (scenario for scenario in self.times if "nvcc" in self.times[scenario]):
            parts.append(f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{escape(scenario)}</text>')
            for index, (tool, share) in enumerate(self.shares(scenario).items()):
                width, colour = share * unit, COLOURS[min(index, len(COLOURS) - 1)]
                parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="12" fill="{colour}"/>')
                parts.append(f'<text x="{left + width + 4:.0f}" y="{y + 10}">{escape(tool)} {share:.2f}</text>')
                y += 14
            y += 12
        head = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{y}" style="font: 11px sans-serif">',
            f'<rect width="860" height="{y}" fill="white"/>',
            f'<path d="M{left + unit} 30V{y - 8}" stroke="#555" stroke-dasharray="3"/>',
            f'<text x="{left + unit}" y="22" text-anchor="middle">plain nvcc</text>',
        ]
        return "\n".join([*head, *parts, "</svg>", ""])
