"""Supplies `flash_attn` where it is not installed, and says what to do where `triton` is not."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from npu_compat import Edit, Replace

from ._refusals import FOR_TRITON, refusal

#: By the name of a module that is supplied, the one beside this that has its functions.
_SUPPLIED = {
    "flash_attn": "_flash",
    "flash_attn.flash_attn_interface": "_flash",
    "flash_attn.bert_padding": "_padding",
}


def _is_only_a_question() -> bool:
    """Libraries ask `find_spec` whether the real package is there, and then import its kernels."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_find_and_load_unlocked":
            return False
        if frame.f_globals.get("__name__") == "importlib.util":
            return True
    return False


class _Finder:
    """It is the last that Python asks, so a real package comes first."""

    is_on = False

    @classmethod
    def find_spec(cls, name: str, *_: object) -> ModuleSpec | None:
        if not cls.is_on or name not in ("triton", *_SUPPLIED) or _is_only_a_question():
            return None
        if name == "triton":
            advice = refusal("a Triton kernel", FOR_TRITON)
            raise ModuleNotFoundError(f"No module named 'triton'\n{advice}", name=name)
        package = sys.modules.get("flash_attn")
        if package and package.__loader__ is not cls:  # type: ignore[comparison-overlap]
            return None
        return ModuleSpec(name, cls, is_package=name == "flash_attn")  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Python makes the usual kind."""

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        source = importlib.import_module(f"{__package__}.{_SUPPLIED[module.__name__]}")
        vars(module).update({name: getattr(source, name) for name in source.__all__})


def edits() -> Iterator[Edit]:
    if _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)
    yield Replace(f"{__name__}:_Finder.is_on", True)
