"""Reversible changes to other modules' functions.

A function that is wrapped gets one stand-in, shared by all the patches that wrap it. With no
wrapper left the stand-in only passes calls through, so whoever still holds it is unharmed.
"""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Wrap(NamedTuple):
    #: "module:attribute.path", in a module that is imported already.
    target: str
    #: Called with the original function, then the call's arguments.
    wrapper: Function
    #: Whether `inspect.signature` should show the wrapper's arguments.
    new_signature: bool = False
    #: Whether pickles name the function. One that is replaced while a thread is pickling it, or
    #: while a message that holds it waits in a queue, would fail to pickle.
    keep_identity: bool = False


def prepare() -> None:
    """Call this before editing, with no lock held. Commands that only read skip the slow import."""
    __import__("wrapt")


def _resolve(target: str) -> tuple[Any, str, Any]:
    module, path = target.split(":")
    owner, name, value = sys.modules["wrapt"].resolve_path(sys.modules[module], path)
    return owner, name, value


class _Site:
    """One original function, its stand-in, and the names under which the stand-in was put."""

    def __init__(self, original: Function) -> None:
        self.original = self.call = original
        self.wraps: list[Wrap] = []
        self.inherited: dict[tuple[Any, str], bool] = {}

        @functools.wraps(original)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return self.call(*args, **kwargs)

        self.stand_in = stand_in
        _sites[id(original)] = _sites[id(stand_in)] = self

    def occupy(self, target: str) -> None:
        owner, name, value = _resolve(target)
        if value is self.original:
            self.inherited[owner, name] = name not in vars(owner)
            sys.modules["wrapt"].apply_patch(owner, name, self.stand_in)

    def occupy_home(self) -> None:
        """A function pickles only if the module that it names holds that very object."""
        try:
            home = f"{self.original.__module__}:{self.original.__qualname__}"
            _resolve(home)
        except (AttributeError, KeyError):
            return
        self.occupy(home)

    def vacate(self) -> bool:
        """Put the original back wherever the stand-in is on top. Say whether it was anywhere."""
        held = [place for place in self.inherited if vars(place[0]).get(place[1]) is self.stand_in]
        for owner, name in held:
            if self.inherited[owner, name]:
                delattr(owner, name)
            else:
                sys.modules["wrapt"].apply_patch(owner, name, self.original)
        return bool(held)

    def compose(self) -> None:
        call = self.original
        # Patches that share a wrapper get it once.
        for wrapper in dict.fromkeys(wrap.wrapper for wrap in self.wraps):
            call = functools.partial(wrapper, call)
        self.call = call
        vars(self.stand_in).pop("__signature__", None)
        if any(wrap.new_signature for wrap in self.wraps):
            vars(self.stand_in)["__signature__"] = inspect.signature(call)

    def beneath(self) -> Iterator[Function]:
        function: Function | None = self.original
        while function is not None:
            yield function
            function = getattr(function, "__dict__", {}).get("__wrapped__")


def _forward(*args: Any, _stand_in: Function, **kwargs: Any) -> Any:
    return _stand_in(*args, **kwargs)


class _SiteInPlace(_Site):
    """A function that stays where it is, with code that forwards its calls to the stand-in."""

    def __init__(self, function: Any) -> None:
        code, scope = function.__code__, function.__globals__
        twin = FunctionType(code, scope, function.__name__, function.__defaults__)
        twin.__kwdefaults__ = function.__kwdefaults__
        super().__init__(twin)
        self._function = function
        _sites[id(function)] = self

    def occupy(self, target: str) -> None:
        defaults = self.original.__kwdefaults__ or {}
        self._function.__kwdefaults__ = {**defaults, "_stand_in": self.stand_in}
        self._function.__code__ = _forward.__code__
        self._function.__signature__ = inspect.signature(self.original)

    def vacate(self) -> bool:
        self._function.__code__ = self.original.__code__
        self._function.__kwdefaults__ = self.original.__kwdefaults__
        return vars(self._function).pop("__signature__", None) is not None


_sites: weakref.WeakValueDictionary[int, _Site] = weakref.WeakValueDictionary()


class Edit:
    """A wrapper that is installed."""

    def __init__(self, wrap: Wrap) -> None:
        current = _resolve(wrap.target)[2]
        if not callable(current):
            raise TypeError(f"{wrap.target} is not a function")
        self.wrap = wrap
        in_place = wrap.keep_identity and getattr(current, "__closure__", True) is None
        self._site = site = _sites.get(id(current)) or (_SiteInPlace if in_place else _Site)(
            current
        )
        site.wraps.append(wrap)
        try:
            site.compose()
            site.occupy(wrap.target)
            site.occupy_home()
        except BaseException:
            self.undo()
            raise

    def undo(self) -> None:
        self._site.wraps.remove(self.wrap)
        self._site.compose()
        sweep()

    def is_displaced(self) -> bool:
        """Whether someone has put back a function from before this edit."""
        current = _resolve(self.wrap.target)[2]
        return any(current is function for function in self._site.beneath())


def sweep() -> None:
    """Remove the idle stand-ins that no other library has wrapped. One may uncover another."""
    while any(site.vacate() for site in list(_sites.values()) if not site.wraps):
        pass
