"""What `apply` and `revert` have asked for, and which `applied` block each request ends with."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..plugin import Patch
from .gates import Request, with_requirements


class Entry(NamedTuple):
    #: The block with which the request ends, or None if it lasts.
    block: object
    name: str
    request: Request


class Requests:
    """A request belongs to the last block that its thread opened and that is still open."""

    def __init__(self) -> None:
        #: Oldest first. The list is replaced and never changed, so a caller may keep an old one.
        self.entries: list[Entry] = []
        self._threads_by_block: dict[object, int] = {}

    def open(self) -> object:
        block = object()
        self._threads_by_block[block] = threading.get_ident()
        return block

    def close(self, block: object) -> list[str]:
        """End a block's requests, and return the names that they were about."""
        del self._threads_by_block[block]
        names = [entry.name for entry in self.entries if entry.block is block]
        self.entries = [entry for entry in self.entries if entry.block is not block]
        return names

    def add(self, names: Iterable[str], request: Request) -> list[Entry]:
        block = self._innermost_block()
        added = [Entry(block, name, request) for name in names]
        self.entries = [entry for entry in self.entries if entry not in added] + added
        return added

    def take_back(self, added: list[Entry], before: list[Entry]) -> None:
        """Undo one call of `add`, and keep what other threads have asked for since."""
        since = [entry for entry in self.entries if entry not in before and entry not in added]
        self.entries = before + since

    def over(
        self, automatic: Mapping[str, Request], patches: Mapping[str, Patch]
    ) -> dict[str, Request]:
        """The last word wins, except that asking for a patch again does not undo forcing it.

        Asking for a patch is also the last word on those that it requires.
        """
        result = dict(automatic)
        for entry in self.entries:
            if entry.request is not Request.OFF:
                for name in with_requirements([entry.name], patches):
                    if result.get(name) is Request.OFF:
                        del result[name]
            if entry.request is Request.ON and result.get(entry.name) is Request.FORCED:
                continue
            result[entry.name] = entry.request
        return result

    def _innermost_block(self) -> object:
        for block, thread in reversed(self._threads_by_block.items()):
            if thread == threading.get_ident():
                return block
        return None
