"""A digest of what a reproducer does, so that the survey knows when to run it again.

It covers the reproducer, and every helper and constant of ours that the reproducer leads to. It
leaves out what cannot change an outcome: docstrings, annotations, the names of variables and
helpers, and the module that a helper lives in. A patch's fix is no part of it.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

#: A reproducer may ask these a question, but they have no say in whether a fault is there.
_NOT_FOLLOWED = ("npu_compat._core", "npu_compat.simulator")
_CONSTANTS = (str, bytes, int, float, tuple, list, dict)
_ANNOTATIONS = ("annotation", "returns")


@functools.cache
def digest_of(reproducer: Callable[[], None]) -> str:
    definitions: list[Any] = [reproducer]
    outlines = []
    # Outlining one definition adds to the list the helpers that it mentions.
    while len(outlines) < len(definitions):
        outlines.append(_Outliner(definitions[len(outlines)], definitions).outline())
    return hashlib.sha256(repr(outlines).encode()).hexdigest()[:8]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_a_fault(decorator: ast.AST) -> bool:
    return isinstance(decorator, ast.Call) and getattr(decorator.func, "id", "") == "fault"


def _names_bound_in(tree: ast.AST) -> list[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        elif isinstance(node, ast.arg):
            names.append(node.arg)
    return list(dict.fromkeys(names))


class _Outliner:
    """Turns one function or class into nested lists, which are the same on every Python."""

    def __init__(self, definition: Any, definitions: list[Any]) -> None:
        self._tree: Any = ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]
        self._globals = vars(inspect.getmodule(definition))
        self._locals = _names_bound_in(self._tree)
        self._package = definitions[0].__module__.partition(".")[0]
        self._definitions = definitions

    def outline(self) -> object:
        self._tree.name = ""
        for decorator in filter(_is_a_fault, self._tree.decorator_list):
            # The rest of its declaration says where upstream has it, and has no say in the outcome.
            decorator.args = []
            decorator.keywords = [it for it in decorator.keywords if it.arg == "torch"]
            decorator.func = ast.Constant("fault")
        return self._outline(self._tree)

    def _outline(self, node: object) -> object:
        if isinstance(node, list):
            return [self._outline(child) for child in node if not _is_docstring(child)]
        if not isinstance(node, ast.AST):
            return repr(node)
        if isinstance(node, ast.arg):
            return ["local", self._locals.index(node.arg)]
        if isinstance(node, ast.Name):
            if node.id in self._locals:
                return ["local", self._locals.index(node.id)]
            return self._reference(node.id, self._globals.get(node.id))
        if isinstance(node, ast.Attribute) and (module := self._our_module(node.value)):
            return self._reference(node.attr, getattr(module, node.attr))
        # Each Python adds fields to its trees, and leaves them empty for older syntax.
        fields = [
            [name, self._outline(value)]
            for name, value in ast.iter_fields(node)
            if value is not None and value != [] and name not in _ANNOTATIONS
        ]
        return [type(node).__name__, *fields]

    def _our_module(self, node: ast.AST) -> ModuleType | None:
        if not isinstance(node, ast.Name) or node.id in self._locals:
            return None
        value = self._globals.get(node.id)
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == self._package:
            return value
        return None

    def _reference(self, name: str, value: object) -> object:
        if isinstance(value, _CONSTANTS):
            return ["constant", repr(value)]
        if not callable(value):
            return ["name", name]
        home = getattr(value, "__module__", "")
        if home.partition(".")[0] != self._package or home.startswith(_NOT_FOLLOWED):
            return ["name", name]
        helper = inspect.unwrap(value)
        if helper not in self._definitions:
            self._definitions.append(helper)
        return ["helper", self._definitions.index(helper)]
