"""Times plain nvcc, nvcache and its peers side by side, taking turns, and prints the medians."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

import commit_group
import header_groups
import history
import local_groups
import project_group
import remote_groups
import scale_groups
from bench import Bench
from launchers import cache_programs

GROUPS = {
    group.__name__: group
    for group in (
        local_groups.edits,
        local_groups.architecture,
        local_groups.checkout,
        header_groups.small,
        header_groups.extension,
        header_groups.extensions,
        commit_group.commits,
        commit_group.fresh,
        project_group.project,
        local_groups.wide,
        remote_groups.redis,
        remote_groups.throttled,
        remote_groups.executor,
        scale_groups.scale,
        scale_groups.includes,
    )
}


def parse_options() -> argparse.Namespace:
    listing = "\n".join(f"  {name:14}{group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        "integration/bench",
        description=__doc__,
        epilog=f"groups:\n{listing}\n\nTo replay a git repository's commits instead, see `%(prog)s history --help`.",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument(
        "groups", nargs="*", default=["edits", "architecture", "checkout"], help="default: the first three"
    )
    parser.add_argument(
        "--peer", action="append", default=[], help="ccache, sccache, kache or another nvcache, by name or path"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-rounds", type=int, help="leave the peers out of later rounds")
    options = parser.parse_args()
    if unknown := set(options.groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    return options


def run_groups() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="bench") as directory:
        bench = Bench(options, cache_programs(options.peer), Path(directory))
        try:
            for name in options.groups:
                GROUPS[name](bench)
        finally:
            os.chdir("/")
            for launcher in bench.started:
                launcher.stop()
            print(bench.results.table())


if __name__ == "__main__":
    if sys.argv[1:2] == ["history"]:
        history.main(sys.argv[2:])
    else:
        run_groups()
