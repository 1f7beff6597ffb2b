"""Notices that a module is being imported: torch_npu, and any that a patch waits for.

Every Python process of the environment loads this module, through npu_compat.pth, so it imports
only what the interpreter has loaded already. The torch.backends entry point is `install` too.

It relies on one private attribute of CPython's: `importlib._bootstrap` keeps a module's
`__spec__._initializing` true for as long as the module's code runs.

PYTEST_DONT_REWRITE: pytest would warn that this module of a plugin's package is already imported.
"""

import _thread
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

#: `npu-compat simulate` puts a folder with this in its path on LD_LIBRARY_PATH.
SIMULATOR_FOLDER = "npu-compat/simulator-"

_is_activated = False
#: Watched modules whose code has run to its end, although their import has yet to return.
_finished: "dict[str, ModuleType]" = {}
#: Each thread and module name for which our finder is asking the other finders.
_searches: "set[tuple[int, str]]" = set()


def install() -> None:
    """Activate now if torch_npu is imported, and otherwise as soon as it is."""
    if not is_imported("torch_npu"):
        add_finder()
    elif not _is_activated:
        _activate("torch_npu", _do_nothing)


def add_finder() -> None:
    if _position_of_finder() is None:
        sys.meta_path.insert(0, _Finder)


def watch(name: str, listener: "Listener") -> None:
    """Let `listener` run the import of a module, or hear the end of one that is under way."""
    _listeners[name] = listener
    if name in sys.modules and not is_imported(name):
        _watch_the_end(name, sys.modules[name].__spec__)
    add_finder()


def is_imported(name: str) -> bool:
    """Whether the module's code has run to its end."""
    module = sys.modules.get(name)
    if module is None:
        return False
    is_running = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return not is_running or _finished.get(name) is module


def _watch_the_end(name: str, spec: "Any") -> None:
    """Notice when `_initializing` is cleared, as an import under way has passed the finder."""
    spec_class: Any = type(spec)

    def set_and_notice(spec: "Any", attribute: str, value: object) -> None:
        object.__setattr__(spec, attribute, value)
        if attribute == "_initializing" and not value:
            object.__setattr__(spec, "__class__", spec_class)
            _listeners[name](name, _do_nothing)

    if spec_class.__setattr__ is object.__setattr__:
        spec.__class__ = type(spec_class.__name__, (spec_class,), {"__setattr__": set_and_notice})


def _do_nothing() -> None:
    """Stands for the code of a module that has run already."""


def _load(name: str) -> "Any":
    __import__(name)
    return sys.modules[name]


def _may_be_locked() -> bool:
    """Whether a lock may be in force, for when npu_compat itself cannot be loaded to say."""
    has_lock = os.environ.get("NPU_COMPAT_LOCK", "").strip("\"' \r\n")
    is_overridden = any(letter.isalnum() for letter in os.environ.get("NPU_COMPAT", ""))
    return bool(has_lock) and not is_overridden


def _activate(name: str, run_torch_npu: "Callable[[], None]") -> None:
    global _is_activated
    try:
        activation = _load("npu_compat._core.activation")
    except Exception as error:
        if _may_be_locked():
            raise
        print(f"npu-compat: could not turn on: {error!r}", file=sys.stderr)
        run_torch_npu()
        return

    if "_pytest.config" in sys.modules:
        _load("npu_compat._pytest_start").before_torch_npu()

    def run_with_its_device() -> None:
        """The simulator's kernels stand for the chip, so they go in before any patch's."""
        run_torch_npu()
        if SIMULATOR_FOLDER in os.environ.get("LD_LIBRARY_PATH", ""):
            _load("npu_compat.simulator").install_operators()

    activation.import_torch_npu(run_with_its_device)
    _is_activated = True


_listeners: "dict[str, Listener]" = {"torch_npu": _activate}


def _position_of_finder() -> "int | None":
    """Where our finder is in `sys.meta_path`, by itself or behind a proxy that forwards to it."""
    for position, finder in enumerate(sys.meta_path):
        if getattr(finder, "find_spec", None) is _Finder.find_spec:
            return position
    return None


def _ask_later_finders(name: str, path: "Any", target: "Any") -> "ModuleSpec | None":
    position = _position_of_finder()
    # A proxy with a method of its own hides our position, and then all the finders are asked.
    finders = sys.meta_path[:] if position is None else sys.meta_path[position + 1 :]
    for finder in finders:
        if hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


class _Finder:
    """Finds a watched module as the other finders would, and stands in for its loader."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _listeners:
            return None
        search = _thread.get_ident(), name
        if search in _searches:  # A finder that we asked is asking all the others, as wrapt's does.
            return None
        _searches.add(search)
        try:
            spec = _ask_later_finders(name, path, target)
        finally:
            _searches.remove(search)
        # A bare folder that happens to have the name has no loader.
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Hands the running of a module's code to its listener."""

    def __init__(self, name: str, loader: "Any") -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        # `self._loader` would recurse in a copy that is still being made.
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        def run_module() -> None:
            self._loader.exec_module(module)
            _finished[self._name] = sys.modules.get(self._name, module)

        # The module is left with its own loader, and no trace of this one.
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        _listeners[self._name](self._name, run_module)
