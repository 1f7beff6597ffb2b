"""Which arguments are translated, and in which functions."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from npu_compat import Edit, Function, Replace, Wrap, record_use
from npu_compat.helpers import TRANSFER, as_npu, torch


def _translated(value: Any) -> Any:
    """A dict is a `map_location`. Files name CUDA devices as well as NPUs, so both stay as keys."""
    if type(value) is not dict:
        return as_npu(value)
    translated = {}
    for source, target in value.items():
        translated[as_npu(source)] = as_npu(target)
        translated[source] = as_npu(target)
    return translated


def _in_list(original: Function, values: list[Any], replace_int: Any) -> list[Any]:
    for index, value in enumerate(values):
        is_index = replace_int and type(value) is int
        values[index] = f"npu:{value}" if is_index else _translated(value)
    return values


def _in_keywords(original: Function, keywords: dict[str, Any], name: str, value: Any) -> None:
    if type(value) is int:
        keywords[name] = torch.device("npu", value) if name == "device_id" else f"npu:{value}"
    else:
        keywords[name] = _translated(value)


def any_argument(original: Function, *args: Any, **kwargs: Any) -> Any:
    record_use("transfer")
    keywords = {name: _translated(value) for name, value in kwargs.items()}
    return original(*map(_translated, args), **keywords)


def _load(
    original: Function,
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """By keyword, not even a file that is named "cuda" is translated."""
    options = {"weights_only": weights_only, "mmap": mmap, **pickle_load_args}
    return original(
        f=f, map_location=_translated(map_location), pickle_module=pickle_module, **options
    )


def _load_script(original: Function, f: Any, map_location: Any, *args: Any, **kwargs: Any) -> Any:
    return original(f, as_npu(map_location), *args, **kwargs)


def _init_process_group(original: Function, *args: Any, **kwargs: Any) -> Any:
    """By keyword, an address such as "file:///nccl/store" is not translated."""
    given = inspect.signature(inspect.unwrap(torch.distributed.init_process_group))
    options = dict(given.bind(*args, **kwargs).arguments)
    if isinstance(options.get("backend"), str):
        options["backend"] = re.sub(r"\bcuda:", "npu:", options["backend"])
    if "device_id" in options:
        _in_keywords(original, options, "device_id", options["device_id"])
    return original(**options)


def edits_of_names() -> Iterator[Edit]:
    """They keep other strings from being translated. `arguments` makes these edits too."""
    wrappers: dict[str, Function] = {"list": _in_list, "kwargs": _in_keywords}
    for suffix, wrapper in wrappers.items():
        if hasattr(sys.modules[TRANSFER], f"_replace_cuda_to_npu_in_{suffix}"):
            yield Wrap(f"{TRANSFER}:_replace_cuda_to_npu_in_{suffix}", wrapper)
    yield Wrap("torch:load", _load, new_signature=True)
    yield Wrap("torch.distributed:init_process_group", _init_process_group)


def edits() -> Iterator[Edit]:
    yield from edits_of_names()
    yield Wrap("torch.jit:load", _load_script)
    functions = ["Tensor.cuda", "nested.nested_tensor", "nested.as_nested_tensor"]
    functions += [f"signal.windows.{name}" for name in torch.signal.windows.__all__]
    for name in functions:
        yield Wrap(f"torch:{name}", any_argument)
    yield from _memory_edits()


def _memory_edits() -> Iterator[Edit]:
    """Give `torch.cuda.memory` the functions that `transfer_to_npu` has put in `torch.cuda`."""
    for name, function in vars(torch.cuda.memory).items():
        is_its_own = (
            isinstance(function, FunctionType) and function.__module__ == "torch.cuda.memory"
        )
        if is_its_own and getattr(torch.cuda, name, function) is not function:
            yield Replace(f"torch.cuda.memory:{name}", getattr(torch.cuda, name))
