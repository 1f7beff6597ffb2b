"""What `apply` and `revert` have asked for, and which `applied` block each request ends with."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .gates import Request


class _Entry(NamedTuple):
    block: object
    name: str
    request: Request


class Requests:
    """A request belongs to the last block that its thread opened and that is still open."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self._open: dict[object, int] = {}

    def open(self) -> object:
        block = object()
        self._open[block] = threading.get_ident()
        return block

    def close(self, block: object) -> None:
        del self._open[block]
        self.entries = [it for it in self.entries if it.block is not block]

    def add(self, names: Iterable[str], request: Request) -> None:
        ours = [block for block, thread in self._open.items() if thread == threading.get_ident()]
        for name in names:
            new = _Entry(ours[-1] if ours else None, name, request)
            self.entries = [*(it for it in self.entries if it != new), new]

    def over(self, automatic: Mapping[str, Request]) -> dict[str, Request]:
        """The last word wins, except that asking for a patch again does not undo forcing it."""
        result = dict(automatic)
        for _, name, request in self.entries:
            result[name] = request and max(request, result.get(name, Request.OFF))
        return result
