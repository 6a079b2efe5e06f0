"""The groups of scenarios that use a remote cache or an executor."""

from __future__ import annotations

import shutil
import sys
import time
from pathlib import Path

import busy_proxy
import services
from bench import Bench


def redis(bench: Bench) -> None:
    """a fresh machine's ggml build from Redis, 20 ms away; sccache is the only peer"""
    port, delayed = services.free_port(), services.free_port()
    server = services.valkey(port)
    proxy = services.serving(delayed, sys.executable, services.__file__, str(delayed), str(port), "0.02")
    url = f"redis://127.0.0.1:{delayed}"
    programs = [bench.nvcache, *(peer for peer in bench.peers if Path(peer).name == "sccache")]
    with server, proxy:
        tools = [bench.launcher(program, NVCACHE_REMOTE=url, SCCACHE_REDIS_ENDPOINT=url) for program in programs]
        for tool in tools:
            tool.build(bench.ggml)
        for tool in tools * 5:
            tool.empty()
            bench.time("a fresh machine, all in Redis", [tool], bench.ggml)
        if tools[0].statistics()["calls"]["direct"] != len(bench.ggml.files):
            raise SystemExit("nvcache did not get every call from Redis")


def throttled(bench: Bench) -> None:
    """ggml cold, then on a second machine, with S3 50 ms away and a fifth of the requests refused"""
    port, far_port = services.free_port(), services.free_port()
    proxy = services.serving(far_port, sys.executable, busy_proxy.__file__, str(far_port), str(port))
    with services.minio(port, bench.directory / "minio") as access, proxy:
        for number in range(bench.options.rounds):
            url = f"s3://bucket/{number}?endpoint=http://127.0.0.1:{far_port}"
            local = bench.launcher(bench.nvcache)
            first, second = (bench.launcher(bench.nvcache, NVCACHE_REMOTE=url, **access) for _ in range(2))
            turns = [("nvcache", local), ("nvcache with the remote", first)]
            for name, tool in reversed(turns) if number % 2 else turns:
                started = time.perf_counter()
                tool.build(bench.ggml)
                tool.stop()
                bench.results.add("cold, until all is uploaded", name, time.perf_counter() - started)
            bench.results.add("a second machine", "nvcache with the remote", second.build(bench.ggml))
            if second.statistics()["calls"]["direct"] != len(bench.ggml.files):
                raise SystemExit("the second machine did not hit every call")


def executor(bench: Bench) -> None:
    """ggml cold through buildbox-casd on the same cores, and whether the objects are the same"""
    port = services.free_port()
    runner, storage = shutil.which("buildbox-run"), bench.directory / "casd"
    command = ["buildbox-casd", f"--bind=127.0.0.1:{port}", f"--buildbox-run={runner}", "--jobs=2", str(storage)]
    with services.serving(port, "env", "BUILDBOX_STAGER=copy-or-link", *command):
        local = bench.launcher(bench.nvcache)
        remote = bench.launcher(bench.nvcache, NVCACHE_EXECUTOR=f"grpc://127.0.0.1:{port}")
        for _ in range(bench.options.rounds):
            objects = []
            for name, tool in (("nvcache", local), ("nvcache with the executor", remote)):
                tool.empty()
                bench.results.add("cold, on an executor", name, tool.build(bench.ggml))
                objects.append([(bench.ggml.build / name).read_bytes() for name in bench.ggml.objects()])
            counts = remote.statistics()
            runs = sum(counts["stages"][stage]["runs"] for stage in ("cudafe++", "cicc", "ptxas"))
            if objects[0] != objects[1] or counts["executor"]["stages"] != runs:
                raise SystemExit("the executor gave other objects, or stages ran locally")
