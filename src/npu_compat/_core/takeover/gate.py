"""The slot whose condition gate.cpp tests, so that no other call enters Python."""

from __future__ import annotations

import ctypes
import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ...conditions import Condition
from ...plugin import Function, first_line
from ..errors import NpuCompatError
from . import build
from .encoding import Encoder
from .slots import Slot

if TYPE_CHECKING:
    from torch._ops import OpOverload


def _load(path: Path) -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL(str(path))
    except OSError as error:
        raise NpuCompatError(f"the gate cannot be loaded ({error}); delete {path.parent}") from None


def _load_without_the_cache(problem: build.CannotBeCached) -> ctypes.PyDLL:
    """As in a container with a home that is read-only. A start is cheaper than slow steps."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = build.compile_into(Path(folder), f"for this process alone, as {problem}")
            return ctypes.PyDLL(str(path))
    except OSError:
        raise problem from None


@functools.cache
def library() -> ctypes.PyDLL:
    try:
        gate = _load(build.library())
    except build.CannotBeCached as problem:
        gate = _load_without_the_cache(problem)
    gate.gate_new.restype = ctypes.c_void_p
    gate.gate_put_up.restype = gate.gate_set_condition.restype = ctypes.c_char_p
    gate.gate_marks.restype = ctypes.c_uint64
    return gate


def _raise_if(error: bytes | None) -> None:
    if error:
        raise RuntimeError(first_line(error.decode(errors="replace")))


class GateSlot(Slot):
    def __init__(self, operator: OpOverload, key: str) -> None:
        super().__init__(operator, key)
        self._gate = ctypes.c_void_p(library().gate_new())

    def put_up(self, kernel: Function) -> None:
        wrapper_key = self._key.replace("PrivateUse1", "PrivateUse2")
        self._register(wrapper_key, kernel)
        names = self._operator._schema.name.encode(), self._operator._schema.overload_name.encode()
        keys = self._key, wrapper_key, self._original_key
        numbers = [int(getattr(torch._C.DispatchKey, key)) for key in keys]
        _raise_if(library().gate_put_up(self._gate, *names, *numbers))

    def set_condition(self, condition: Condition, marks: Mapping[str, int]) -> None:
        words, screen = Encoder(self._operator, marks).encode(condition)
        mark = ctypes.c_uint64(marks.get(self._operator.name(), 0))
        quick = ctypes.c_uint64(screen.dtypes), ctypes.c_int64(screen.least_dimensions)
        _raise_if(library().gate_set_condition(self._gate, words.encode(), mark, *quick))

    @classmethod
    def marks_of_this_thread(cls) -> int:
        return int(library().gate_marks())

    def take_down(self) -> None:
        library().gate_take_down(self._gate)
        super().take_down()
