"""A table of storages that keeps none of them alive, and takes no lock that a fork could catch."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from npu_compat.helpers import torch

_FIRST_SWEEP = 128


class WeakStorages:
    def __init__(self) -> None:
        #: By key, a weak reference to a storage and a note about it.
        self._entries: dict[Hashable, tuple[Any, Any]] = {}
        self._sweep_at = _FIRST_SWEEP

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, key: Hashable, storage: torch.UntypedStorage, note: Any = None) -> None:
        self._entries[key] = torch.multiprocessing.reductions.StorageWeakRef(storage), note
        if len(self._entries) > self._sweep_at:
            self._forget_the_freed()

    def _forget_the_freed(self) -> None:
        for key, entry in self._entries.copy().items():
            reference, _ = entry
            # Another thread may have put a new storage under the key since the copy was made.
            if reference.expired() and self._entries.get(key) is entry:
                self._entries.pop(key, None)
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._entries))

    def note_of(self, key: Hashable, storage: torch.UntypedStorage) -> Any:
        """The note, if this very storage is there. A weak reference keeps its address unique."""
        reference, note = self._entries.get(key, (None, None))
        return note if reference is not None and reference.cdata == storage._cdata else None

    def get(self, key: Hashable) -> tuple[Any, Any]:
        """The storage, or None if it is unknown or freed, and the note that was put with it."""
        reference, note = self._entries.get(key, (None, None))
        if reference is None:
            return None, None
        return torch.UntypedStorage._new_with_weak_ptr(reference.cdata), note
