"""Divides this process's CPUs among launchers that run at the same time."""

from __future__ import annotations

import os
from pathlib import Path


def first_sibling(cpu: int) -> int:
    """Returns the lowest CPU that shares a core with this one."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return int(siblings.read_text().replace("-", ",").split(",")[0]) if siblings.exists() else cpu


def disjoint_sets(count: int) -> list[set[int]]:
    """Returns sets of equal size. The threads of a core stay together if they can, since they slow each other."""
    cpus = sorted(os.sched_getaffinity(0), key=lambda cpu: (first_sibling(cpu), cpu))
    size = len(cpus) // count
    if size == 0:
        raise SystemExit(f"{count} launchers cannot run side by side on {len(cpus)} CPUs")
    return [set(cpus[number * size : (number + 1) * size]) for number in range(count)]
