"""What cannot be translated raises an error with the user's line, and what to do."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from npu_compat import Edit, Function, Replace, Wrap
from npu_compat.helpers.caller import find_caller

_FOR_AN_EXTENSION = "Use the package's build for Ascend, or the same operation in plain torch."
FOR_TRITON = "Install triton-ascend, or use the same operation in plain torch."
_LEAVE_IT_OUT = "Leave the call out, or put it under `if torch.version.cuda`."
_FOR_A_SENSOR = "`npu-smi info` has such readings."
_CUDAS_LIBRARIES = r"\blib(cuda|cudart|cublas|cudnn|nccl|nvrtc|c10_cuda|torch_cuda)\.so"
#: By a function, what to do in its place.
_WITHOUT_A_TWIN = {
    "torch.cuda:_sleep": _LEAVE_IT_OUT,
    "torch.cuda:_compile_kernel": _FOR_AN_EXTENSION,
    "torch.cuda:clock_rate": _FOR_A_SENSOR,
    "torch.cuda:memory_usage": _FOR_A_SENSOR,
    "torch.cuda:power_draw": _FOR_A_SENSOR,
    "torch.cuda:temperature": _FOR_A_SENSOR,
    "torch.cuda:device_memory_used": "Use torch.cuda.mem_get_info.",
    "torch.cuda.nccl:version": _LEAVE_IT_OUT,
    "torch.cuda.jiterator:_create_jit_fn": _FOR_AN_EXTENSION,
    "torch.cuda.jiterator:_create_multi_output_jit_fn": _FOR_AN_EXTENSION,
    "torch.utils.cpp_extension:CUDAExtension": _FOR_AN_EXTENSION,
}


def refusal(what: str, advice: str) -> str:
    caller = find_caller()
    between = f" (through {caller.library_line})" if caller.library_line else ""
    return f"npu-compat: {caller.line}{between}: {what} cannot run on an NPU. {advice}"


def _refuse(what: str, advice: str, /, *_: object, **__: object) -> NoReturn:
    raise NotImplementedError(refusal(what, advice))


class Refusing:
    """An object of CUDA's, whose every method refuses."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(_refuse, f"{self._name}.{name}", _LEAVE_IT_OUT)


def _start_cuda() -> NoReturn:
    """torch calls this for any device that nothing has translated."""
    _refuse('this use of "cuda"', "Give it the `device` of a tensor, which is the NPU's own.")


def _set_default_type(original: Function, kind: Any) -> None:
    if re.search(r"torch\.(cuda|npu)\.", str(kind)):
        _refuse("a default type of CUDA's", 'Call torch.set_default_device("cuda").')
    original(kind)


def _compile(original: Function, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
    files = [sources] if isinstance(sources, str) else sources
    if kwargs.get("with_cuda") or any(str(file).endswith((".cu", ".cuh")) for file in files):
        _refuse(f"the CUDA extension {name}", _FOR_AN_EXTENSION)
    return original(name, sources, *args, **kwargs)


def _load_extension(original: Function, loader: Any, spec: Any) -> Any:
    try:
        return original(loader, spec)
    except ImportError as error:
        if re.search(_CUDAS_LIBRARIES, str(error)):
            what = f"the CUDA extension {spec.name}"
            error.msg = f"{error.msg}\n{refusal(what, _FOR_AN_EXTENSION)}"
        raise


def _find_tritons_driver(original: Function) -> Any:
    try:
        return original()
    except Exception as error:
        raise RuntimeError(refusal("this Triton kernel", FOR_TRITON)) from error


def edits_of_triton() -> Iterator[Edit]:
    if hasattr(sys.modules["triton.runtime.driver"], "_create_driver"):
        yield Wrap("triton.runtime.driver:_create_driver", _find_tritons_driver, keep_identity=True)


def edits() -> Iterator[Edit]:
    for target, advice in _WITHOUT_A_TWIN.items():
        module, name = target.split(":")
        function = getattr(importlib.import_module(module), name, None)
        if function and not function.__module__.startswith("torch_npu."):
            yield Wrap(target, functools.partial(_refuse, f"{module}.{name}", advice))
    yield Replace("torch.cuda:_lazy_init", _start_cuda)
    yield Wrap("torch:set_default_tensor_type", _set_default_type)
    yield Wrap("torch.utils.cpp_extension:_jit_compile", _compile)
    yield Wrap("importlib.machinery:ExtensionFileLoader.create_module", _load_extension)
