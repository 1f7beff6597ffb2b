"""Runs npu-compat's activation when torch_npu is imported.

Every Python process of the environment loads this module, through npu_compat.pth, so it imports
only what the interpreter has loaded already. The torch.backends entry point is `install` too.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_activated = False


def install() -> None:
    """Activate now if torch_npu is imported, and otherwise as soon as it is."""
    if torch_npu_is_ready():
        _activate()
    else:
        watch()


def watch() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def torch_npu_is_ready() -> bool:
    module = sys.modules.get("torch_npu")
    if module is None:
        return False
    return _activated or not getattr(module.__spec__, "_initializing", False)


def warn(message: str) -> None:
    """Warn without ever raising, even under `-W error`."""
    import warnings

    try:
        warnings.warn(f"npu-compat: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:
        print(warning, file=sys.stderr)


def _is_pinned() -> bool:
    lock, choice = (os.environ.get(name, "").strip() for name in ("NPU_COMPAT_LOCK", "NPU_COMPAT"))
    return bool(lock) and not choice


def _activate() -> None:
    global _activated
    if _activated:
        return
    _activated = True
    from npu_compat import simulator

    simulator.install_operators()
    try:
        from npu_compat._activate import activate

        activate()
    except Exception as error:
        if _is_pinned():
            _activated = False
            raise
        warn(f"could not turn on: {type(error).__name__}: {error}")


class _Finder:
    """Finds torch_npu as the other finders would, and stands in for its loader."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch_npu":
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # No loader means a bare folder that happens to be named torch_npu.
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        if _is_pinned():
            # Fail on drift first: torch_npu cannot be imported twice in one process.
            from npu_compat._settings import automatic

            automatic()
        self._loader.exec_module(module)
        _activate()
