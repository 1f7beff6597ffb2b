"""Looks up what an edit's target, "module:attribute.path", names."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from typing import Any, NamedTuple

from ..plugin import Function

#: The value of an attribute that does not exist.
MISSING = object()


class Attribute(NamedTuple):
    #: The module, class or other object that has it.
    owner: Any
    name: str
    #: As it is stored, so a method is not bound and a property is not read.
    value: Any

    @property
    def is_own(self) -> bool:
        """Whether the owner holds it, rather than inheriting or lacking it."""
        return self.name in vars(self.owner)


def module_of(target: str) -> str:
    return target.partition(":")[0]


def find(target: str) -> Attribute:
    """The target's module must be in `sys.modules`."""
    module, path = target.split(":")
    *owner_names, name = path.split(".")
    owner = sys.modules[module]
    for owner_name in owner_names:
        owner = getattr(owner, owner_name)
    if isinstance(owner, type):
        return Attribute(owner, name, inspect.getattr_static(owner, name, MISSING))
    return Attribute(owner, name, getattr(owner, name, MISSING))


def value_of(target: str) -> Any:
    """The target's value, or MISSING if any part of its path does not exist yet."""
    try:
        return find(target).value
    except (AttributeError, KeyError):
        return MISSING


def can_be_imported(module: str) -> bool:
    """Whether the module may exist, as far as that can be told without importing a package."""
    if module in sys.modules:
        return True
    package = module.rpartition(".")[0]
    if package and package not in sys.modules:
        return can_be_imported(package)
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):  # Its parent is no package, or the name is empty.
        return False


def function_in(value: Any) -> Any:
    """The plain function inside a property, a static method or a class method."""
    if isinstance(value, property):
        return value.fget
    if isinstance(value, (staticmethod, classmethod)):
        return value.__func__
    return value


def is_proxy(value: Any) -> bool:
    """Whether it claims the class of what it wraps, as the wrappers that wrapt makes do."""
    return type(value) is not value.__class__


def way_to_call(value: Any, owner: Any) -> Any:
    """What a wrapper gets as its original. A tracer's proxy must be bound to learn its instance."""
    function = function_in(value)
    if not (is_proxy(value) and isinstance(owner, type) and hasattr(type(value), "__get__")):
        return function
    if isinstance(value, staticmethod):
        return value.__get__(None, owner)

    @functools.wraps(function)
    def call_bound(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(value, classmethod):
            return value.__get__(None, first)(*args, **kwargs)
        return value.__get__(first, type(first))(*args, **kwargs)

    return call_bound


def in_form_of(value: Any, function: Function, owner: Any) -> Any:
    """`function`, as the kind of attribute that `value` is on `owner`."""
    if isinstance(value, property):
        return value.getter(function)
    if isinstance(value, (staticmethod, classmethod)):
        return value.__class__(function)
    if isinstance(owner, type) and not hasattr(type(value), "__get__"):
        return staticmethod(function)  # A builtin in a class is not given `self`.
    return function


def leads_to(outer: Any, inner: Any) -> bool:
    """Whether `outer` is `inner`, or says through `functools.wraps` that it wraps it."""
    function, wanted = function_in(outer), function_in(inner)
    while function is not None:
        if function is wanted:
            return True
        if is_proxy(function):  # Its `__dict__` is that of what it wraps.
            function = getattr(function, "__wrapped__", None)
        else:
            function = getattr(function, "__dict__", {}).get("__wrapped__")
    return False
