"""Times plain nvcc, nvcache and its peers side by side, taking turns, and prints the medians."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import growth
import services
import workloads
from launchers import Launcher
from results import Results
from workloads import Workload

HITS = 41
# Caches distrust files that have just changed.
SETTLE_SECONDS = 2.1
MANIFEST = Path(__file__).resolve().parents[2] / "Cargo.toml"


@contextlib.contextmanager
def edited(path: Path, edit: Callable[[str], str]) -> Iterator[None]:
    original = path.read_text()
    if edit(original) == original:
        raise SystemExit(f"the edit does not apply to {path}")
    path.write_text(edit(original))
    time.sleep(SETTLE_SECONDS)
    yield
    path.write_text(original)


class Bench:
    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options, self.directory = options, directory
        self.nvcache = os.environ["NVCACHE_BIN"]
        self.peers = [str(Path(shutil.which(peer) or peer).absolute()) for peer in options.peer]
        self.ggml = workloads.ggml(directory / "first")
        self.results = Results()
        self.started: list[Launcher] = []
        time.sleep(SETTLE_SECONDS)

    def launcher(self, program: str | None, **settings: str) -> Launcher:
        self.started.append(Launcher(program, self.directory, **settings))
        return self.started[-1]

    def rounds(self) -> Iterator[list[Launcher]]:
        """Plain nvcc, then the caches, each empty."""
        for number in range(self.options.rounds):
            peers = self.peers if number < (self.options.peer_rounds or self.options.rounds) else []
            tools = [self.launcher(program) for program in (None, self.nvcache, *peers)]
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

    def edits(self) -> None:
        """ggml cold, warm, and after each kind of edit"""
        ggml, norm = self.ggml, self.ggml.only("norm.cu")
        for plain, *caches in self.rounds():
            # Plain nvcc does the same work after an edit as before, so it is timed once for each command line.
            whole = plain.build(ggml)
            self.results.add("cold", "nvcc", whole)
            self.time("cold", caches, ggml)
            if len(caches) > len(self.peers):
                self.time_hits("warm", caches, lambda tool: tool.build(ggml))
            for scenario, header, edit in (
                ("a comment added to vendors/cuda.h", "vendors/cuda.h", "// A comment.\n{}"),
                ("an unused function added to common.cuh", "common.cuh", "{}\ninline int unused() {{ return 1; }}\n"),
            ):
                with edited(ggml.source(header), edit.format):
                    self.results.add(scenario, "nvcc", whole)
                    self.time(scenario, caches, ggml)
            with edited(norm.source("norm.cu"), lambda text: text.replace("(mean + eps)", "(mean + 2 * eps)", 1)):
                self.time("a kernel of norm.cu changed, that file alone", [plain, *caches], norm)
            time.sleep(SETTLE_SECONDS)
            self.time("sm_86 added", [plain, *caches], ggml.targeting(80, 86, 90))
            self.note_memory(caches[0])
            for cache in caches:
                cache.empty()
            self.time("cold, norm.cu alone", [plain, *caches], norm)

    def note_memory(self, nvcache: Launcher) -> None:
        time.sleep(1.5)
        process = re.findall(r"\d+", nvcache.ask("--start-server"))[0]
        kilobytes = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]
        self.results.notes.append(f"The idle server holds {int(kilobytes) / 1000:.0f} MB.")

    def architecture(self) -> None:
        """sm_86 added to candle's moe_gguf.cu, which does not expand the list of architectures"""
        candle = workloads.candle(self.directory / "candle")
        time.sleep(SETTLE_SECONDS)
        for tools in self.rounds():
            for cache in tools[1:]:
                cache.build(candle)
            self.time("sm_86 added, candle's moe_gguf.cu alone", tools, candle.targeting(80, 86, 90))

    def checkout(self) -> None:
        """ggml in another checkout, warm"""
        second = self.ggml.copied_to(self.directory / "second")
        time.sleep(SETTLE_SECONDS)

        def build(tool: Launcher, workload: Workload = second) -> float:
            names = ("NVCACHE_BASEDIRS", "CCACHE_BASEDIR", "KACHE_BASE_DIR")
            return tool.build(workload, jobs=2, **dict.fromkeys(names, str(workload.root)))

        both = f"{self.ggml.root}:{second.root}"
        tools = [self.launcher(program, SCCACHE_BASEDIRS=both) for program in (self.nvcache, *self.peers)]
        for tool in tools:
            build(tool, self.ggml)
            self.results.add("another checkout, the first time", tool.name, build(tool))
        self.time_hits("another checkout, warm", tools, build)

    def wide(self) -> None:
        """one slow file for four architectures, cold; for a machine with many cores"""
        workload = self.ggml.only(workloads.GGML_FILES[0]).targeting(80, 86, 89, 90)
        for tools in self.rounds():
            self.time("four architectures, cold", tools, workload)
            self.results.add("four architectures, cold", "nvcc --threads 4", tools[0].build(workload, "--threads=4"))

    def redis(self) -> None:
        """a fresh machine's ggml build from Redis, 20 ms away; sccache is the only peer"""
        port, delayed = services.free_port(), services.free_port()
        server = services.serving(port, "valkey-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")
        proxy = services.serving(delayed, sys.executable, services.__file__, str(delayed), str(port), "0.02")
        url = f"redis://127.0.0.1:{delayed}"
        programs = [self.nvcache, *(peer for peer in self.peers if Path(peer).name == "sccache")]
        with server, proxy:
            tools = [self.launcher(program, NVCACHE_REMOTE=url, SCCACHE_REDIS_ENDPOINT=url) for program in programs]
            for tool in tools:
                tool.build(self.ggml)
            for tool in tools * 5:
                tool.empty()
                self.time("a fresh machine, all in Redis", [tool], self.ggml)
            if tools[0].statistics()["calls"]["direct"] != len(self.ggml.files):
                raise SystemExit("nvcache did not get every call from Redis")

    def executor(self) -> None:
        """ggml cold through buildbox-casd on the same cores, and whether the objects are the same"""
        port = services.free_port()
        runner, storage = shutil.which("buildbox-run"), self.directory / "casd"
        command = ["buildbox-casd", f"--bind=127.0.0.1:{port}", f"--buildbox-run={runner}", "--jobs=2", str(storage)]
        with services.serving(port, "env", "BUILDBOX_STAGER=copy-or-link", *command):
            local = self.launcher(self.nvcache)
            remote = self.launcher(self.nvcache, NVCACHE_EXECUTOR=f"grpc://127.0.0.1:{port}")
            for _ in range(self.options.rounds):
                objects = []
                for name, tool in (("nvcache", local), ("nvcache with the executor", remote)):
                    tool.empty()
                    self.results.add("cold, on an executor", name, tool.build(self.ggml))
                    objects.append([(self.ggml.build / name).read_bytes() for name in self.ggml.objects()])
                counts = remote.statistics()
                runs = sum(counts["stages"][stage]["runs"] for stage in ("cudafe++", "cicc", "ptxas"))
                if objects[0] != objects[1] or counts["executor"]["stages"] != runs:
                    raise SystemExit("the executor gave other objects, or stages ran locally")

    def scale(self) -> None:
        """a store of 100,000 entries, a source ten times the size, hits on a 100 MB object, and the library's hit"""
        library = ["cargo", "bench", "--quiet", f"--manifest-path={MANIFEST}", "--bench=library", "--"]
        self.results.notes.append(subprocess.check_output(library, text=True).strip())
        workload = self.ggml.only("scale.cu")
        tools = {count: self.launcher(self.nvcache) for count in (100, 100_000)}
        for count, tool in tools.items():
            subprocess.run([*library, "fill", str(tool.cache), str(count)], check=True)
            tool.build(workload)
        os.sync()
        for count, tool in list(tools.items()) * 15:
            tool.stop()
            self.time(f"server start and a hit, {count:,} entries", [tool], workload)
            self.time(f"a hit, {count:,} entries", [tool], workload)
        for factor in (1, 10):
            self.own_cost(factor)
        source = growth.large_object(self.directory / "large")
        time.sleep(SETTLE_SECONDS)
        self.results.notes.append(growth.concurrent_hits(self.launcher(self.nvcache), source))

    def own_cost(self, factor: int) -> None:
        """The server's own CPU time and memory on a miss. The padding is cheap for the compilers."""
        padding = "".join(
            f"typedef int a_name_as_long_as_most_lines_of_a_header_are_{n};\n" for n in range(factor * 50_000)
        )
        workload = Workload(self.directory / f"size{factor}", ".", ("a.cu",), ())
        workload.build.mkdir(parents=True)
        workload.source("a.cu").write_text(padding + "__global__ void k() {}\n")
        tool = self.launcher(self.nvcache)
        # The first call of any server also hashes the compilers.
        tool.build(self.ggml.only("scale.cu"))
        tool.stop()
        tool.build(workload)
        cost = growth.server_cost(tool)
        self.results.notes.append(f"A miss on a source of {len(padding) / 1e6:.0f} MB costs the server {cost}.")

    def includes(self) -> None:
        """1,200 include directories with 3,600 headers: the server's cost for a miss, and a hit"""
        workload = growth.many_includes(self.directory / "includes")
        tool = self.launcher(self.nvcache)
        # The first call of any server also hashes the compilers.
        tool.build(self.ggml.only("scale.cu"))
        tool.stop()
        time.sleep(SETTLE_SECONDS)
        self.time("1,200 include directories, cold", [self.launcher(None), tool], workload)
        cost = growth.server_cost(tool)
        self.results.notes.append(f"A miss with 1,200 include directories costs the server {cost}.")
        scenario = "1,200 include directories, a hit"
        self.time_hits(scenario, [tool], lambda tool: tool.build(workload))
        growth.require_direct_hits(tool, len(self.results.times[scenario][tool.name]))


