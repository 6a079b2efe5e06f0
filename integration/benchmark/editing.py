"""Edits a source for the length of a scenario."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

# Caches distrust files that have just changed.
SETTLE_SECONDS = 2.1


@contextlib.contextmanager
def edited(path: Path, edit: Callable[[str], str]) -> Iterator[None]:
    original = path.read_text()
    if edit(original) == original:
        raise SystemExit(f"the edit does not apply to {path}")
    path.write_text(edit(original))
    time.sleep(SETTLE_SECONDS)
    yield
    path.write_text(original)
