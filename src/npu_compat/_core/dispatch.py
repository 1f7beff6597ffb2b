"""Puts a Python function in torch's dispatcher, in front of an operator's kernel for the NPU.

From torch 2.9, `get_kernel` gives the kernel that is there, and the function takes its place. An
older torch has no way back to a kernel that is replaced. There the function goes under the key
`BackendSelect`, which lies just above every device's kernel, so calls on the CPU cross it too.
"""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any, Protocol

from ..plugin import Function

DEVICE = "PrivateUse1"
AUTOGRAD = "AutogradPrivateUse1"
_ABOVE_ALL_DEVICES = "BackendSelect"


class Handler(Protocol):
    #: Called with the original kernel, and then the call's arguments. It changes as edits do.
    call: Function


#: Our kernels, which another thread may be about to run as they are taken out.
_kept_alive: list[object] = []


def _torch() -> Any:
    return sys.modules["torch"]


def overload_of(target: str) -> Any:
    """`torch.ops.aten.mm.out` for "aten::mm.out", or None if there is no such operator."""
    namespace, _, name = target.partition("::")
    name, _, overload = name.partition(".")
    if not namespace or not name:
        return None
    packet = getattr(getattr(_torch().ops, namespace), name, None)
    return getattr(packet, overload or "default", None)


def has_kernel(target: str, key: str) -> bool:
    is_known = _torch()._C._dispatch_has_kernel(target)  # TorchScript's own operators are not.
    return bool(is_known and _torch()._C._dispatch_has_kernel_for_dispatch_key(target, key))


def _is_registered(target: str, key: str, file: str) -> bool:
    """Whether a kernel was put under the key by a file with this in its name."""
    lines = _torch()._C._dispatch_dump(target).splitlines()
    return any(line.startswith(key) and file in line for line in lines)


def has_torch_npus_kernel(target: str) -> bool:
    return _is_registered(target, DEVICE, "RegisterNPU")


def has_torch_npus_derivative(target: str) -> bool:
    return _is_registered(target, AUTOGRAD, "VariableType")


def is_composed(target: str) -> bool:
    """Whether it has no derivative on the NPU, so that autograd sees only the calls it makes."""
    if not has_kernel(target, "CompositeImplicitAutograd") or has_torch_npus_derivative(target):
        return False
    # A derivative of torch's counts only on a device that has a kernel of its own.
    return not (has_kernel(target, "Autograd") and has_torch_npus_kernel(target))


def run_stock(operator: Any, key: str, /, *args: Any, **kwargs: Any) -> Any:
    """Run the kernel that torch has under a key for all devices, such as "Autograd"."""
    torch = _torch()
    with torch._C.DisableTorchFunction():  # Those have seen the call already.
        return operator._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)


def can_read_kernels() -> bool:
    """Whether this torch can give a kernel that is to be replaced."""
    return hasattr(_torch().library, "get_kernel")


@functools.cache
def _gives_kernels_their_keys() -> bool:
    """Whether this torch tells a Python kernel the keys of its call."""
    return bool(_torch().__version__ >= "2.4")


def can_unregister() -> bool:
    """torch frees a kernel at once, even under a call that is waiting for the interpreter's lock.

    So one that cannot be kept alive may go only while no other thread could be in it.
    """
    return can_read_kernels() or len(sys._current_frames()) == 1


