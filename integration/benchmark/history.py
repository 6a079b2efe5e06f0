"""Replays the commits of a git repository with plain nvcc, nvcache and its peers, and compares every object."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import history_results
import objects
from history_results import Step
from launchers import Launcher, cache_programs
from replay import Replay

DETAILS = """\
FIRST is built cold, and each later commit on top of the one before. Each
launcher has a cache and a build directory of its own. COMMAND runs in that
directory, with these variables:

  SOURCE_DIR  a private checkout of the commit; do not write into it
  LAUNCHER    the program to put before nvcc, or nothing for plain nvcc
  NVCC        the compiler
  JOBS        the number of CPUs that the build has

CMake takes the launcher and the compiler from CMAKE_CUDA_COMPILER_LAUNCHER and
CUDACXX, which are set too:

  integration/bench history ~/project v1.0..v1.1 -- \\
    sh -c 'cmake -G Ninja "$SOURCE_DIR" && ninja -j "$JOBS"'

The comparison covers host and device code, data, symbols and relocations, but
not debug information. The exit status is 1 if an object of nvcache differs.
"""


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "integration/bench history",
        usage="%(prog)s [OPTIONS] REPOSITORY FIRST..LAST -- COMMAND...",
        description=__doc__,
        epilog=DETAILS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("repository", help="anything that git can clone")
    parser.add_argument("range", help="the commits, as FIRST..LAST")
    parser.add_argument("--peer", action="append", default=[], help="ccache, sccache, kache or another nvcache")
    parser.add_argument(
        "--side-by-side",
        action="store_true",
        help="give each launcher an equal share of the CPUs, and run them at once. Their build directories then "
        "have different paths, so the objects of generated sources may differ",
    )
    parser.add_argument("--objects", default="**/*.o", metavar="GLOB", help="what to compare; default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here after each commit")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="copy the objects that differ here")
    # argparse would remove a further `--` from the command.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(arguments[:end])
    options.command = arguments[end + 1 :]
    options.first, _, options.last = options.range.partition("..")
    if not options.first or not options.last or options.last.startswith("."):
        parser.error("give the commits as FIRST..LAST")
    if not options.command:
        parser.error("give the build command after --")
    return options


def require_a_real_build(cold: Step, nvcache: str) -> None:
    """Without this, a command that ignores the launcher would pass every comparison."""
    if not cold.objects:
        raise SystemExit("the build wrote no file that --objects matches into its working directory")
    if not any(cold.statistics[nvcache]["calls"].values()):
        raise SystemExit("the build did not call nvcache: put $LAUNCHER before the compiler")


def main(arguments: list[str]) -> None:
    options = parse_options(arguments)
    # A missing program should not show only after the cold build.
    objects.cuobjdump()
    steps: list[Step] = []
    with tempfile.TemporaryDirectory(prefix="bench") as directory:
        launchers = [Launcher(program, Path(directory)) for program in (None, *cache_programs(options.peer))]
        nvcache = launchers[1].name
        try:
            replay = Replay(options, launchers, Path(directory))
            for commit in replay.checkout.commits(options.first, options.last):
                steps.append(replay.step(commit))
                require_a_real_build(steps[0], nvcache)
                print(history_results.row(steps[-1]), file=sys.stderr, flush=True)
                if options.json:
                    options.json.write_text(history_results.as_json(steps))
        finally:
            if steps:
                print(history_results.table(steps), flush=True)
            for launcher in launchers:
                launcher.stop()
    if any(difference.launcher == nvcache for step in steps for difference in step.differences):
        raise SystemExit("nvcache's objects differ from plain nvcc's")
