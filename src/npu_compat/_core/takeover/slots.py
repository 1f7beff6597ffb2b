"""One operator under one key, and what stands in its kernel's place: the gate, or Python.

Either way, the original is kept under a key that no device uses, where Python can call it with
the interpreter's lock released. Calls on the CPU never come near.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ...conditions import Condition
from ...plugin import Function
from . import arguments, dispatch

if TYPE_CHECKING:
    from torch._ops import OpOverload


class Slot:
    def __init__(self, operator: OpOverload, key: str) -> None:
        self._operator = operator
        self._key = key
        self._original_key = key.replace("PrivateUse1", "PrivateUse3")
        self._parameters = arguments.parameters_of(operator)
        self._library: Any = None

    def put_up(self, kernel: Function) -> None:
        """From now on, `kernel` gets at least the calls that meet the condition."""
        raise NotImplementedError

    def set_condition(self, condition: Condition, marks: Mapping[str, int]) -> None:
        """`marks` has a bit for each watched operator, which is set during its calls."""
        raise NotImplementedError

    @classmethod
    def marks_of_this_thread(cls) -> int:
        raise NotImplementedError

    def take_down(self) -> None:
        self._library = None  # torch removes its kernels as it is freed.

    def run_original(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._parameters.with_tensors(args)
        return dispatch.run_stock(self._operator, self._original_key, *args, **kwargs)

    def _register(self, key: str, kernel: Function) -> None:
        if self._library is None:
            # `torch.library.Library` is this and a stack trace, and refuses a second kernel.
            namespace = self._operator.namespace
            self._library = torch._C._dispatch_library("IMPL", namespace, "", dispatch.OURS, 0)
        with contextlib.ExitStack() as contexts:
            if dispatch.has_kernel(self._operator.name(), key):  # torch warns that it is replaced.
                contexts.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore")
            self._library.impl(self._operator.name(), key, dispatch.hidden_from_dynamo(kernel))
