"""Puts one `Kernel` edit into effect, beside others for the same operator, and takes it back."""

from __future__ import annotations

import functools
import sys
import traceback
from typing import TYPE_CHECKING, Any

import torch

from ...conditions import ALWAYS, Call, Condition, Within, any_of
from ...plugin import Function, Kernel, warn
from .. import listeners
from ..errors import NpuCompatError
from . import arguments, checks, dispatch, gate
from .slots import Slot

if TYPE_CHECKING:
    from torch._ops import OpOverload

_MOST_MARKS = 64
#: By the name of each operator that a condition has asked about, its bit.
_marks: dict[str, int] = {}


@functools.cache
def _kind_of_slot() -> type[Slot]:
    try:
        gate.library()
        return gate.GateSlot
    except NpuCompatError as problem:
        warn(
            f"{problem}, or run `npu-compat build` as you make the image. Until then, calls of "
            "patched operators pass through Python, which is slower and gives the same results."
        )
    from . import signals, without_gate

    signals.guard_handlers()
    return without_gate.PythonSlot


def call_of(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """The call that a wrapper has been given, as a condition tests it."""
    bits = _kind_of_slot().marks_of_this_thread()
    within = [name for name, bit in _marks.items() if bits & bit] if bits else []
    return arguments.parameters_of(operator).call_of(args, kwargs, within)


class _Point:
    """One operator under one key, with the edits that route it."""

    def __init__(self, operator: OpOverload, key: str) -> None:
        self._operator = operator
        self._slot = _kind_of_slot()(operator, key)
        self._is_up = False
        self._edits: list[InstalledKernel] = []
        self._call: Function = self._slot.run_original

    def add(self, edit: InstalledKernel) -> None:
        if not self._is_up:
            self._is_up = True
            self._slot.put_up(self._enter)
        self._set_edits([*self._edits, edit])

    def remove(self, edit: InstalledKernel) -> None:
        self._set_edits([other for other in self._edits if other is not edit])

    def take_down_if_idle(self) -> None:
        if self._is_up and not self._edits:
            self._slot.take_down()
            self._is_up = False

    def _set_edits(self, edits: list[InstalledKernel]) -> None:
        self._edits = sorted(edits, key=lambda edit: edit.rank)
        call: Function = self._slot.run_original
        for edit in self._edits:
            call = functools.partial(self._wrap_if_meant, edit, call)
        self._call = call
        self._slot.set_condition(any_of(*(edit.condition for edit in edits)), _marks)
        for listener in listeners.of_kernels:
            listener()

    def _enter(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def _wrap_if_meant(
        self, edit: InstalledKernel, original: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        """The gate lets in what any edit wants, and an outer wrapper may change the call."""
        with torch._C.DisableTorchFunction():
            is_meant = edit.condition.holds(call_of(self._operator, args, kwargs))
        if is_meant:
            return edit.edit.wrapper(original, *args, **kwargs)
        return original(*args, **kwargs)


_points: dict[tuple[str, str], _Point] = {}


def _points_of(operator: OpOverload, above_autograd: bool) -> list[_Point]:
    keys = [dispatch.AUTOGRAD if above_autograd else dispatch.DEVICE]
    if dispatch.is_composed(operator.name()):
        # A call reaches one of the two, and never both. A kernel under the second would change
        # what the first leads to, so they go up in this order.
        keys = [dispatch.AUTOGRAD, dispatch.DEVICE]
    for key in keys:
        if (operator.name(), key) not in _points:
            _points[operator.name(), key] = _Point(operator, key)
    return [_points[operator.name(), key] for key in keys]


def remove_idle_kernels() -> None:
    """Take out of the dispatcher those that no edit routes. Until then, they pass calls through.

    torch frees a kernel at once, so it may go only while no call could be in it.
    """
    frames = sys._current_frames()
    callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    if len(frames) == 1 and _Point._enter.__code__ not in callers:
        for point in _points.values():
            point.take_down_if_idle()


def install(edits: list[Kernel], rank: int) -> list[InstalledKernel]:
    """All of them or none, even if Ctrl-C comes while the gate is being built."""
    installed: list[InstalledKernel] = []
    try:
        for edit in edits:
            installed.append(InstalledKernel(edit, rank))
    except BaseException:
        while installed:
            installed.pop().undo()
        raise
    return installed


def _passing_on(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


class InstalledKernel:
    """A `Kernel` edit that is in effect."""

    def __init__(self, edit: Kernel, rank: int) -> None:
        self.edit = edit
        self.rank = rank
        self.condition: Condition = ALWAYS if edit.when is None else edit.when
        self._points: list[_Point] = []
        self._watchers: list[InstalledKernel] = []
        try:
            for atom in self.condition.atoms():
                if isinstance(atom, Within):
                    self._watch(atom.operator)
            for point in _points_of(checks.operator_of(edit), edit.above_autograd):
                point.add(self)
                self._points.append(point)
        except BaseException:
            self.undo()
            raise

    def _watch(self, target: str) -> None:
        """An edit that takes no call, so that the operator has a slot to set its bit."""
        if target not in _marks and len(_marks) == _MOST_MARKS:
            raise ValueError(f"`Within` can name only {_MOST_MARKS} operators in a process")
        _marks.setdefault(target, 1 << len(_marks))
        watcher = Kernel(target, _passing_on, when=~ALWAYS)
        self._watchers.append(InstalledKernel(watcher, self.rank))

    def undo(self) -> None:
        while self._points:
            self._points.pop().remove(self)
        while self._watchers:
            self._watchers.pop().undo()

    def is_displaced(self) -> bool:
        """The dispatcher keeps every kernel, so nobody can put back one from before this."""
        return False
