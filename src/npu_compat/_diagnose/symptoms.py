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
    """The log in overlapping parts, without colours or no-break spaces."""
    rest = b""
    while chunk := log.read(_CHUNK):
        if not rest and chunk.startswith(b"\x1f\x8b"):
            raise NpuCompatError("the log is compressed; pipe it in through zcat")
        # Symptoms are ASCII, so without its zero bytes a UTF-16 log reads the same.
        text = rest + chunk.replace(b"\0", b"")
        text = text.replace("\N{NO-BREAK SPACE}".encode(), b" ")
        yield _COLOUR.sub(b"", text) if b"\x1b" in text else text
        rest = text[-_OVERLAP:]


class _Search:
    """One symptom, in which "…" stands for any text."""

    def __init__(self, symptom: str) -> None:
        parts = symptom.encode().split("…".encode())
        self._longest_part = max(parts, key=len)
        gap = b".{0,%d}?" % _GAP
        self._pattern = re.compile(gap.join(re.escape(part) for part in parts))

    def first_match(self, text: bytes) -> str | None:
        if self._longest_part not in text:  # This is many times quicker than the pattern.
            return None
        match = self._pattern.search(text)
        return match[0].decode(errors="replace") if match else None


def find(log: IO[bytes], patches: Catalogue) -> dict[str, dict[str, str]]:
    """For each patch, each of its symptoms that is there, with the text that matched first."""
    unseen = {symptom: _Search(symptom) for patch in patches.values() for symptom in patch.symptoms}
    matches = {}
    for text in _chunks(log):
        for symptom, search in list(unseen.items()):
            if match := search.first_match(text):
                matches[symptom] = match
                del unseen[symptom]
    found = {}
    for name, patch in patches.items():
        if seen := {symptom: matches[symptom] for symptom in patch.symptoms if symptom in matches}:
            found[name] = seen
    return found
