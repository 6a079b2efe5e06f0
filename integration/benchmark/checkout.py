"""A private checkout of a git repository, which moves from commit to commit."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str


def git(*args: str | Path) -> str:
    done = subprocess.run(["git", *args], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"git failed: {done.stderr}")
    return done.stdout


class Checkout:
    def __init__(self, repository: str, root: Path) -> None:
        self.root = root
        # A mirror has every branch and tag under the name that it has in the repository.
        git("clone", "--mirror", "--", repository, root / ".git")
        git("-C", root, "config", "core.bare", "false")

    def commits(self, first: str, last: str) -> list[Commit]:
        """Returns `first`, and the commits after it up to `last`. A merge counts as one commit."""
        later = self.log("--first-parent", "--reverse", "--end-of-options", f"{first}..{last}")
        if not later:
            raise SystemExit(f"there are no commits in {first}..{last}")
        return self.log("--max-count=1", "--end-of-options", first) + later

    def log(self, *args: str) -> list[Commit]:
        lines = git("-C", self.root, "log", "--format=%H %s", *args, "--").split("\n")
        return [Commit(*line.split(" ", 1)) for line in lines if line]

    def move_to(self, commit: Commit) -> None:
        """Git writes only the files that changed, so an incremental build does what it would for a developer."""
        git("-C", self.root, "checkout", "--force", "--detach", commit.hash)
        if (self.root / ".gitmodules").exists():
            git("-C", self.root, "submodule", "update", "--init", "--recursive")
