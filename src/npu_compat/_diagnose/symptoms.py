"""Finds patches' symptoms in a log of any size."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO

from .._core.catalogue import Catalogue
from .._core.errors import NpuCompatError

_CHUNK = 4 << 20
#: The most that a "…" stands for. Chunks overlap by enough for a symptom with several.
_GAP = 400
_OVERLAP = 16 * _GAP
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")


def _chunks(log: IO[bytes]) -> Iterator[bytes]:
    """Symptoms are ASCII, so without its zero bytes a UTF-16 log reads the same."""
    rest = b""
    while chunk := log.read(_CHUNK):
        if not rest and chunk.startswith(b"\x1f\x8b"):
            raise NpuCompatError("the log is compressed; pipe it in through zcat")
        text = (rest + chunk.replace(b"\0", b"")).replace("\N{NO-BREAK SPACE}".encode(), b" ")
        yield _COLOUR.sub(b"", text) if b"\x1b" in text else text
        rest = text[-_OVERLAP:]


def find(log: IO[bytes], patches: Catalogue) -> dict[str, dict[str, str]]:
    """For each patch, each of its symptoms that is there, with the text that matched first."""
    wanted = {}
    for symptom in {it for patch in patches.values() for it in patch.symptoms}:
        parts = symptom.encode().split("…".encode())
        pattern = re.compile((b".{0,%d}?" % _GAP).join(map(re.escape, parts)))
        wanted[symptom] = max(parts, key=len), pattern
    found = {}
    for text in _chunks(log):
        for symptom, (longest_part, pattern) in wanted.items():
            if symptom not in found and longest_part in text and (match := pattern.search(text)):
                found[symptom] = match[0].decode(errors="replace")
    seen = {
        name: {it: found[it] for it in patch.symptoms if it in found}
        for name, patch in patches.items()
    }
    return {name: it for name, it in seen.items() if it}
