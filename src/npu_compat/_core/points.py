"""Reversible changes to other modules' attributes.

A function that is wrapped gets one stand-in, shared by all the patches that wrap it. With no
wrapper left the stand-in only passes calls through, so whoever still holds it is unharmed.
"""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Hashable
from types import FunctionType, ModuleType
from typing import Any

from ..plugin import Add, Edit, Function, Wrap
from . import signatures

_MISSING = object()


def _find(target: str) -> tuple[Any, str, Any]:
    """The owner, the attribute's name, and its value without any binding."""
    module, path = target.split(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, sys.modules[module])
    look_up: Any = inspect.getattr_static if isinstance(owner, type) else getattr
    return owner, name, look_up(owner, name, _MISSING)


def is_defined(edit: Edit) -> bool:
    """Whether a module that may still be running, as torch is when it loads us, has the target."""
    try:
        return _find(edit.target)[2] is not _MISSING
    except (AttributeError, KeyError):
        return False


def _function_in(value: Any) -> Any:
    if isinstance(value, property):
        return value.fget
    return value.__func__ if isinstance(value, (staticmethod, classmethod)) else value


def _in_form_of(value: Any, function: Function, owner: Any) -> Any:
    if isinstance(value, property):
        return value.getter(function)
    if isinstance(value, (staticmethod, classmethod)):
        return type(value)(function)
    binds = hasattr(type(value), "__get__") or not isinstance(owner, type)
    return function if binds else staticmethod(function)


def _compose(call: Function, wraps: list[Wrap]) -> Function:
    # Patches that share a wrapper get it once.
    for wrapper in dict.fromkeys(it.wrapper for it in wraps):
        call = functools.partial(wrapper, call)
    return call


def _lies_over(outer: Any, inner: Any) -> bool:
    """Whether `outer` is `inner`, or declares with `functools.wraps` that it leads to it."""
    function, wanted = _function_in(outer), _function_in(inner)
    while function is not None and function is not wanted:
        function = getattr(function, "__dict__", {}).get("__wrapped__")
    return function is not None


class PatchPoint:
    """One original value, the edits of it, and the places that hold the result."""

    def __init__(self, original: Any, owner: Any) -> None:
        self.original = self.value = original
        self.call = _function_in(original)
        #: With the rank of each one's patch. A higher rank wraps a lower one.
        self.edits: list[tuple[int, Edit]] = []
        #: Each owner and name, and whether the owner had no value of its own.
        self.places: dict[tuple[int, str], tuple[Any, str, bool]] = {}
        self._owner = owner
        self._stand_ins: dict[int, tuple[FunctionType, Any]] = {}

    def install(self, owner: Any, name: str, current: Any) -> None:
        if current is self.original and current is not self.value:
            self.places[id(owner), name] = owner, name, name not in vars(owner)
            setattr(owner, name, self.value)

    def update(self) -> None:
        edits = [edit for _, edit in sorted(self.edits, key=lambda it: it[0])]
        base = [self.original, *(it.value for it in edits if not isinstance(it, Wrap))][-1]
        wraps = [it for it in edits if isinstance(it, Wrap)]
        self.call = _compose(_function_in(base), wraps)
        value = self._stand_in_for(base, wraps) if wraps or id(base) in self._stand_ins else base
        held, self.value = self._held(), value
        for owner, name in held:
            setattr(owner, name, value) if edits else self._put_back(owner, name)

    def _stand_in_for(self, base: Any, wraps: list[Wrap]) -> Any:
        function = _function_in(base)
        if id(base) not in self._stand_ins:
            stand_in = signatures.new_forwarder(self, function)
            self._stand_ins[id(base)] = stand_in, _in_form_of(base, stand_in, self._owner)
        stand_in, value = self._stand_ins[id(base)]
        self._shape(stand_in, function, wraps)
        return value

    def _shape(self, stand_in: FunctionType, function: Function, wraps: list[Wrap]) -> None:
        newer = [it.wrapper for it in wraps if it.new_signature]
        signatures.take_parameters(stand_in, self, [function, *newer][-1], skipped=bool(newer))
        vars(stand_in).pop("__signature__", None)
        if newer:
            vars(stand_in)["__signature__"] = inspect.signature(functools.partial(newer[-1], None))
        elif "__signature__" in getattr(function, "__dict__", ()):
            vars(stand_in)["__signature__"] = vars(function)["__signature__"]

    def _held(self) -> list[tuple[Any, str]]:
        if self.value is self.original:
            return []
        return [it[:2] for it in self.places.values() if vars(it[0]).get(it[1]) is self.value]

    def _put_back(self, owner: Any, name: str) -> None:
        if self.places[id(owner), name][2]:
            delattr(owner, name)
        else:
            setattr(owner, name, self.original)

    def restore(self) -> bool:
        """Put the original back wherever an idle stand-in is on top. Say whether one was."""
        held = [] if self.edits else self._held()
        for owner, name in held:
            self._put_back(owner, name)
        return bool(held)


