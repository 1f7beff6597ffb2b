"""What torch's dispatcher has for an operator, and how to run one of its kernels."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from ...plugin import Function

if TYPE_CHECKING:
    from torch._ops import OpOverload

DEVICE = "PrivateUse1"
AUTOGRAD = "AutogradPrivateUse1"
#: It is in the place from which each of our own kernels, and the simulator's, is registered.
OURS = "npu_compat"
#: Some torches drop the file of a kernel in Python. Only ours then have no line either.
_OURS_IN_PYTHON = "registered at /dev/null:0"
#: Every release composes this one above autograd, and has no derivative for it.
_COMPOSED_BY_TORCH_NPU = "aten::contiguous"


def _torch() -> Any:
    return sys.modules["torch"]


def overload_of(target: str) -> OpOverload | None:
    """`torch.ops.aten.mm.out` for "aten::mm.out", or None if there is no such operator."""
    namespace, _, name = target.partition("::")
    name, _, overload = name.partition(".")
    if not namespace or not name:
        return None
    packet = getattr(getattr(_torch().ops, namespace), name, None)
    operator = getattr(packet, overload or "default", None)
    return operator if isinstance(operator, _torch()._ops.OpOverload) else None


def existing(target: str) -> OpOverload:
    operator = overload_of(target)
    # TorchScript has operators of its own, which no kernel serves.
    if operator is None or not _torch()._C._dispatch_has_kernel(operator.name()):
        raise AttributeError(f"{target} does not exist; name one such as 'aten::mm.out'")
    return operator


def has_kernel(target: str, key: str) -> bool:
    is_known = _torch()._C._dispatch_has_kernel(target)
    return bool(is_known and _torch()._C._dispatch_has_kernel_for_dispatch_key(target, key))


def _places(target: str, key: str) -> set[str]:
    """The file and line of each kernel under the key that is not ours.

    A file's name says nothing more: in some wheels for aarch64, all have the same.
    """
    places = set()
    for line in _torch()._C._dispatch_dump(target).splitlines():
        heading, _, rest = line.partition(": ")
        place = rest.partition(" :: ")[0]
        is_ours = OURS in place or place == _OURS_IN_PYTHON
        if heading.removesuffix(" (inactive)") == key and not is_ours:
            places.add(place)
    return places


@functools.cache
def has_torch_npus_kernel(target: str) -> bool:
    """Whether the device has a kernel of its own, rather than a composition or a fallback."""
    return bool(_places(target, DEVICE))


def has_torch_npus_derivative(target: str) -> bool:
    """torch_npu's compositions are under the same key, and one line registers them all."""
    places = _places(target, AUTOGRAD)
    return bool(places and places - _places(_COMPOSED_BY_TORCH_NPU, AUTOGRAD))


def lacks_a_derivative(target: str) -> bool:
    """Whether autograd has only torch_npu's fallback for it, which gives no gradient."""
    has_torchs = has_kernel(target, "Autograd") or has_kernel(target, "CompositeImplicitAutograd")
    return not has_torchs and not _places(target, AUTOGRAD)


def is_composed(target: str) -> bool:
    """Whether it has no derivative on the NPU, so that autograd sees only the calls it makes."""
    if not has_kernel(target, "CompositeImplicitAutograd") or has_torch_npus_derivative(target):
        return False
    if _places(target, AUTOGRAD):
        return True
    # A derivative of torch's counts only on a device that has a kernel of its own.
    return not (has_kernel(target, "Autograd") and has_torch_npus_kernel(target))


def run_stock(operator: OpOverload, key: str, /, *args: Any, **kwargs: Any) -> Any:
    """Run the kernel that is under a key, such as "Autograd". Other threads run meanwhile."""
    torch = _torch()
    with torch._C.DisableTorchFunction():  # Those have seen the call already.
        return operator._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)


def hidden_from_dynamo(kernel: Function) -> Function:
    """Dynamo would try to compile a kernel that is called from a compiled function's eager part."""
    frames = _torch()._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
        return kernel

    def hidden(*args: Any, **kwargs: Any) -> Any:  # Before torch 2.7.
        compiler = frames.set_eval_frame(None)
        try:
            return kernel(*args, **kwargs)
        finally:
            frames.set_eval_frame(compiler)

    frames.skip_code(hidden.__code__)
    return hidden