def register(target: str, key: str, handler: Handler) -> Function:
    """Send the operator's calls under DEVICE or AUTOGRAD to the handler. Returns the undo."""
    if not _gives_kernels_their_keys():
        raise NotImplementedError("a Kernel edit needs torch 2.4 or later")
    operator = overload_of(target)
    if key == DEVICE and not can_read_kernels():
        key, kernel = _ABOVE_ALL_DEVICES, _for_every_device(operator, handler)
    else:
        kernel = _for_the_npu(_taking_numbers(operator, _original(operator, key)), handler)
    # `torch.library.Library` is this and a stack trace, and refuses a second Python kernel.
    library = _torch()._C._dispatch_library("IMPL", operator.namespace, "", __file__, 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that a kernel is replaced.
        library.impl(target, key, _hidden_from_dynamo(kernel), True)
    if can_read_kernels():
        _kept_alive.append(_torch().library.get_kernel(operator, key))
    undo: Function = library.reset
    return undo


def _original(operator: Any, key: str) -> Function:
    """The kernel that is under the key now. Its first argument is the call's set of keys."""
    torch, target = _torch(), operator.name()
    is_torchs_autograd = key == AUTOGRAD and has_kernel(target, "Autograd")
    is_torchs_autograd = is_torchs_autograd and not is_composed(target)
    # A kernel from `get_kernel` holds the interpreter's lock while it runs, and torch's need not.
    if can_read_kernels() and (has_kernel(target, key) or not is_torchs_autograd):
        original: Function = torch.library.get_kernel(operator, key).call_boxed
        return original
    if is_composed(target):  # It has the same kernel under both keys.
        device = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
        return lambda keys, /, *args, **kwargs: operator.redispatch(device, *args, **kwargs)
    if is_torchs_autograd and not has_torch_npus_derivative(target):
        return lambda keys, /, *args, **kwargs: run_stock(operator, "Autograd", *args, **kwargs)
    raise NotImplementedError(f"{target} can be taken over above autograd only from torch 2.9")


def _for_the_npu(original: Function, handler: Handler) -> Function:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return handler.call(functools.partial(original, keys), *args, **kwargs)

    return kernel


def _for_every_device(operator: Any, handler: Handler) -> Function:
    torch = _torch()
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    npu = torch._C.DispatchKey.PrivateUse1
    redispatch = _taking_numbers(operator, operator._handle.redispatch_boxed)
    # A factory has a kernel under this key, which finds its device. Ours must do that in its place.
    is_factory = has_kernel(operator.name(), _ABOVE_ALL_DEVICES)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        keys &= below
        if is_factory:
            keys |= _key_for(kwargs.get("device"), kwargs.get("layout"), kwargs.get("dtype"))
        if keys.highestPriorityTypeId() == npu:
            return handler.call(functools.partial(redispatch, keys), *args, **kwargs)
        return redispatch(keys, *args, **kwargs)

    return kernel


@functools.cache
def _key_for(device: Any, layout: Any, dtype: Any) -> Any:
    """The key of a tensor that is made with these options, as a set."""
    torch = _torch()
    if layout in (None, torch.strided, getattr(torch, "jagged", None)):
        kind = "Quantized" if str(dtype).startswith("torch.q") else ""
    else:
        kind = {torch.sparse_coo: "Sparse", torch._mkldnn: "Mkldnn"}.get(layout, "SparseCsr")
    backend = torch._C._dispatch_key_for_device(device.type if device else "cpu")
    return torch._C.DispatchKeySet(torch._C._dispatch_key_parse(kind + backend))


def _taking_numbers(operator: Any, original: Function) -> Function:
    """torch gives Python the 2 of `x * 2` as a number, and takes it back only as a tensor."""
    parameters = operator._schema.arguments
    positions = [
        position
        for position, parameter in enumerate(parameters)
        if str(parameter.type) == "Tensor" and not parameter.kwarg_only
    ]

    def call(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        for position in positions:
            if type(args[position]) in _DTYPES_OF_NUMBERS:
                args = _with_a_tensor_at(position, args)
        return original(keys, *args, **kwargs)

    return call


_DTYPES_OF_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def with_tensors(operator: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments, with a tensor on the CPU for each number that stands for a tensor."""
    converted: tuple[Any, ...] = _taking_numbers(operator, lambda _, *args: args)(None, *args)
    return converted


def _with_a_tensor_at(position: int, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The tensor holds the number whole, unless that would widen the call's result."""
    torch, number = _torch(), args[position]
    dtype = getattr(torch, _DTYPES_OF_NUMBERS[type(number)])
    tensor = torch.scalar_tensor(number, dtype=dtype, device="cpu")
    other = args[1 if position == 0 and len(args) > 1 else 0]
    if isinstance(other, torch.Tensor) and not _outranks(other, number):
        with torch._C.DisableTorchFunction():
            promoted = torch.result_type(other, number)
            if torch.result_type(other, tensor) != promoted:
                tensor = torch.scalar_tensor(number, dtype=promoted, device="cpu")
    return (*args[:position], tensor, *args[position + 1 :])


def _outranks(tensor: Any, number: object) -> bool:
    """The common case, in which the tensor's dtype is the result's. It is quick to tell."""
    return bool(tensor.dtype.is_floating_point and tensor.ndim and type(number) is not complex)


def _hidden_from_dynamo(kernel: Function) -> Function:
    """Dynamo would try to compile a kernel that is called from a compiled function's eager part."""
    frames = _torch()._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # Before torch 2.7. This way costs more.
        hidden: Function = _torch()._disable_dynamo(kernel)
        return hidden
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel
