"""Adds behaviour to the pickler that `torch.save` derives from its `pickle_module`."""

from __future__ import annotations

import copyreg
import functools
from typing import Any


class ModuleWith:
    """A pickle module with some of its attributes changed."""

    def __init__(self, pickle_module: Any, **changes: Any) -> None:
        vars(self).update(changes, _module=pickle_module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def with_mixin(pickle_module: Any, mixin: type) -> ModuleWith:
    return ModuleWith(pickle_module, Pickler=_derive(pickle_module.Pickler, mixin))


@functools.lru_cache(maxsize=32)
def _derive(pickler: type, mixin: type) -> type:
    if not isinstance(pickler, type) or issubclass(pickler, mixin):
        return pickler
    return type("Pickler", (mixin, pickler), {})


def has_reducer_for(pickler: Any, kind: type) -> bool:
    """Whether the user has said how to pickle this type, in a table that comes after our hook."""
    table = getattr(pickler, "dispatch_table", copyreg.dispatch_table)
    return kind in table or kind in getattr(pickler, "dispatch", ())


class ReleaseStoragesMixin:
    """A pickler that frees what it saved without waiting for a garbage collection.

    `torch.save` defines a pickler class at each call. Like any class it is part of a reference
    cycle, and its `persistent_id` leads to every storage that it has seen.
    """

    def dump(self, obj: Any) -> None:
        try:
            super().dump(obj)  # type: ignore[misc]
        finally:
            if "persistent_id" in vars(type(self)):
                delattr(type(self), "persistent_id")
