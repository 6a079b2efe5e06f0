"""Builds one commit after another with every launcher, and compares the objects with plain nvcc's."""

from __future__ import annotations

import argparse
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import cores
import objects
from builder import Builder
from checkout import Checkout, Commit
from history_results import Difference, Step
from launchers import Launcher

# Caches distrust files that have just changed. A longer wait would add up over a long history.
SETTLE_SECONDS = 0.2


class Replay:
    """All launchers build from one checkout, because the path of a source reaches its object."""

    def __init__(self, options: argparse.Namespace, launchers: list[Launcher], directory: Path) -> None:
        self.options, self.directory = options, directory
        self.checkout = Checkout(options.repository, directory / "source")
        count = len(launchers)
        cpu_sets = cores.disjoint_sets(count) if options.side_by_side else [os.sched_getaffinity(0)] * count
        self.builders = [
            Builder(launcher, self.checkout.root, directory / f"build-{number}", cpus)
            for number, (launcher, cpus) in enumerate(zip(launchers, cpu_sets))
        ]

    def step(self, commit: Commit) -> Step:
        self.checkout.move_to(commit)
        time.sleep(SETTLE_SECONDS)
        before = [builder.objects(self.options.objects) for builder in self.builders]
        step = Step(commit, self.build())
        changed: set[Path] = set()
        for builder, old in zip(self.builders, before):
            changed |= {path for path, _ in old.items() ^ builder.objects(self.options.objects).items()}
        step.objects = len(changed)
        step.differences = self.compare(sorted(changed))
        self.keep(commit, step.differences)
        for builder in self.builders:
            if builder.launcher.kind == "nvcache":
                step.statistics[builder.name] = builder.launcher.statistics()
                builder.launcher.ask("--zero-stats")
        return step

    def build(self) -> dict[str, float]:
        command = self.options.command
        if not self.options.side_by_side:
            return {builder.name: builder.build_at(self.directory / "build", command) for builder in self.builders}
        with ThreadPoolExecutor(len(self.builders)) as threads:
            builds = {builder.name: threads.submit(builder.build, command) for builder in self.builders}
        return {name: build.result() for name, build in builds.items()}

    def compare(self, paths: list[Path]) -> list[Difference]:
        plain, *caches = self.builders
        with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as processes:
            comparisons = {
                (cache.name, path): processes.submit(
                    objects.differences, plain.directory / path, cache.directory / path
                )
                for cache in caches
                for path in paths
            }
        results = ((name, path, comparison.result()) for (name, path), comparison in comparisons.items())
        return [Difference(name, str(path), parts) for name, path, parts in results if parts]

    def keep(self, commit: Commit, differences: list[Difference]) -> None:
        """Copies each launcher's version of the objects that differ, since the next commit may replace them."""
        if not self.options.keep:
            return
        for path in {difference.path for difference in differences}:
            for builder in self.builders:
                if (builder.directory / path).exists():
                    copy = self.options.keep / commit.hash[:8] / builder.name / path
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(builder.directory / path, copy)
