"""Hides the ending of a module id that holds a process id, since no two runs of nvcc agree on it.

Such an id is `_<CRC of the path>_<length of the file name>_<file name>_<8 hex digits>_<process id>`.
"""

from __future__ import annotations

import re

WORD = re.compile(rb"\w+")
START = re.compile(rb"_[0-9a-f]{8}_(\d{1,3})_")
# In a mangled name the length of the next part follows at once, and is hidden with the process id.
ENDING = re.compile(rb"_[0-9a-f]{8}_\d+")
# These lengths in mangled names count the digits of the process id.
LENGTHS = re.compile(rb"\d+(?=_GLOBAL__N_|_INTERNAL_|__device_stub_|__nv_static_|__[0-9a-f]{8}_)")


def endings(text: bytes) -> list[re.Match[bytes]]:
    after_names = (start.end() + int(start[1]) for start in START.finditer(text))
    return [ending for position in after_names if (ending := ENDING.match(text, position))]


def holds_process_id(text: bytes) -> bool:
    return bool(endings(text))


def without_process_ids(text: bytes) -> bytes:
    return WORD.sub(masked_word, text) if holds_process_id(text) else text


def masked_word(match: re.Match[bytes]) -> bytes:
    word = match[0]
    if not (found := endings(word)):
        return word
    for ending in reversed(found):
        word = word[: ending.start()] + b"_ENDING" + word[ending.end() :]
    return LENGTHS.sub(b"", word)
