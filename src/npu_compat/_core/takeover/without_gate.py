"""The slot for a machine that cannot build the gate. Every call on the NPU enters Python.

Python has no way to a kernel that it has replaced, or from torch 2.9 only one that holds the
interpreter's lock. So the original is copied to its spare key through ctypes, as gate.cpp copies it
in C++. That relies on the Itanium C++ ABI, and on the start of three of torch's classes.
"""

from __future__ import annotations

import ctypes
import functools
import re
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ...conditions import Condition
from ...plugin import Function
from .. import compiling
from .addresses import address_of, word_at
from .slots import Slot

if TYPE_CHECKING:
    from torch._ops import OpOverload

#: `c10::Dispatcher::realSingleton`, and `OperatorEntry::computeDispatchTableEntry`, which gives the
#: kernel that a key leads to where that is stored.
_DISPATCHER = "_ZN3c1010Dispatcher13realSingletonEv"
_FIND_KERNEL = (
    "_ZNK3c104impl13OperatorEntry25computeDispatchTableEntryERKNS_10DispatcherENS_11DispatchKeyE"
)


class _Functor(ctypes.Structure):
    _fields_ = (("virtual_table", ctypes.c_void_p), ("references", ctypes.c_uint32))


class _KernelFunction(ctypes.Structure):
    _fields_ = (("functor", ctypes.POINTER(_Functor)), ("functions", ctypes.c_void_p * 3))


@functools.cache
def _torch_library() -> ctypes.PyDLL:
    return ctypes.PyDLL(str(compiling.torch_library("torch_cpu")))


@functools.cache
def _function(symbol: str, result: Any, *parameters: Any) -> Function:
    return ctypes.PYFUNCTYPE(result, *parameters)((symbol, _torch_library()))


def _kernel_under(operator: OpOverload, key: str) -> Any:
    """A pointer to a `_KernelFunction`."""
    pointer = ctypes.c_void_p
    schema = operator._schema
    handle = torch._C._dispatch_find_schema_or_throw(schema.name, schema.overload_name)
    entry = word_at(address_of(handle))  # An `OperatorHandle` starts with a pointer to it.
    result = ctypes.POINTER(_KernelFunction)
    find_kernel = _function(_FIND_KERNEL, result, pointer, pointer, ctypes.c_uint16)
    dispatcher = _function(_DISPATCHER, pointer)()
    return find_kernel(entry, dispatcher, int(getattr(torch._C.DispatchKey, key)))


class _Thread(threading.local):
    marks = 0


_thread = _Thread()


class PythonSlot(Slot):
    _mark = 0
    _is_fallthrough = False

    def put_up(self, kernel: Function) -> None:
        def enter(*args: Any, **kwargs: Any) -> Any:
            before = _thread.marks
            _thread.marks |= self._mark
            try:
                return kernel(*args, **kwargs)
            finally:
                _thread.marks = before

        table = torch._C._dispatch_dump_table(self._operator.name())
        self._is_fallthrough = bool(re.search(f"^{self._key}: fallthrough", table, re.MULTILINE))
        self._register(self._original_key, enter)  # It only makes room for the copy.
        original = _kernel_under(self._operator, self._key).contents
        if not original.functions[0]:
            raise NotImplementedError(f"{self._operator.name()} has no kernel for the NPU")
        if original.functor:
            original.functor.contents.references += 1
        _kernel_under(self._operator, self._original_key)[0] = original
        self._register(self._key, enter)

    def set_condition(self, condition: Condition, marks: Mapping[str, int]) -> None:
        self._mark = marks.get(self._operator.name(), 0)

    @classmethod
    def marks_of_this_thread(cls) -> int:
        return _thread.marks

    def run_original(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_fallthrough:
            return super().run_original(*args, **kwargs)
        with torch._C._AutoDispatchBelowAutograd():  # Old releases have such a kernel for autograd.
            return self._operator(*self._parameters.with_tensors(args), **kwargs)
