"""`torch.compile` fails unless triton-ascend is installed, even for a function of CPU tensors.

```python
torch.compile(lambda x: x * 2)(torch.ones(2))  # No module named 'triton'
```

**Cause.** torch_npu loads its own Inductor back end before it compiles any graph, and older
releases have none. Some also put the NPU in a table of devices, which Inductor fills with its own
only if it is empty.

**With the patch**, where triton-ascend is missing, stock Inductor compiles a graph with no NPU
tensor. A graph that has one runs eagerly, with one warning for the process. A simulator's report
counts that graph as unchecked. torch_npu's other back ends, such as MLIR, work as before.
"""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use, setting, warn
from npu_compat.helpers import is_from_torch_npu, packages, samples, stock, torch

_TARGET = "torch:_TorchCompileInductorWrapper.__call__"
_DEVICES = "torch._inductor.codegen.common"


def _uses_npu(graph: Any, inputs: Any) -> bool:
    nodes = getattr(getattr(graph, "graph", None), "nodes", ())
    values, _ = torch.utils._pytree.tree_flatten([inputs, [node.meta for node in nodes]])
    return any(isinstance(value, torch.Tensor) and value.device.type == "npu" for value in values)


def _needs_triton(backend: Any) -> bool:
    """torch_npu's other back ends are chosen in any of three places."""
    choices = [backend.config.get("npu_backend"), setting("TORCHINDUCTOR_NPU_BACKEND")]
    choices.append(getattr(sys.modules.get("torch._inductor.config"), "npu_backend", None))
    return all(choice in (None, "", "default") for choice in choices)


@functools.cache
def _warn_once() -> None:
    warn("torch.compile needs triton-ascend for NPU tensors, so their graphs run eagerly.")


def _compile(original: Function, backend: Any, graph: Any, inputs: Any, **options: Any) -> Any:
    is_loaded = "torch_npu._inductor" in sys.modules
    if is_loaded or packages.has_triton_ascend() or not _needs_triton(backend):
        return original(backend, graph, inputs, **options)
    if _uses_npu(graph, inputs):
        record_use("compile")
        _warn_once()
        from npu_compat.helpers import kernels

        kernels.note_unchecked("torch.compile", "triton-ascend is missing, so it ran eagerly")
        return graph.forward
    if not is_from_torch_npu(original):
        return original(backend, graph, inputs, **options)
    record_use("compile")
    return stock(_TARGET)(backend, graph, inputs, **options)


def _overrides_for(original: Function, device: str) -> Any:
    """Register the CPU's overrides, which Inductor skips if the table has the NPU's already."""
    try:
        return original(device)
    except KeyError:
        importlib.import_module("torch._inductor.codegen.cpu_device_op_overrides")
    return original(device)


def _edits() -> list[Wrap]:
    edits = [Wrap(_TARGET, _compile)]
    if hasattr(sys.modules.get(_DEVICES), "get_device_op_overrides"):
        # Other modules hold it by name.
        edits.append(
            Wrap(f"{_DEVICES}:get_device_op_overrides", _overrides_for, keep_identity=True)
        )
    return edits


def inductor_knows_the_cpu() -> None:
    # A release that has not imported this module cannot have put anything in its table.
    if hasattr(sys.modules.get(_DEVICES), "get_device_op_overrides"):
        sys.modules[_DEVICES].get_device_op_overrides("cpu")


def cpu_function() -> None:
    """It stops where Inductor would start, which would take a C++ compiler and half a minute."""
    from unittest import mock

    if not is_from_torch_npu(torch._TorchCompileInductorWrapper.__call__):
        return
    with mock.patch("torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graph):
        backend = torch._TorchCompileInductorWrapper("default", None, None)
        compiled = backend(torch.fx.symbolic_trace(torch.nn.ReLU()), [torch.ones(1)])
    samples.expect_same(compiled(-torch.ones(1)), torch.zeros(1))


def npu_function() -> None:
    if packages.has_triton_ascend():
        return
    backend = torch._TorchCompileInductorWrapper("default", None, None)
    compiled = backend(torch.fx.symbolic_trace(torch.nn.ReLU()), [torch.ones(1).npu()])
    samples.expect_same(compiled(-torch.ones(1).npu()), torch.zeros(1).npu())


PATCH = Patch(
    name="compile",
    fault="fails in torch.compile without triton-ascend",
    edits=_edits,
    symptoms=(
        "AssertionError: Device npu not supported",
        "torch_npu/_inductor/\nNo module named 'triton'",
        "return device_op_overrides_dict[device]\nKeyError: 'cpu'",
        "torch_npu/_inductor/\nRuntimeError: 0 active drivers ([]). There should only be one",
    ),
    reproducers=(cpu_function, npu_function, inductor_knows_the_cpu),
)
