"""Runs a workload through one launcher, with a cache and a server of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from workloads import Workload

STOP = {"nvcache": ["--stop-server"], "sccache": ["--stop-server"], "kache": ["daemon", "stop"]}


def cache_programs(peers: list[str]) -> list[str]:
    """Returns the absolute paths of nvcache and the peers."""
    programs = []
    for name in (os.environ["NVCACHE_BIN"], *peers):
        if not (found := shutil.which(name)):
            raise SystemExit(f"no such program: {name}")
        programs.append(Path(found).absolute())
    if len({program.name for program in programs}) < len(programs):
        raise SystemExit("the results go by file name, so each cache needs a file name of its own")
    return [str(program) for program in programs]


class Launcher:
    """With no program, plain nvcc."""

    def __init__(self, program: str | None, parent: Path, **settings: str) -> None:
        self.program = program
        self.name = Path(program).name if program else "nvcc"
        self.home = Path(tempfile.mkdtemp(dir=parent))
        (self.home / "run").mkdir(mode=0o700)
        self.log = (self.home / "stderr").open("w")
        self.cache = self.home / "cache"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("NVCACHE_")}
        # This lets a run measure what a shortcut gives.
        self.env["NVCACHE_SHORTCUTS"] = os.environ.get("NVCACHE_SHORTCUTS", "auto")
        self.env |= dict.fromkeys(("NVCACHE_DIR", "CCACHE_DIR", "SCCACHE_DIR", "KACHE_CACHE_DIR"), str(self.cache))
        self.env |= {
            "SCCACHE_SERVER_UDS": str(self.home / "run/sccache"),
            "SCCACHE_IDLE_TIMEOUT": "0",
            # Without this, kache passes all of ggml through.
            "KACHE_CC_EXTRA_ALLOWLIST_FLAGS": "-use_fast_math -extended-lambda -compress-mode=size",
            "XDG_RUNTIME_DIR": str(self.home / "run"),
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "XDG_CACHE_HOME": str(self.home / "xdg"),
            **settings,
        }
        # A program can have any file name, such as that of an earlier release of nvcache.
        self.kind = self.ask("--version").partition(" ")[0] if program else "nvcc"

    def build(self, workload: Workload, *extra: str, jobs: int = 2, **settings: str) -> float:
        """Seconds for a clean build. Spawning directly keeps the harness's own cost out of a hit's."""
        prefix = [*filter(None, [self.program]), os.environ["NVCC"], *extra]
        waiting = [prefix + command for command in reversed(workload.commands())]
        env = {name.encode(): value.encode() for name, value in (self.env | settings).items()}
        os.chdir(workload.build)
        for stale in workload.build.iterdir():
            stale.unlink()
        quiet = [(os.POSIX_SPAWN_DUP2, self.log.fileno(), 2)]
        running: set[int] = set()
        started = time.perf_counter()
        while waiting or running:
            if waiting and len(running) < jobs:
                command = waiting.pop()
                running.add(os.posix_spawn(command[0], command, env, file_actions=quiet))
                continue
            process, status = os.wait()
            if process in running and status:
                raise SystemExit(f"{self.name} failed: {(self.home / 'stderr').read_text()[-2000:]}")
            running.discard(process)
        return time.perf_counter() - started

    def ask(self, *args: str) -> str:
        assert self.program
        return subprocess.run([self.program, *args], env=self.env, capture_output=True, text=True).stdout

    def statistics(self) -> Any:
        return json.loads(self.ask("--show-stats", "--stats-format=json"))

    def stage_runs(self) -> str:
        """Says how often nvcache ran each stage, and for how long in all."""
        stages = self.statistics()["stages"].items()
        runs = [f"{name} {stage['runs']}× ({stage['run_millis'] / 1000:.1f} s)" for name, stage in stages]
        return ", ".join(runs) or "no stage"

    def stop(self) -> None:
        if self.kind in STOP:
            self.ask(*STOP[self.kind])

    def empty(self) -> None:
        self.stop()
        shutil.rmtree(self.cache, ignore_errors=True)