class _PointInPlace(PatchPoint):
    """A function that stays where it is, with code that forwards its calls."""

    def __init__(self, function: FunctionType, owner: Any) -> None:
        super().__init__(function, owner)
        scope, defaults = function.__globals__, function.__defaults__
        self._twin = self.call = FunctionType(function.__code__, scope, function.__name__, defaults)
        self._twin.__kwdefaults__ = function.__kwdefaults__

    def update(self) -> None:
        wraps = [it for _, it in sorted(self.edits, key=lambda it: it[0]) if isinstance(it, Wrap)]
        if len(wraps) < len(self.edits):
            raise TypeError(f"{self.original.__name__} must keep its identity")
        self.call = _compose(self._twin, wraps)
        self._shape(self.original, self._twin, wraps)
        if not wraps:
            self.original.__code__ = self._twin.__code__


_points: weakref.WeakValueDictionary[Hashable, PatchPoint] = weakref.WeakValueDictionary()


def _point_for(edit: Edit, owner: Any, name: str, value: Any) -> PatchPoint:
    """A function has one point, however many names it has. Anything else has one for each name."""
    if isinstance(edit, Wrap) and (isinstance(value, type) or not callable(_function_in(value))):
        raise TypeError(f"{edit.target} is not a function")
    here = _points.get((id(owner), name))
    if here and (value is here.original or value is here.value):
        return here
    shows = not isinstance(edit, Wrap) or edit.new_signature
    if here and here.edits and not shows and _lies_over(value, here.value):
        return here  # So that the order of wrappers is the same with another library's on top.
    is_shared = isinstance(edit, Wrap) and isinstance(value, FunctionType) and name in vars(owner)
    point = _points.get(id(value)) if is_shared else None
    if point is None:
        in_place = is_shared and getattr(edit, "keep_identity", False) and not value.__closure__
        point = (_PointInPlace if in_place else PatchPoint)(value, owner)
        if is_shared:
            _points[id(value)] = point
    _points[id(owner), name] = point
    return point


class Installed:
    """An edit that is in effect."""

    def __init__(self, edit: Edit, rank: int) -> None:
        self.edit, self._entry, self._point = edit, (rank, edit), None
        owner, name, value = _find(edit.target)
        ours = _points.get((id(owner), name))
        if isinstance(edit, Add):
            if value is not _MISSING and not (ours and ours.original is _MISSING):
                return
        elif value is _MISSING:
            raise AttributeError(f"{edit.target} does not exist")
        self._point = point = _point_for(edit, owner, name, value)
        point.edits.append(self._entry)
        try:
            point.update()
            point.install(owner, name, value)
            self._install_at_home(point)
        except BaseException:
            self.undo()
            raise

    def _install_at_home(self, point: PatchPoint) -> None:
        """A function pickles only if the module that it names holds that very object."""
        if isinstance(self.edit, Wrap) and _points.get(id(point.original)) is point:
            _points[id(point.value)] = point
            home = sys.modules.get(point.original.__module__)
            if isinstance(home, ModuleType):
                name = point.original.__qualname__
                point.install(home, name, vars(home).get(name))

    def undo(self) -> None:
        if self._point:
            edits = self._point.edits
            del edits[next(i for i, it in enumerate(edits) if it is self._entry)]
            self._point.update()

    def is_displaced(self) -> bool:
        """Whether someone has put back a value from before this edit."""
        point, current = self._point, _find(self.edit.target)[2]
        return bool(point and current is not point.value and _lies_over(point.original, current))


def sweep() -> None:
    """Remove the idle stand-ins that no other library has wrapped. One may uncover another."""
    while any(point.restore() for point in list(_points.values())):
        pass
