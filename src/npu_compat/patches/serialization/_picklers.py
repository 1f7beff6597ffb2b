"""Adds behaviour to the pickler that `torch.save` derives from its `pickle_module`."""

from __future__ import annotations

import copyreg
import functools
from typing import Any

import wrapt


class WithPickler(wrapt.ObjectProxy):  # type: ignore[misc]
    """A pickle module, with another class as its `Pickler`."""

    # wrapt keeps an attribute on the proxy if its class has one. Otherwise it changes the module.
    Pickler: Any = None

    def __init__(self, pickle_module: Any, pickler: type) -> None:
        super().__init__(pickle_module)
        self.Pickler = pickler


def with_mixin(pickle_module: Any, mixin: type) -> WithPickler:
    return WithPickler(pickle_module, _derive(pickle_module.Pickler, mixin))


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
