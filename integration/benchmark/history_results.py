"""Collects what each commit of a history cost, and shows it as a table or as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from checkout import Commit
from results import spell


@dataclass(frozen=True)
class Difference:
    launcher: str
    path: str
    parts: list[str]


@dataclass
class Step:
    commit: Commit
    seconds: dict[str, float]
    # The objects that any launcher wrote or removed at this commit. Each was compared.
    objects: int = 0
    differences: list[Difference] = field(default_factory=list)
    # The statistics of each nvcache, for this commit alone.
    statistics: dict[str, Any] = field(default_factory=dict)


def times(seconds: dict[str, float]) -> list[str]:
    plain, *caches = seconds.values()
    return [spell(plain), *(f"{spell(time)} ({time / plain:.2f})" for time in caches)]


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def row(step: Step) -> str:
    title = f"{step.commit.hash[:8]} {step.commit.subject[:60]}".replace("|", "\\|")
    return line([title, str(step.objects), *times(step.seconds)])


def total(title: str, steps: list[Step]) -> str:
    seconds = {name: sum(step.seconds[name] for step in steps) for name in steps[0].seconds}
    return line([title, str(sum(step.objects for step in steps)), *times(seconds)])


def table(steps: list[Step]) -> str:
    cold, *later = steps
    heads = ["commit", "objects", *cold.seconds]
    lines = [line(heads), line(["---"] * len(heads)), *map(row, steps)]
    if later:
        lines += [total("all after the cold build", later), total("all", steps)]
    lines.append("")
    compared = sum(step.objects for step in steps)
    for name in list(cold.seconds)[1:]:
        differing = sum(difference.launcher == name for step in steps for difference in step.differences)
        lines.append(f"{name}: {differing} of {compared} objects differ from plain nvcc's.")
    for step in steps:
        for difference in step.differences:
            parts = "; ".join(part[:100] for part in difference.parts[:3])
            lines.append(f"{step.commit.hash[:8]} {difference.launcher} {difference.path}: {parts}")
    return "\n".join(lines)


def as_json(steps: list[Step]) -> str:
    return json.dumps([asdict(step) for step in steps], indent=1)
