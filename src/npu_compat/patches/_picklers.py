"""Adds behaviour to the pickler that `torch.save` derives from its `pickle_module`."""

from __future__ import annotations

import functools
from typing import Any

from .._edits import Function, Wrap


class WithMixin:
    """A pickle module whose Pickler derives from `mixin` too."""

    def __init__(self, pickle_module: Any, mixin: type) -> None:
        self._module = pickle_module
        self.Pickler = _derive(pickle_module.Pickler, mixin)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


@functools.lru_cache(maxsize=32)
def _derive(pickler: type, mixin: type) -> type:
    if not isinstance(pickler, type) or issubclass(pickler, mixin):
        return pickler
    return type("Pickler", (mixin, pickler), {})


class LetsGo:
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


def _save(original: Function, obj: Any, zip_file: Any, pickle_module: Any, *args: Any) -> Any:
    return original(obj, zip_file, WithMixin(pickle_module, LetsGo), *args)


LET_GO_EDIT = Wrap("torch.serialization:_save", _save)