def main() -> None:
    groups = (
        Bench.edits,
        Bench.architecture,
        Bench.checkout,
        Bench.wide,
        Bench.redis,
        Bench.executor,
        Bench.scale,
        Bench.includes,
    )
    by_name = {group.__name__: group for group in groups}
    listing = "\n".join(f"  {name:14}{group.__doc__}" for name, group in by_name.items())
    parser = argparse.ArgumentParser(
        "integration/bench",
        description=__doc__,
        epilog=f"groups:\n{listing}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument(
        "groups", nargs="*", default=["edits", "architecture", "checkout"], help="default: the first three"
    )
    parser.add_argument("--peer", action="append", default=[], help="ccache, sccache or kache, by name or path")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-rounds", type=int, help="leave the peers out of later rounds")
    parser.add_argument("--chart", type=lambda path: Path(path).absolute(), help="write an SVG chart here")
    options = parser.parse_args()
    if unknown := set(options.groups) - by_name.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="bench") as directory:
        bench = Bench(options, Path(directory))
        try:
            for name in options.groups:
                by_name[name](bench)
        finally:
            os.chdir("/")
            for launcher in bench.started:
                launcher.stop()
            print(bench.results.table())
    if options.chart:
        options.chart.write_text(bench.results.chart())


if __name__ == "__main__":
    main()
