"""Runs a project's own build command with one launcher, in a build directory that lasts from commit to commit."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path

from launchers import Launcher


class Builder:
    def __init__(self, launcher: Launcher, source: Path, directory: Path, cpus: set[int]) -> None:
        self.launcher, self.directory, self.cpus = launcher, directory, cpus
        self.name = launcher.name
        self.env = launcher.env | {
            "SOURCE_DIR": str(source),
            "JOBS": str(len(cpus)),
            "LAUNCHER": launcher.program or "",
            "CMAKE_CUDA_COMPILER_LAUNCHER": launcher.program or "",
            "CUDACXX": os.environ["NVCC"],
        }
        directory.mkdir()

    def build(self, command: list[str]) -> float:
        """Returns the build's seconds. It binds the calling thread to the CPUs, and the build inherits that."""
        os.sched_setaffinity(0, self.cpus)
        log = self.launcher.home / "build.log"
        env = self.env | {"PWD": str(self.directory)}
        with log.open("w") as output:
            started = time.perf_counter()
            status = subprocess.call(
                command, cwd=self.directory, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            seconds = time.perf_counter() - started
        if status:
            raise SystemExit(f"the build with {self.name} failed:\n{log.read_text(errors='replace')[-4000:]}")
        return seconds

    def build_at(self, place: Path, command: list[str]) -> float:
        """Moves the build directory to `place` for the build, so that all launchers see the same paths."""
        own_place = self.directory
        self.directory = own_place.rename(place)
        try:
            return self.build(command)
        finally:
            self.directory = place.rename(own_place)

    def objects(self, pattern: str) -> dict[Path, tuple[int, int]]:
        """Returns each object's relative path, with a stamp that changes when the object is written."""
        stamps = {}
        for path in self.directory.glob(pattern):
            relative = path.relative_to(self.directory)
            # CMake compiles a source of its own to identify the compiler, and does so without the launcher.
            if "CompilerIdCUDA" not in relative.parts:
                status = path.stat()
                stamps[relative] = (status.st_ino, status.st_ctime_ns)
        return stamps
