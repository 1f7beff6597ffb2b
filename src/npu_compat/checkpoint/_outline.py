"""Reads what a file holds without building any of it: every name stands for an inert object."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from .. import NpuCompatError
from . import _names
from ._archive import Archive, Record


@dataclasses.dataclass(eq=False)
class SavedTensor:
    record: Record
    #: torch_npu's description of the storage, if it recorded one.
    metadata: dict[str, bool]
    #: Only 2.7.1 and 2.8.0 record this, for the function of theirs that rebuilds the tensor.
    npu_format: int | None
    name: str = ""

    @property
    def needs_torch_npu(self) -> bool:
        return self.npu_format is not None


@dataclasses.dataclass
class Outline:
    tensors: list[SavedTensor]
    #: Every function and class that the file names.
    names: set[str]
    names_an_npu: bool = False


class Inert:
    """An object of any class. It keeps its parts, so that the tensors among them can be named."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Inert:
        self = super().__new__(cls)
        vars(self).update(parts=[*args, kwargs])
        return self

    @property
    def state(self) -> Any:
        """For an ordinary object, its attributes."""
        return vars(self)["parts"][-1]

    def __setstate__(self, state: Any) -> None:
        vars(self)["parts"].append(state)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.__setstate__({key: value})

    def append(self, item: Any) -> None:
        self.__setstate__(item)

    def extend(self, items: Any) -> None:
        self.__setstate__(items)


class _Function:
    """A known name, which a file may call and do nothing else with."""

    __slots__ = ("_name", "_outline")

    def __init__(self, name: str, outline: Outline) -> None:
        self._name, self._outline = name, outline

    def __setstate__(self, state: Any) -> None:
        raise NpuCompatError(f"it tries to change {self._name}")

    def __call__(self, *args: Any) -> Any:
        if self._name in _names.VALUES:
            return _names.VALUES[self._name](*args)
        if self._name.endswith("_rebuild_from_type_v2"):
            rebuild, _subclass, inner_args, state = args
            return Inert(rebuild(*inner_args), state)
        if self._name == "torch.device" and str(args[0]).startswith("npu"):
            self._outline.names_an_npu = True
        if self._name not in _names.DENSE:
            return Inert(*args)
        arguments = _names.DenseArguments.parse(self._name, args)
        tensor = SavedTensor(arguments.storage, arguments.metadata, arguments.npu_format)
        self._outline.tensors.append(tensor)
        return tensor


def read(archive: Archive, trust: bool) -> Outline:
    outline = Outline([], set())

    def find_class(module: str, short_name: str) -> Any:
        name = _names.full_name(module, short_name)
        outline.names.add(name)
        if _names.is_known(name):
            return _names.constant(name) or _Function(name, outline)
        if not trust:
            raise NpuCompatError(
                f"it names {name}, and loading that could run any code. "
                "If you trust the file, say so with --trust, or trust=True"
            )
        return type(short_name, (Inert,), {})

    top = archive.unpickle(find_class, storage_of=lambda record: record)
    for name, tensor in _named(top, path=(), seen=set()):
        tensor.name = name
    return outline


def _named(obj: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, SavedTensor]]:
    if id(obj) in seen or not isinstance(obj, (SavedTensor, Inert, dict, list, tuple, set)):
        return
    seen.add(id(obj))
    if isinstance(obj, SavedTensor):
        yield ".".join(path) or "the tensor", obj
    elif isinstance(obj, Inert):
        for part in vars(obj)["parts"]:
            yield from _named(part, path, seen)
    else:
        for key, value in obj.items() if isinstance(obj, dict) else enumerate(obj):
            yield from _named(value, (*path, str(key)), seen)
