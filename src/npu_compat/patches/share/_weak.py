"""A table of storages that keeps none of them alive, and takes no lock that a fork could catch."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from npu_compat.helpers.modules import torch

_FIRST_SWEEP = 128


class WeakStorages:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Any, Any]] = {}
        self._sweep_at = _FIRST_SWEEP

    def put(self, key: Hashable, storage: Any, note: Any = None) -> None:
        self._entries[key] = torch.multiprocessing.reductions.StorageWeakRef(storage), note
        if len(self._entries) > self._sweep_at:
            for old_key, entry in self._entries.copy().items():
                if entry[0].expired() and self._entries.get(old_key) is entry:
                    self._entries.pop(old_key, None)
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._entries))

    def __bool__(self) -> bool:
        return bool(self._entries)

    def note_of(self, key: Hashable, storage: Any) -> Any:
        """The note, if this very storage is there. A weak reference keeps its address unique."""
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0].cdata == storage._cdata else None

    def get(self, key: Hashable) -> tuple[Any, Any]:
        """The storage, or None if it is unknown or freed, and the note that was put with it."""
        entry = self._entries.get(key)
        if entry is None:
            return None, None
        return torch.UntypedStorage._new_with_weak_ptr(entry[0].cdata), entry[1]
