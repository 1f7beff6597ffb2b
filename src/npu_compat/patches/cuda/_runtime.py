"""The streams, events, graphs, generators and memory calls that `transfer_to_npu` misses."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from npu_compat import Add, Edit, Function, Replace, Wrap

from .._deferred_start import Generators
from ..transfer._arguments import any_argument
from ..transfer._stand_ins import is_from_transfer, translating_class

#: Frameworks such as Megatron call these, and CUDA's would wait for a GPU that never starts.
_PRIVATE = ("_lazy_call", "_is_in_bad_fork", "_get_rng_state_offset", "_set_rng_state_offset")
#: By a module of `torch.cuda`, the names that programs also import from it.
_ALSO_IN = {
    "streams": ("Stream", "Event", "ExternalStream"),
    "graphs": (
        "CUDAGraph",
        "graph",
        "graph_pool_handle",
        "is_current_stream_capturing",
        "make_graphed_callables",
    ),
}


def _capture(
    original: Function, self: Any, cuda_graph: Any = None, *args: Any, **kwargs: Any
) -> None:
    original(self, kwargs.pop("npu_graph", cuda_graph), *args, **kwargs)


def _type(original: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    def translated(name: Any) -> Any:
        return name.replace("torch.cuda.", "torch.npu.") if isinstance(name, str) else name

    options = {keyword: translated(value) for keyword, value in kwargs.items()}
    return original(tensor, *map(translated, args), **options)


def _register_kernel(original: Function, operator: Any, device_types: Any, *args: Any) -> Any:
    """A custom operator's function for CUDA serves the NPU, unless that has one of its own."""
    kinds = [device_types] if isinstance(device_types, str) else device_types
    if kinds and "cuda" in kinds and "npu" not in [*kinds, *operator._backend_fns]:
        device_types = [*kinds, "npu"]
    return original(operator, device_types, *args)


def _takes_an_untranslated_device(function: object) -> bool:
    if not inspect.isfunction(function) or not function.__module__.startswith("torch_npu."):
        return False
    return not is_from_transfer(function) and "device" in inspect.signature(function).parameters


def _edits_of_functions() -> Iterator[Edit]:
    for name, function in list(vars(torch.cuda).items()):
        if _takes_an_untranslated_device(function):
            yield Wrap(f"torch.cuda:{name}", any_argument)
    for name in *_PRIVATE, "_get_device_index":
        twin = getattr(torch.npu, name, None) or getattr(torch.npu.random, name, None)
        if twin and hasattr(torch.cuda, name):
            yield Replace(f"torch.cuda:{name}", twin)
            yield Wrap(f"torch.cuda:{name}", any_argument)


def edits() -> Iterator[Edit]:
    yield from _edits_of_functions()
    # torch_npu makes its tuple as the device starts, after `transfer_to_npu` has copied it.
    yield Replace("torch.cuda:default_generators", Generators())
    yield Replace("torch.cuda:DoubleTensor", torch.npu.DoubleTensor)
    yield Wrap("torch:Tensor.type", _type)
    yield Replace("torch:Stream", translating_class(torch._C.Stream))
    yield Add("torch_npu.npu:Stream.cuda_stream", property(lambda stream: stream.npu_stream))
    yield Add("torch_npu.npu:Event.cuda_event", property(lambda event: event.npu_event))
    if hasattr(torch.library, "custom_op"):
        yield Wrap("torch._library.custom_ops:CustomOpDef.register_kernel", _register_kernel)
    twins = vars(torch.cuda).copy()
    if hasattr(torch.npu, "NPUGraph"):
        twins["CUDAGraph"] = torch.npu.NPUGraph
        yield Replace("torch.cuda:CUDAGraph", torch.npu.NPUGraph)
        yield Wrap("torch_npu.npu:graph.__init__", _capture, new_signature=True)
    for module, names in _ALSO_IN.items():
        for name in names:
            yield Replace(f"torch.cuda.{module}:{name}", twins[name])
