"""Notices that a module is being imported: torch_npu, and any that a patch waits for.

Every Python process of the environment loads this module, through npu_compat.pth, so it imports
only what the interpreter has loaded already. The torch.backends entry point is `install` too.

PYTEST_DONT_REWRITE: pytest would warn that this module of a plugin's package is already imported.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    #: Called with a module's name, and a function that runs the module's code.
    Listener = Callable[[str, Callable[[], None]], None]

_activated = False


def install() -> None:
    """Activate now if torch_npu is imported, and otherwise as soon as it is."""
    if not is_imported("torch_npu"):
        watch()
    elif not _activated:
        _activate("torch_npu", lambda: None)


def watch(name: str = "", listener: "Listener | None" = None) -> None:
    if listener:
        _listeners[name] = listener
        if name in sys.modules and not is_imported(name):
            _watch_the_end(name, sys.modules[name].__spec__)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _watch_the_end(name: str, spec: "Any") -> None:
    """An import that is under way has passed the finder. Its last act is to set this attribute."""
    kind: Any = type(spec)

    def notice(spec: "Any", attribute: str, value: object) -> None:
        object.__setattr__(spec, attribute, value)
        if attribute == "_initializing" and not value:
            object.__setattr__(spec, "__class__", kind)
            _listeners[name](name, lambda: None)

    if kind.__setattr__ is object.__setattr__:
        spec.__class__ = type(kind.__name__, (kind,), {"__setattr__": notice})


def is_imported(name: str) -> bool:
    """Whether the module's code has run to its end."""
    module = sys.modules.get(name)
    is_running = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return module is not None and (not is_running or _finished.get(name) is module)


def _load(name: str) -> "Any":
    __import__(name)
    return sys.modules[name]


def _activate(name: str, execute: "Callable[[], None]") -> None:
    global _activated
    try:
        activation = _load("npu_compat._core.activation")
        simulator = _load("npu_compat.simulator")
    except Exception as error:
        is_overridden = any(map(str.isalnum, os.environ.get("NPU_COMPAT", "")))
        if os.environ.get("NPU_COMPAT_LOCK", "").strip("\"' \r\n") and not is_overridden:
            raise
        print(f"npu-compat: could not turn on: {error!r}", file=sys.stderr)
        return execute()
    activation.import_torch_npu(execute)
    simulator.install_operators()
    _activated = True


_listeners: "dict[str, Listener]" = {"torch_npu": _activate}
_finished: "dict[str, ModuleType]" = {}


class _Finder:
    """Finds a watched module as the other finders would, and stands in for its loader."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _listeners:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # No loader means a bare folder that happens to have the name.
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, name: str, loader: "Any") -> None:
        self._name, self._loader = name, loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        def execute() -> None:
            self._loader.exec_module(module)
            _finished[self._name] = sys.modules.get(self._name, module)

        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        _listeners[self._name](self._name, execute)
